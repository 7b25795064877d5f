#include "agent/worker/engines/libtorch/optimizer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "agent/worker/engines/libtorch/gpu/functions.h"
#include "common/base/ranges.h"

namespace trainbench::worker::libtorch {
namespace {

namespace optim = torch::optim;
using model::Algorithm;

// Returns those of `all` whose weight decays, or those whose weight does not.
Tensors Decaying(bool decays, const Tensors& weights, const Tensors& all) {
  Tensors chosen;
  for (size_t i = 0; i < all.size(); ++i) {
    if ((weights[i].dim() >= 2) == decays) chosen.push_back(all[i]);
  }
  return chosen;
}

// The CPU's fused optimizers copy every tensor that is not contiguous, as filters with their
// channels last are not. These views of them are.
Tensors InMemoryOrder(const Tensors& all) {
  return Mapped(
      all, [](const Tensor& it) { return it.dim() == 4 ? it.detach().permute({0, 2, 3, 1}) : it; });
}

Tensor NormOf(const Tensors& gradients) { return at::stack(at::_foreach_norm(gradients)).norm(); }

// ATen's norm of a whole tensor runs on one thread.
Tensor NormOnCpu(const Tensors& gradients) {
  return at::stack(Mapped(gradients,
                          [](const Tensor& gradient) {
                            const Tensor flat = gradient.as_strided({gradient.numel()}, {1});
                            return flat.dot(flat);
                          }))
      .sum()
      .sqrt();
}

// Returns what clip_grad_norm_ divides the gradients by.
Tensor ClipDivisor(const Tensor& norm, double most) {
  return norm.add(1e-6).div_(most).clamp_min_(1);
}

std::unique_ptr<optim::Optimizer> CreateStock(const model::Optimizer& it, const Tensors& weights) {
  if (it.algorithm == Algorithm::kSgd) {
    return std::make_unique<optim::SGD>(weights,
                                        optim::SGDOptions(it.learning_rate).momentum(it.momentum));
  }
  if (it.weight_decay > 0) {
    const auto options =
        optim::AdamWOptions(it.learning_rate).betas({it.beta1, it.beta2}).eps(it.epsilon);
    std::vector<optim::OptimizerParamGroup> groups;
    for (const bool decays : {true, false}) {
      auto own = std::make_unique<optim::AdamWOptions>(options);
      own->weight_decay(decays ? it.weight_decay : 0);
      groups.emplace_back(Decaying(decays, weights, weights), std::move(own));
    }
    return std::make_unique<optim::AdamW>(groups, options);
  }
  if (it.algorithm == Algorithm::kAdam) {
    return std::make_unique<optim::Adam>(
        weights, optim::AdamOptions(it.learning_rate).betas({it.beta1, it.beta2}).eps(it.epsilon));
  }
  return std::make_unique<optim::RMSprop>(weights, optim::RMSpropOptions(it.learning_rate)
                                                       .alpha(it.decay)
                                                       .momentum(it.momentum)
                                                       .eps(it.epsilon));
}

class StockOptimizer : public Optimizer {
 public:
  StockOptimizer(const model::Optimizer& settings, const Tensors& weights)
      : clip_norm_(settings.clip_norm), weights_(weights), stock_(CreateStock(settings, weights)) {}

  // It waits for the device to learn of an overflow, as PyTorch's GradScaler does.
  void Step(const Tensor& overflow) override {
    if (clip_norm_ > 0) {  // The C++ clip_grad_norm_ would wait for the device, unlike Python's.
      const Tensors gradients = GradientsOf(weights_);
      at::_foreach_div_(gradients, ClipDivisor(NormOf(gradients), clip_norm_));
    }
    if (!overflow.defined() || !overflow.is_nonzero()) stock_->step();
  }
  void Reset() override { stock_->state().clear(); }

 private:
  double clip_norm_;
  Tensors weights_;
  std::unique_ptr<optim::Optimizer> stock_;
};

class FusedOptimizer : public Optimizer {
 public:
  FusedOptimizer(const model::Optimizer& settings, const Tensors& weights, bool on_cpu, Device* gpu)
      : settings_(settings),
        parameters_(weights),
        weights_(InMemoryOrder(weights)),
        on_cpu_(on_cpu),
        gpu_(gpu) {
    const bool adam = settings.algorithm == Algorithm::kAdam;
    steps_ = weights_[0].detach().new_zeros({}, at::kFloat);
    for (const Tensor& weight : weights_) {
      // zeros_like keeps the weight's strides, as the fused kernels require.
      if (adam || settings.momentum > 0) means_.push_back(at::zeros_like(weight));
      if (settings.algorithm != Algorithm::kSgd) squares_.push_back(at::zeros_like(weight));
    }
  }

