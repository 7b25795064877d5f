#include "common/model/memory.h"

#include <algorithm>

#include "common/model/cost.h"

namespace trainbench::model {

uint64_t MemoryEstimate::Total() const {
  return static_cast<uint64_t>(
      std::min(weights + gradients + optimizer + activations + logits + other, 0x1p63));
}

MemoryEstimate EstimateMemory(const Model& model, int64_t micro_batch,
                              const run::Configuration& configuration) {
  constexpr double kLibraryBytes = 300 << 20;
  const bool training = configuration.task == run::Task::kTrain;
  double kept = 0, largest = 0;
  for (const Network& network : model.networks) {
    // A discriminator holds a real and a fake batch at once.
    const int passes = &network == model.networks.data() ? 1 : 2;
    for (const Operator& op : network.operators) {
      const LayerCost cost = CostOf(model.data, network, op);
      kept += passes * cost.kept;
      largest = std::max(largest, cost.at_once);
    }
  }
  // The largest counts thrice: as an input, as an output and as a copy in the kernel's own layout.
  const double per_sample =
      ((training ? kept : 0) + 3 * largest) * (IsHalf(configuration.precision) ? 3 : 4);
  const double weights = 4.0 * ParameterCount(model);
  return {.weights = weights,
          .gradients = training ? weights * (configuration.ranks > 1 ? 2 : 1) : 0,
          .optimizer = training ? weights * OptimizerStates(model.optimizer) : 0,
          .activations = per_sample * micro_batch,
          .other = kLibraryBytes + weights};
}

}  // namespace trainbench::model
