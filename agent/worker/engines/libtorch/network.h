#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

// A network's weights, and its operators ready to run.
class Network {
 public:
  // The weights are not initialised. With `recompute`, training computes each block twice.
  Network(const model::Network& description, const LayerOptions& options, Device& device,
          bool recompute);

  // Runs in the options' precision. `source` is a translation's source tokens, and otherwise
  // undefined. With `without_last`, it returns the input of the last operator.
  Tensor Forward(const Tensor& input, const Tensor& source, bool training,
                 bool without_last = false) const;

  // These are in the order of the description's parameters.
  const Tensors& Weights() const { return weights_; }
  // The running means of all batch norms and then their variances, as two rows with gaps.
  const Tensor& Statistics() const { return statistics_; }
  // Returns a copy without the gaps, as [2, channels].
  Tensor PackedStatistics() const;
  void ResetStatistics();
  const std::set<std::string>& Optimisations() const { return optimisations_; }

 private:
  // Values are numbered by the operator that yields them. The network's inputs come after those.
  struct Stage {
    Layer layer;
    std::vector<int> inputs;
    int output = 0;
    std::vector<int> spent;  // Values that no later stage reads.
  };

  std::vector<Tensors> CreateState(const model::Network& description);
  // Returns one stage that runs these, and again in the backward pass.
  Stage Recomputing(std::vector<Stage> stages, const model::Network& description, int first) const;
  static void FindSpentValues(std::vector<Stage>& stages);
  static Tensor Run(std::span<const Stage> stages, Tensors& values, bool training);

  LayerOptions options_;
  Device& device_;
  bool caches_casts_;
  int input_value_;
  Tensors weights_;
  Tensor statistics_;
  Tensors statistics_by_layer_;
  std::vector<Stage> stages_;
  std::set<std::string> optimisations_;
};

}  // namespace trainbench::worker::libtorch
