#include "agent/worker/input/schedule.h"

#include <algorithm>
#include <numeric>

#include "agent/worker/input/shuffle.h"
#include "common/base/random.h"

namespace trainbench::worker {
namespace {

std::vector<int64_t> DrawOrders(int64_t samples, std::optional<uint64_t> seed, int64_t first_epoch,
                                int64_t epochs) {
  std::vector<int64_t> rows;
  if (!seed) {
    rows.resize(samples);
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }
  for (int64_t epoch = first_epoch; epoch < first_epoch + epochs; ++epoch) {
    const std::vector<int64_t> order = Random(*seed, Stream::kOrder, epoch).Permutation(samples);
    rows.insert(rows.end(), order.begin(), order.end());
  }
  return rows;
}

}  // namespace

Schedule::Schedule(int64_t samples, int64_t global_batch, int rank, int world,
                   std::optional<uint64_t> seed)
    : samples_(samples), global_batch_(global_batch), rank_(rank), world_(world), seed_(seed) {}

Share Schedule::BatchOf(int64_t step) const {
  const int64_t first = step % StepsPerEpoch() * global_batch_;
  return {first, std::min(global_batch_, samples_ - first)};
}

Share Schedule::ShareOf(int64_t step) const {
  const Share batch = BatchOf(step);
  const int64_t each = batch.count / world_, left = batch.count % world_;
  return {batch.first + rank_ * each + std::min<int64_t>(rank_, left), each + (rank_ < left)};
}

Share Schedule::ComputedShareOf(int64_t step) const {
  const Share share = ShareOf(step);
  return share.count > 0 ? share : Share{BatchOf(step).first, 1};
}

int64_t Schedule::SamplesIn(int64_t first, int64_t steps) const {
  const int64_t last_batches = EpochOf(first + steps) - EpochOf(first);
  return (steps - last_batches) * ShareOf(0).count +
         last_batches * ShareOf(StepsPerEpoch() - 1).count;
}

void Schedule::DrawAhead() {
  // A block takes some milliseconds, beside which starting its thread costs little.
  constexpr int64_t kBlockRows = 1 << 18, kMostEpochs = 256;
  if (!seed_) return;
  epochs_per_block_ = std::clamp<int64_t>(kBlockRows / samples_, 1, kMostEpochs);
  blocks_ahead_ = epochs_per_block_ > 1 ? 4 : 1;
  blocks_.clear();
}

std::span<const int64_t> Schedule::Block(int64_t step) {
  const int64_t block = seed_ ? EpochOf(step) / epochs_per_block_ : 0;
  for (; !blocks_.empty() && first_block_ != block; ++first_block_) blocks_.pop_front();
  first_block_ = block;
  while (blocks_.size() <= blocks_ahead_) {
    blocks_.push_back(std::async(
        blocks_.empty() ? std::launch::deferred : std::launch::async, DrawOrders, samples_, seed_,
        (block + std::ssize(blocks_)) * epochs_per_block_, epochs_per_block_));
  }
  return blocks_.front().get();
}

std::span<const int64_t> Schedule::Order(int64_t step) {
  return Block(step).subspan(EpochOf(step) % epochs_per_block_ * samples_, samples_);
}

std::span<const int64_t> Schedule::Rows(int64_t step, Share share) {
  if (!on_demand_) return Order(step).subspan(share.first, share.count);
  const Random random(seed_.value_or(0), Stream::kOrder, EpochOf(step));
  demanded_.clear();
  for (int64_t place = share.first; place < share.first + share.count; ++place) {
    demanded_.push_back(seed_ ? ShuffledAt(random, samples_, place) : place);
  }
  return demanded_;
}

}  // namespace trainbench::worker
