// The parts that a tuned network is made of.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "agent/worker/engines/native/network.h"

namespace trainbench::worker::native {

// A batch as [pixels, samples, channels], so that each pixel is a matrix with a row for each
// sample. A sequence has a pixel for each step, and a vector has one. No result depends on what
// rows hold beyond their channels.
struct Tensor {
  explicit Tensor(const model::Shape& shape);

  int64_t Pixels() const { return height * width; }
  // Returns where PyTorch's layout has this value of a sample.
  int64_t PlainIndex(int64_t pixel, int64_t channel) const {
    return is_image ? channel * Pixels() + pixel : pixel * channels + channel;
  }
  // Returns what a reader must add its share of the gradient to, or null for the first reader.
  const float* ClaimGradient() { return std::exchange(has_gradient, true) ? gradient : nullptr; }

  bool is_image;
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t pitch;  // The distance from one row to the next.
  // Only an input image of few channels is thin: its rows are not padded, and it has a border of
  // zeros, which its height and width include.
  bool thin = false;
  int64_t border = 0;
  float* values = nullptr;
  float* gradient = nullptr;  // Null if no weight depends on it.
  bool has_gradient = false;
};

// One thread's memory for a layer's own use.
struct alignas(64) Workspace {
  std::vector<Segment> segments;
  Floats scratch;
  Floats sums;
};

// The layers of a network share this. They reserve its memory when they are made.
struct LayerContext {
  const Setup& setup;
  const Kernels& kernels;
  Network& network;
  std::vector<Workspace> workspaces;  // By thread.
  Floats transposed;
  Floats unpooled;
  int64_t batch = 0;

  bool Trains() const { return setup.optimizer != nullptr; }
  // Creates the operator's parameter of that number, if it has so many.
  Weights* AddWeights(const model::Operator& op, size_t number, Packing packing = {});
  void Reserve(Floats Workspace::* array, int64_t count);
};

class Layer {
 public:
  // The tensors have no memory yet.
  Layer(LayerContext& context, std::vector<Tensor*> inputs, Tensor& output)
      : context_(context),
        kernels_(context.kernels),
        pool_(context.setup.pool),
        inputs_(std::move(inputs)),
        in_(*inputs_[0]),
        out_(output) {}
  virtual ~Layer() = default;

  const std::vector<Tensor*>& Inputs() const { return inputs_; }
  Tensor& Out() const { return out_; }

  // This is called once the weights have been loaded.
  virtual void Prepare() {}
  virtual void Forward(bool training) = 0;
  // This is called only if the output has a gradient, which it may overwrite.
  virtual void Backward() = 0;

 protected:
  int64_t OutRows() const { return out_.Pixels() * context_.batch; }
  // Takes these rows of the output's gradient back through a ReLU that the layer ended with.
  void UndoRelu(Range rows) const;

  LayerContext& context_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<Tensor*> inputs_;
  Tensor& in_;
  Tensor& out_;
};

// The operators that a layer applies after its main one.
struct Fused {
  bool relu = false;
  bool pool = false;  // A 2x2 max pool, after a convolution.
};

using LayerPointer = std::unique_ptr<Layer>;

// Makes a convolution, a dense layer, or the input product that gives a recurrence its `sums`.
LayerPointer MakeLinear(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out,
                        Fused fused);
LayerPointer MakeRecurrence(LayerContext& context, const model::Operator& op, Tensor& sums,
                            Tensor& out);
// Makes a pruned dense layer for inference.
LayerPointer MakeSparseDense(LayerContext& context, const model::Operator& op, Tensor& in,
                             Tensor& out, Fused fused);
LayerPointer MakeBatchNorm(LayerContext& context, const model::Operator& op, Tensor& in,
                           Tensor& out, Fused fused);
// Makes the layer of any operator without weights.
LayerPointer MakeFixed(LayerContext& context, const model::Operator& op,
                       const std::vector<Tensor*>& inputs, Tensor& out, Fused fused);

}  // namespace trainbench::worker::native
