#include "agent/worker/kernels/thread_pool.h"

#include <algorithm>

#include "common/base/process.h"

namespace trainbench::worker {
namespace {

// An idle thread spins for some microseconds, yields for some milliseconds, and then sleeps.
constexpr int kSpins = 128, kYields = 8192;

void Relax(int64_t tries) {
  if (tries >= kSpins) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

Range PartOf(int64_t count, int64_t part, int64_t parts, int64_t grain) {
  const int64_t grains = (count + grain - 1) / grain;
  return {std::min(count, grains * part / parts * grain),
          std::min(count, grains * (part + 1) / parts * grain)};
}

ThreadPool::ThreadPool(int threads) : size_(threads > 0 ? threads : AllowedCpus().size()) {
  for (int thread = 1; thread < size_; ++thread) {
    helpers_.emplace_back([this, thread] { Serve(thread); });
  }
}

ThreadPool::~ThreadPool() {
  call_ = nullptr;
  ++round_;
  round_.notify_all();
  helpers_.clear();
}

void ThreadPool::Dispatch(Call call, const void* work) {
  if (size_ == 1) return call(work, 0);
  call_ = call;
  work_ = work;
  busy_.store(size_ - 1, std::memory_order_relaxed);
  ++round_;
  round_.notify_all();
  call(work, 0);
  for (int64_t tries = 0; busy_.load(std::memory_order_acquire) > 0; ++tries) Relax(tries);
}

void ThreadPool::Serve(int thread) {
  for (uint32_t done = 0;; ++done) {
    for (int64_t tries = 0; round_.load(std::memory_order_acquire) == done; ++tries) {
      Relax(tries);
      if (tries >= kSpins + kYields) round_.wait(done);
    }
    if (!call_) return;
    call_(work_, thread);
    busy_.fetch_sub(1, std::memory_order_release);
  }
}

}  // namespace trainbench::worker
