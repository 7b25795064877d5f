#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "agent/worker/engines/libtorch/parts.h"

namespace trainbench::worker::libtorch {
namespace {

// The values differ by place, and are small enough for sums of floats to be exact.
Tensor PatternLike(const Tensor& values) {
  return at::arange(values.numel(), values.options().dtype(at::kInt))
      .remainder_(251)
      .to(at::kFloat);
}

class TorchCollective : public Collective {
 public:
  TorchCollective(const Spec& spec, Device& device, Ranks& ranks, const std::string& operation,
                  int64_t elements)
      : rank_(spec.rank),
        world_(spec.world),
        device_(device),
        ranks_(ranks),
        gathers_(operation == "allgather"),
        scatters_(operation == "reducescatter"),
        whole_(at::zeros({elements}, device.Where())),
        own_(at::zeros({elements / world_}, device.Where())) {}

  bool Check() override {
    const Tensor pattern = PatternLike(whole_);
    if (gathers_) {
      own_.copy_(OwnPart(pattern)).add_(rank_);
      whole_.fill_(-1);
      pattern.view({world_, -1}).add_(at::arange(world_, whole_.options()).unsqueeze(1));
    } else {
      whole_.copy_(pattern).add_(rank_);
      own_.fill_(-1);
      pattern.mul_(world_).add_(world_ * (world_ - 1) / 2);
    }
    Step();
    const bool right = scatters_ ? own_.equal(OwnPart(pattern)) : whole_.equal(pattern);
    whole_.zero_();  // Any other value would overflow in repeated sums.
    return right;
  }

  void Step() override {
    if (gathers_) return ranks_.AllGather(whole_, own_);
    if (scatters_) return ranks_.ReduceScatter(own_, whole_);
    ranks_.AllReduce(whole_);
  }

  void Wait() override { device_.Wait(); }

 private:
  Tensor OwnPart(const Tensor& whole) const { return whole.view({world_, -1})[rank_]; }

  int64_t rank_;
  int64_t world_;
  Device& device_;
  Ranks& ranks_;
  bool gathers_;
  bool scatters_;
  Tensor whole_;
  Tensor own_;
};

// It moves values between ranks and adds none: to all others, or to the next of a ring.
class Transfer : public Collective {
 public:
  Transfer(const Spec& spec, Device& device, Ranks& ranks, bool to_all, int64_t elements)
      : rank_(spec.rank),
        world_(spec.world),
        device_(device),
        ranks_(ranks),
        to_all_(to_all),
        sent_(at::zeros({elements}, device.Where())),
        received_(at::zeros({elements}, device.Where())) {}

  bool Check() override {
    constexpr int64_t kRankStep = 256;  // It exceeds the pattern, so a value shows its sender.
    const Tensor pattern = PatternLike(sent_);
    sent_.copy_(pattern).add_(kRankStep * rank_);
    received_.fill_(-1);
    Step();
    if (!to_all_) return received_.equal(pattern.add_(kRankStep * ((rank_ + world_ - 1) % world_)));
    const Tensor senders = at::arange(world_, sent_.options()).mul_(kRankStep).unsqueeze(1);
    return received_.view({world_, -1}).equal(pattern.view({world_, -1})[rank_].add(senders));
  }

  void Step() override {
    if (to_all_) return ranks_.AllToAll(received_, sent_);
    ranks_.PassAround(received_, sent_);
  }

  void Wait() override { device_.Wait(); }

 private:
  int64_t rank_;
  int64_t world_;
  Device& device_;
  Ranks& ranks_;
  bool to_all_;
  Tensor sent_;
  Tensor received_;
};

}  // namespace

std::unique_ptr<Collective> MakeCollective(const Spec& spec, Device& device, Ranks& ranks,
                                           const std::string& operation, int64_t elements) {
  if (operation == "alltoall" || operation == "sendrecv")
    return std::make_unique<Transfer>(spec, device, ranks, operation == "alltoall", elements);
  return std::make_unique<TorchCollective>(spec, device, ranks, operation, elements);
}

}  // namespace trainbench::worker::libtorch