  void Step(const Tensor& overflow) override {
    const at::NoGradGuard no_grad;
    const Tensors gradients = InMemoryOrder(GradientsOf(parameters_));
    const auto skip = overflow.defined() ? std::optional(overflow) : std::nullopt;
    std::optional<Tensor> divisor;
    if (settings_.clip_norm > 0) {
      divisor =
          ClipDivisor(on_cpu_ ? NormOnCpu(gradients) : NormOf(gradients), settings_.clip_norm);
    }
    if (gpu_) {
      const bool counts = settings_.algorithm == Algorithm::kAdam;
      if (counts) steps_.add_(1);
      UpdateOnGpu(
          *gpu_, settings_,
          {weights_, gradients, means_, squares_, steps_, divisor.value_or(Tensor()), overflow});
      if (counts && skip) steps_.sub_(*skip);
      return;
    }
    // Adam's kernel divides as it goes, if the divisor is a float.
    if (divisor &&
        (settings_.algorithm != Algorithm::kAdam || divisor->scalar_type() != at::kFloat)) {
      at::_foreach_div_(gradients, *std::exchange(divisor, std::nullopt));
    }
    if (settings_.algorithm == Algorithm::kSgd) return Sgd(gradients, skip);
    if (settings_.algorithm == Algorithm::kAdam) return Adam(gradients, divisor, skip);
    if (skip && !on_cpu_) return RmsPropUnless(gradients, *skip);
    if (!skip || !skip->is_nonzero()) RmsProp(gradients, settings_.decay, settings_.momentum);
  }

  void Reset() override {
    steps_.zero_();
    for (const Tensor& mean : means_) mean.zero_();
    for (const Tensor& square : squares_) square.zero_();
  }

 private:
  void Sgd(const Tensors& gradients, const std::optional<Tensor>& skip) {
    if (on_cpu_ && means_.empty() && !skip) {  // There this beats the fused kernel.
      return at::_foreach_add_(weights_, gradients, -settings_.learning_rate);
    }
    // With zeroed momentum the first step needs no case of its own.
    at::_fused_sgd_(weights_, gradients, means_, /*weight_decay=*/0, settings_.momentum,
                    settings_.learning_rate, /*dampening=*/0, /*nesterov=*/false,
                    /*maximize=*/false,
                    /*is_first_step=*/false, /*grad_scale=*/{}, skip);
  }

  void Adam(const Tensors& gradients, const std::optional<Tensor>& divisor,
            const std::optional<Tensor>& skip) {
    steps_.add_(1);
    const auto update = [&](const auto& choose, double decay) {
      const Tensors& weights = choose(weights_);
      if (weights.empty()) return;
      at::_fused_adamw_(weights, choose(gradients), choose(means_), choose(squares_), {},
                        Tensors(weights.size(), steps_), settings_.learning_rate, settings_.beta1,
                        settings_.beta2, decay, settings_.epsilon, /*amsgrad=*/false,
                        /*maximize=*/false, divisor, skip);
    };
    if (settings_.weight_decay > 0) {
      update(std::bind_front(Decaying, true, std::cref(weights_)), settings_.weight_decay);
      update(std::bind_front(Decaying, false, std::cref(weights_)), 0);
    } else {
      update(std::identity(), 0);
    }
    if (skip) steps_.sub_(*skip);
  }

  // The decays are numbers, or scalars on the device. `moves` scales the momentum's step, if
  // defined.
  template <typename Decay>
  void RmsProp(const Tensors& gradients, const Decay& decay, const Decay& momentum,
               const Tensor& moves = {}) {
    at::_foreach_mul_(squares_, decay);
    at::_foreach_addcmul_(squares_, gradients, gradients, 1 - settings_.decay);
    const Tensors roots = at::_foreach_sqrt(squares_);
    at::_foreach_add_(roots, settings_.epsilon);
    if (means_.empty()) {
      return at::_foreach_addcdiv_(weights_, gradients, roots, -settings_.learning_rate);
    }
    at::_foreach_mul_(means_, momentum);
    at::_foreach_addcdiv_(means_, gradients, roots);
    at::_foreach_add_(weights_, moves.defined() ? at::_foreach_mul(means_, moves) : means_,
                      -settings_.learning_rate);
  }

  // With gradients of zero and decays of one, a step changes no state. So the device can skip it
  // without the host learning of the overflow.
  void RmsPropUnless(const Tensors& gradients, const Tensor& overflow) {
    const Tensor skipped = overflow.ne(0);
    const auto unless_skipped = [&](double usually, double otherwise) {
      return overflow.new_full({}, usually).masked_fill_(skipped, otherwise);
    };
    for (const Tensor& gradient : gradients) gradient.masked_fill_(skipped, 0);
    const Tensor decay = unless_skipped(settings_.decay, 1);
    if (means_.empty()) return RmsProp(gradients, decay, Tensor());
    RmsProp(gradients, decay, unless_skipped(settings_.momentum, 1), unless_skipped(1, 0));
  }

  model::Optimizer settings_;
  Tensors parameters_;
  Tensors weights_;  // These are the parameters in the order of their memory, as all the rest is.
  bool on_cpu_;
  Device* gpu_;  // See LayerOptions.
  Tensors means_;
  Tensors squares_;
  Tensor steps_;
};

}  // namespace

Tensors GradientsOf(const Tensors& weights) { return Mapped(weights, &Tensor::grad); }

std::unique_ptr<Optimizer> MakeOptimizer(const model::Optimizer& settings, const Tensors& weights,
                                         const Spec& spec, Device& device) {
  if (!spec.Tuned()) return std::make_unique<StockOptimizer>(settings, weights);
  return std::make_unique<FusedOptimizer>(settings, weights, device.IsCpu(),
                                          GpuWithKernels(spec, device));
}

}  // namespace trainbench::worker::libtorch
