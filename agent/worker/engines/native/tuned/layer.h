// The parts that a tuned network is made of.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "agent/worker/engines/native/kernels.h"
#include "agent/worker/engines/native/network.h"

namespace trainbench::worker::native {

// A batch as [pixels, samples, channels], so that each pixel is a matrix with a row for each
// sample. A sequence has a pixel for each step, and a vector has one. No result depends on what
// rows hold beyond their channels.
struct Tensor {
  explicit Tensor(const model::Shape& shape);

  int64_t Pixels() const { return height * width; }
  // Where PyTorch's layout has this value of a sample.
  int64_t PlainIndex(int64_t pixel, int64_t channel) const {
    return is_image ? channel * Pixels() + pixel : pixel * channels + channel;
  }
  // For a reader's backward pass: what its share of the gradient must be added to, if anything.
  const float* ClaimGradient() { return std::exchange(has_gradient, true) ? gradient : nullptr; }

  bool is_image;
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t pitch;  // From one row to the next.
  // Only an input image of few channels is thin: its rows are not padded, and it has a border of
  // zeros, which its height and width include.
  bool thin = false;
  int64_t border = 0;
  float* values = nullptr;
  float* gradient = nullptr;  // Null if no weight depends on it.
  bool has_gradient = false;
};

// One thread's memory for a layer's own use.
struct alignas(64) Desk {
  std::vector<Segment> segments;
  Floats scratch;
  Floats sums;
};

// What the layers of a network share. They reserve its memory when they are made.
struct Workshop {
  const Setup& setup;
  const Kernels& kernels;
  Network& network;
  std::vector<Desk> desks;  // By thread.
  Floats transposed;
  Floats unpooled;
  int64_t batch = 0;

  bool Trains() const { return setup.optimizer != nullptr; }
  // Creates the operator's parameter of that number, if it has so many.
  Weights* AddWeights(const model::Operator& op, size_t number, Packing packing = {});
  void Reserve(Floats Desk::* array, int64_t count);
};

class Layer {
 public:
  // The tensors have no memory yet.
  Layer(Workshop& shop, std::vector<Tensor*> inputs, Tensor& output)
      : shop_(shop),
        kernels_(shop.kernels),
        pool_(shop.setup.pool),
        inputs_(std::move(inputs)),
        in_(*inputs_[0]),
        out_(output) {}
  virtual ~Layer() = default;

  const std::vector<Tensor*>& Inputs() const { return inputs_; }
  Tensor& Out() const { return out_; }

  // The weights have been loaded.
  virtual void Prepare() {}
  virtual void Forward(bool training) = 0;
  // Only if the output has a gradient, which it may overwrite.
  virtual void Backward() = 0;

 protected:
  int64_t OutRows() const { return out_.Pixels() * shop_.batch; }
  // Takes these rows of the output's gradient back through a ReLU that the layer ended with.
  void UndoRelu(Range rows) const;

  Workshop& shop_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Tensor*> inputs_;
  Tensor& in_;
  Tensor& out_;
};

// What follows an operator within its layer.
struct Fused {
  bool relu = false;
  bool pool = false;  // A 2x2 max pool, after a convolution.
};

using LayerPointer = std::unique_ptr<Layer>;

// A convolution or a dense layer; or the product of a recurrence's input, as `sums` for the next.
LayerPointer MakeLinear(Workshop& shop, const model::Operator& op, Tensor& in, Tensor& out,
                        Fused fused);
LayerPointer MakeRecurrence(Workshop& shop, const model::Operator& op, Tensor& sums, Tensor& out);
// A pruned dense layer, for inference.
LayerPointer MakeSparseDense(Workshop& shop, const model::Operator& op, Tensor& in, Tensor& out,
                             Fused fused);
LayerPointer MakeBatchNorm(Workshop& shop, const model::Operator& op, Tensor& in, Tensor& out,
                           Fused fused);
// Any operator without weights.
LayerPointer MakeFixed(Workshop& shop, const model::Operator& op,
                       const std::vector<Tensor*>& inputs, Tensor& out, Fused fused);

}  // namespace trainbench::worker::native
