// The layers of transformers on all threads, for the engines libtorch and native. Their arrays have
// a row for each step of each sequence. All sizes are any.
#pragma once

#include "agent/worker/kernels/team.h"

namespace trainbench::worker {

// y = x * weight' + bias, where the weight is [units, inputs] and the bias is optional.
struct Projection {
  void Forward(const Team& team, const Matrix& y) const;
  void InputGradient(const Team& team, const Matrix& dy, bool adds, Reals dx) const;
  void WeightGradient(const Team& team, const Matrix& dy, bool adds, float* dweight) const;

  int64_t rows, inputs, units;
  Reals x, weight;
  const float* bias;
  bool bf16;  // See Multiplication.
};

// Adds the sum of each column, which is the gradient of a bias.
void AddColumnSums(const Team& team, Reals x, Block block, float* sums);

void Normalise(const Team& team, const NormRows& rows, Reals x, Reals y);
void NormaliseBackward(const Team& team, const NormRows& rows, Reals x,
                       const NormGradients& gradients);

// Applies a function to rows of `width` values. If `gated`, each row of x has as many more, by
// which the results are multiplied.
struct GateRows {
  void Forward(const Team& team, Reals y) const;
  // Only without a gate can it add to dx.
  void Backward(const Team& team, Reals dy, bool adds, Reals dx) const;

  model::Activation function;
  int64_t rows, width;
  bool gated;
  Reals x;
};

// Turns the first heads of each row in place. The rotation's tables have a row for each step.
void RotateRows(const Team& team, const Rotation& rotation, int64_t steps, bool back, Block block,
                Reals x);

// Scores each row of logits against its label, and replaces it with the row's factor times the
// gradient of its loss.
void ScoreRows(const Team& team, Reals logits, Block block, const int64_t* labels,
               const float* factors, RowScore* scores);

// Self-attention without dropout. A row of its projections has all heads of queries, then those of
// keys, and then those of values.
struct SelfAttention {
  void Forward(const Team& team, Reals result) const;
  void Backward(const Team& team, Reals result_gradient, Reals gradient) const;

  int64_t batch, steps;
  int64_t heads, key_heads, head_size;
  float scale;
  bool causal;
  int64_t window;  // As in model::GroupedAttention.
  bool bf16;       // See Multiplication.
  Reals projections;
};

}  // namespace trainbench::worker
