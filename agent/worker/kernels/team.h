// Runs kernels on all threads of an engine. Each call returns when all are done.
#pragma once

#include <functional>

#include "agent/worker/kernels/kernels.h"

namespace trainbench::worker {

struct Team {
  using Work = std::function<void(int thread)>;

  // Calls work(part, thread) with each thread's part of `count` things of `size` values each. Too
  // few values for several threads are all done by the caller, as thread 0.
  void Split(int64_t count, int64_t size, const std::function<void(Range, int)>& work) const;
  // Calls work(part, thread, own) likewise, and adds all threads' `own` to the sums. Those start as
  // zeros.
  void SplitAndSum(int64_t count, int64_t size, std::span<float> sums,
                   const std::function<void(Range, int, float*)>& work) const;
  void Multiply(const Multiplication& it) const;

  const Kernels& kernels;
  int threads;
  std::function<void(const Work&)> run;  // It calls the work once for each thread.
};

// The pool and the kernels must outlive the result.
Team TeamOf(ThreadPool& pool, const Kernels& kernels);

// Multiplies on the calling thread.
void MultiplyAlone(const Kernels& kernels, const Multiplication& it);

}  // namespace trainbench::worker
