// Batch norm on all threads, for the engines libtorch and native.
#pragma once

#include "agent/worker/kernels/team.h"

namespace trainbench::worker {

// It keeps what one forward pass leaves for its backward pass. Each row of a block is one pixel of
// one sample. All Reals are of one type, and all arrays of channels fill whole lines.
class BatchNormPass {
 public:
  struct State {
    const float* weight;
    const float* bias;
    float* running_mean;
    float* running_variance;
  };

  // The arrays of the backward pass.
  struct Gradients {
    Reals dy;
    // These two are there if the pass ended in ReLU. `dsum` gets dy before it, and may be dy.
    Reals y, dsum;
    Reals dx;      // Optional.
    Reals addend;  // Optional. It is added to dx.
  };

  BatchNormPass(const model::BatchNorm& settings, int64_t channels);

  // y = norm(x) + addend, and then ReLU if asked. The addend is optional.
  void Forward(const Team& team, const State& state, bool training, Block block, Reals x,
               Reals addend, bool relu, Reals y);
  void Backward(const Team& team, const Gradients& gradients);

  // These are valid after the backward pass.
  const float* WeightGradient() const { return totals_.data() + columns_; }
  const float* BiasGradient() const { return totals_.data(); }

 private:
  // Sums left - centre, and its products with x - x_centre, into the totals. `prepare` is first
  // called for each few rows.
  void SumMoments(const Team& team, Reals left, const float* centre, const float* x_centre,
                  const std::function<void(int64_t at, int64_t rows)>& prepare);
  void Measure(const Team& team, const State& state);
  void BlendAll(const Team& team, const Blend& blend, Reals out) const;

  model::BatchNorm settings_;
  int64_t channels_, columns_;
  Block block_;
  Reals x_;
  bool measured_ = false;
  std::vector<float> mean_, inverse_deviation_, scale_, totals_;
};

}  // namespace trainbench::worker
