#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <optional>
#include <span>
#include <vector>

namespace trainbench::worker {

// A range of positions in an epoch's order.
struct Share {
  int64_t first = 0;
  int64_t count = 0;
};

// Which samples one rank takes in each step, counted from 0 through all epochs. An epoch's order
// depends on the seed alone. The ranks' shares of a batch are disjoint and differ by at most one
// sample; the lower ranks take the larger ones, so rank 0 never has an empty share.
class Schedule {
 public:
  // Without a seed the samples stay in order. `global_batch` is from `world` to `samples`.
  Schedule(int64_t samples, int64_t global_batch, int rank, int world,
           std::optional<uint64_t> seed);

  int64_t GlobalBatch() const { return global_batch_; }
  int64_t StepsPerEpoch() const { return (samples_ + global_batch_ - 1) / global_batch_; }
  int64_t EpochOf(int64_t step) const { return step / StepsPerEpoch(); }

  // Returns the batch of all ranks together. The last of an epoch may be short.
  Share BatchOf(int64_t step) const;
  bool IsFull(int64_t step) const { return BatchOf(step).count == global_batch_; }
  Share ShareOf(int64_t step) const;
  // Returns the rank's share, or in place of an empty one a sample that must not count.
  Share ComputedShareOf(int64_t step) const;
  // Counts this rank's samples in `steps` steps from `first`.
  int64_t SamplesIn(int64_t first, int64_t steps) const;

  // From now on, the orders of coming epochs are drawn in the background, in blocks of several. A
  // GPU can finish a small epoch sooner than one core shuffles the next.
  void DrawAhead();
  int64_t EpochsPerBlock() const { return epochs_per_block_; }
  // Returns the orders of the block that holds the step's epoch, one after the other.
  std::span<const int64_t> Block(int64_t step);

  // Returns the rows in the order of the step's epoch. They last until another epoch is asked for.
  std::span<const int64_t> Order(int64_t step);
  std::span<const int64_t> Rows(int64_t step, Share share);

  // Token files can have too many samples to store an order. From now on, Rows() computes another
  // order as it is needed, and its rows last until the next call. Block() and Order() do not apply.
  void DrawOnDemand() { on_demand_ = true; }

 private:
  int64_t samples_;
  int64_t global_batch_;
  int rank_;
  int world_;
  std::optional<uint64_t> seed_;
  bool on_demand_ = false;
  std::vector<int64_t> demanded_;
  int64_t epochs_per_block_ = 1;
  size_t blocks_ahead_ = 0;
  int64_t first_block_ = -1;
  std::deque<std::shared_future<std::vector<int64_t>>> blocks_;  // They start at first_block_.
};

}  // namespace trainbench::worker
