#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace trainbench::worker {

struct Range {
  int64_t first = 0;
  int64_t end = 0;

  int64_t Count() const { return end - first; }
};

// Returns part number `part` of `count` things, cut at multiples of `grain`.
Range PartOf(int64_t count, int64_t part, int64_t parts, int64_t grain = 1);

// The threads live as long as the pool and spin between jobs, so that starting a job takes well
// under a microsecond. Only one thread may call the pool.
class ThreadPool {
 public:
  // 0 takes all the cores that the process may use. The caller is one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int Size() const { return size_; }

  // Calls work(thread) once on every thread, and returns when all are done. It must not throw.
  template <typename Work>
  void Run(const Work& work) {
    Dispatch([](const void* it, int thread) { (*static_cast<const Work*>(it))(thread); }, &work);
  }

  // Calls work(range) with each thread's part, which is the same from call to call. So results
  // repeat, and data stays in one core's cache.
  template <typename Work>
  void Split(int64_t count, int64_t grain, const Work& work) {
    Run([&](int thread) {
      if (const Range part = PartOf(count, thread, size_, grain); part.Count() > 0) work(part);
    });
  }

  template <typename Work>
  void ForEach(int64_t count, const Work& work) {
    Split(count, 1, [&](Range part) {
      for (int64_t i = part.first; i < part.end; ++i) work(i);
    });
  }

 private:
  using Call = void (*)(const void*, int);

  void Dispatch(Call call, const void* work);
  void Serve(int thread);

  int size_;
  std::vector<std::jthread> helpers_;
  alignas(64) std::atomic<uint32_t> round_ = 0;
  Call call_ = nullptr;  // Null ends the helpers.
  const void* work_ = nullptr;
  alignas(64) std::atomic<int> busy_ = 0;
};

}  // namespace trainbench::worker
