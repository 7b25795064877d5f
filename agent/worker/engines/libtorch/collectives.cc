#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include "agent/worker/engines/libtorch/parts.h"

namespace trainbench::worker::libtorch {
namespace {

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

  // The values differ by place and by rank, and are small enough for sums of floats to be exact.
  bool Check() override {
    const Tensor pattern =
        at::arange(whole_.numel(), whole_.options().dtype(at::kInt)).remainder_(251).to(at::kFloat);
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

}  // namespace

std::unique_ptr<Collective> MakeCollective(const Spec& spec, Device& device, Ranks& ranks,
                                           const std::string& operation, int64_t elements) {
  return std::make_unique<TorchCollective>(spec, device, ranks, operation, elements);
}

}  // namespace trainbench::worker::libtorch
