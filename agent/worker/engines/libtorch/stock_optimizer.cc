#include <torch/optim/adam.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "agent/worker/engines/libtorch/optimizer.h"

namespace trainbench::worker::libtorch {
namespace {

namespace optim = torch::optim;

std::unique_ptr<optim::Optimizer> Create(const model::Optimizer& it, const Tensors& weights) {
  if (it.algorithm == model::Algorithm::kSgd) {
    return std::make_unique<optim::SGD>(weights,
                                        optim::SGDOptions(it.learning_rate).momentum(it.momentum));
  }
  if (it.algorithm == model::Algorithm::kAdam) {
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
  explicit StockOptimizer(std::unique_ptr<optim::Optimizer> stock) : stock_(std::move(stock)) {}

  // It waits for the device to learn of an overflow, as PyTorch's GradScaler does.
  void Step(const Tensor& overflow) override {
    if (!overflow.defined() || !overflow.is_nonzero()) stock_->step();
  }
  void Reset() override { stock_->state().clear(); }

 private:
  std::unique_ptr<optim::Optimizer> stock_;
};

}  // namespace

std::unique_ptr<Optimizer> MakeStockOptimizer(const model::Optimizer& settings,
                                              const Tensors& weights) {
  return std::make_unique<StockOptimizer>(Create(settings, weights));
}

}  // namespace trainbench::worker::libtorch
