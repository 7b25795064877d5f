// The parts that a language model is made of.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "agent/worker/engines/native/network.h"
#include "agent/worker/kernels/transformer.h"

namespace trainbench::worker::native::language {

// A matrix with a row for each token of the batch. Its gradient has its type.
struct Value {
  Reals Values() const { return {values, bf16}; }
  Reals Gradient() const { return {gradient, bf16}; }
  // Returns whether a reader must add its share of the gradient, which all but the first do.
  bool ClaimGradient() { return std::exchange(has_gradient, true); }

  int64_t width = 0;
  bool bf16 = false;
  float* values = nullptr;
  float* gradient = nullptr;
  bool has_gradient = false;
};

// The layers of a network share this.
struct Context {
  int64_t Rows() const { return std::ssize(tokens); }
  // Does for a weight what Value::ClaimGradient() does. Tied weights have several readers.
  bool ClaimGradient(const Weights& weights) { return !with_gradient.insert(&weights).second; }
  // Returns a weight's gradient to add to.
  float* GradientToAddTo(Weights& weights);

  Team team;
  bool bf16;  // Whether products are in bfloat16.
  int64_t steps;
  std::vector<int64_t> tokens;
  std::set<const Weights*> with_gradient;
};

class Layer {
 public:
  // The values have no memory yet.
  Layer(Context& context, std::vector<Value*> inputs, Value& out)
      : context_(context), team_(context.team), inputs_(std::move(inputs)), out_(out) {}
  virtual ~Layer() = default;

  const std::vector<Value*>& Inputs() const { return inputs_; }
  Value& Out() const { return out_; }

  virtual void Forward() = 0;
  virtual void Backward() = 0;

 protected:
  Value& In() const { return *inputs_[0]; }

  Context& context_;
  const Team& team_;
  std::vector<Value*> inputs_;
  Value& out_;
};

using LayerPointer = std::unique_ptr<Layer>;

// A weight with its bias, which is optional.
struct Affine {
  Weights* weight;
  Weights* bias = nullptr;
};

// One dense layer's weights, applied to any rows.
struct DenseWeights {
  void Forward(const Context& context, int64_t rows, Reals x, const Matrix& y) const;
  void Backward(Context& context, int64_t rows, Reals x, const Matrix& dy, bool adds,
                Reals dx) const;

  Affine affine;
  int64_t inputs, units;
};

LayerPointer MakeEmbedding(Context& context, const model::Embedding& op, Weights& table,
                           Value& out);
// Without weights, it adds the table of sinusoids.
LayerPointer MakePositions(Context& context, Weights* table, Value& in, Value& out);
LayerPointer MakeSum(Context& context, Value& first, Value& second, Value& out);
// The results of the parts stand side by side.
LayerPointer MakeDense(Context& context, std::vector<DenseWeights> parts, Value& in, Value& out);
// With an output half as wide as the input, it is a gate.
LayerPointer MakeActivation(Context& context, model::Activation function, Value& in, Value& out);
// It is an RMSNorm, or with a bias a LayerNorm.
LayerPointer MakeNorm(Context& context, double epsilon, Affine affine, Value& in, Value& out);
// Normalises each head of the queries and keys in attention's projections.
LayerPointer MakeHeadNorm(Context& context, const model::GroupedAttention& op, Weights& queries,
                          Weights& keys, Value& in, Value& out);
// It turns its input in place by the frequencies, if there are any, so nothing else may read that.
LayerPointer MakeAttention(Context& context, const SelfAttention& attention,
                           const std::vector<double>& frequencies, double rotary_scale, Value& in,
                           Value& out);

}  // namespace trainbench::worker::native::language
