#include "agent/worker/input/prefetcher.h"

namespace trainbench::worker {

Prefetcher::Prefetcher(const Samples& samples, const Schedule& schedule,
                       const std::vector<Slot>& slots, int64_t step)
    : schedule_(schedule), step_(step), held_(slots.size(), -1) {
  for (int64_t first = step; first < step + std::ssize(slots); ++first) {
    threads_.emplace_back([this, &samples, slot = slots[IndexOf(first)], first](
                              const std::stop_token& stop) { Fill(stop, samples, slot, first); });
  }
}

void Prefetcher::Fill(const std::stop_token& stop, const Samples& samples, Slot slot,
                      int64_t step) {
  const int64_t slots = std::ssize(held_);
  std::unique_lock lock(mutex_);
  for (; changed_.wait(lock, stop, [&] { return step < step_ + slots; }); step += slots) {
    const std::span<const int64_t> share = schedule_.Rows(step, schedule_.ComputedShareOf(step));
    const std::vector<int64_t> rows(share.begin(), share.end());
    lock.unlock();
    std::exception_ptr failure;
    try {
      samples.Gather(rows, slot.inputs, slot.labels);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) failure_ = failure;
    held_[IndexOf(step)] = step;
    changed_.notify_all();
  }
}

bool Prefetcher::Ready() {
  const std::scoped_lock lock(mutex_);
  return held_[IndexOf(step_)] == step_;
}

size_t Prefetcher::Await() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return held_[IndexOf(step_)] == step_; });
  if (failure_) std::rethrow_exception(failure_);
  return IndexOf(step_);
}

void Prefetcher::Release() {
  const std::scoped_lock lock(mutex_);
  ++step_;
  changed_.notify_all();
}

}  // namespace trainbench::worker
