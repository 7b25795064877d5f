#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "agent/worker/input/dataset.h"
#include "agent/worker/input/schedule.h"

namespace trainbench::worker {

// Gathers the batches of the coming steps in the background, one thread for each slot, so that
// several reads of the disk are under way. One thread may call it.
class Prefetcher {
 public:
  // Memory for one rank's share of a batch.
  struct Slot {
    std::byte* inputs;
    std::byte* labels;
  };

  // `samples` and the slots' memory must outlive it. `step` is the first to be taken.
  Prefetcher(const Samples& samples, const Schedule& schedule, const std::vector<Slot>& slots,
             int64_t step);

  // The step whose batch is next.
  int64_t Step() const { return step_; }
  bool Ready();
  // Waits for the next batch, and returns the index of its slot. Throws what gathering threw.
  size_t Await();
  // Lets that slot be filled again, and moves on by one step.
  void Release();

 private:
  void Fill(const std::stop_token& stop, const Samples& samples, Slot slot, int64_t step);
  size_t IndexOf(int64_t step) const { return step % held_.size(); }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Schedule schedule_;
  int64_t step_;
  std::vector<int64_t> held_;  // The step whose batch each slot holds.
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

}  // namespace trainbench::worker
