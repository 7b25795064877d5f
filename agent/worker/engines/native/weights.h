#pragma once

#include <span>
#include <vector>

#include "agent/worker/kernels/memory.h"
#include "agent/worker/kernels/thread_pool.h"
#include "agent/worker/kernels/update_rule.h"

namespace trainbench::worker::native {

// Lays PyTorch's [units, channels, taps] out as panels of units, each [taps, channels, its units].
// Units are padded with zeros to whole lines. Without a panel, PyTorch's layout stays.
struct Packing {
  int64_t units = 0;
  int64_t channels = 0;
  int64_t taps = 1;
  int64_t panel = 0;
};

void UpdatePlainly(const UpdateRule& rule, const UpdateArrays& arrays, int64_t count);

// The rule and the kernel that update all of a network's weights.
struct Optimizer {
  UpdateRule rule;
  UpdateFunction update;
  bool clips = false;
  // Gradients are kept for Weights::Update(), and not applied while they are still in the cache.
  bool deferred = true;
  // Gradients that are applied at once are also kept, for the Probe to read.
  bool copies_gradients = false;
};

// One parameter, with its optimizer's state and the mask of pruning.
class Weights {
 public:
  // Without an optimizer it is not trained. Both arguments outlive it.
  Weights(const model::Parameter& parameter, Packing packing, const Optimizer* optimizer);

  // Starts anew from values in PyTorch's layout. If the parameter is pruned, their zeros stay.
  void Load(std::span<const float> values);
  std::vector<float> Values() const { return Unpacked(values_); }

  float* Data() const { return values_.Data(); }
  int64_t Count() const { return values_.Count(); }

  // Hands over the gradient of whole lines. Threads may do so for different lines at once.
  void Descend(int64_t first, int64_t count, const float* gradient);

  // Returns the gradient that is kept. It has no memory until this is first called.
  Floats& Gradient();
  void LoadGradient(std::span<const float> gradient) { Pack(gradient, Gradient()); }
  std::vector<float> GradientValues() const { return Unpacked(gradient_); }
  // Returns the sum of the squares of the gradient that is kept, without pruned weights or padding.
  double SquaredGradient(ThreadPool& pool) const;
  // Applies the gradient that is kept.
  void Update(ThreadPool& pool);

 private:
  void Apply(int64_t first, int64_t count, const float* gradient);
  // Calls visit(PyTorch's index, ours) for every value.
  template <typename Visit>
  void ForEachPlace(Visit visit) const;
  void Pack(std::span<const float> plain, Floats& packed) const;
  std::vector<float> Unpacked(const Floats& packed) const;

  const model::Parameter& parameter_;
  Packing packing_;
  const Optimizer* optimizer_;
  Floats values_, gradient_, mask_, means_, squares_;
};

}  // namespace trainbench::worker::native
