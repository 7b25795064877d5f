// A network as the engine drives it, in its plain or its tuned form, or as a language model.
#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "agent/worker/engine.h"
#include "agent/worker/engines/native/elements.h"
#include "agent/worker/engines/native/weights.h"
#include "agent/worker/input/dataset.h"
#include "agent/worker/kernels/kernels.h"
#include "common/model/engine_limits.h"

namespace trainbench::worker::native {

// What a network is built for. All of it outlives the network.
struct Setup {
  const model::Model& model;
  const model::Network& description;  // See WithSingleLayers().
  int64_t capacity;                   // The largest batch.
  const Optimizer* optimizer;         // It is null for inference.
  ThreadPool& pool;
};

// What batch norm keeps for evaluation, and what the plain loops measured in the last forward pass.
struct Statistics {
  explicit Statistics(int64_t count) : channels(count) {}

  void Reset();
  // Takes the mean and variance of `count` values of one channel.
  void Measure(int64_t channel, double new_mean, double new_variance, int64_t count,
               double momentum);

  int64_t channels;
  Floats running_mean{channels}, running_variance{channels}, mean{channels}, variance{channels};
};

class Network {
 public:
  virtual ~Network() = default;

  // Call after loading the weights.
  virtual void Prepare() {}
  virtual void Feed(const Samples& samples, std::span<const int64_t> rows) = 0;
  virtual void Forward(bool training) = 0;
  // Adds up the loss of the batch. In training, the backward pass then finds the gradient of its
  // mean.
  virtual Tally Score(const Samples& samples, std::span<const int64_t> rows, bool training,
                      const PhaseMark& mark) = 0;
  // Hands every gradient to its weights.
  virtual void Backward() = 0;
  // Returns the output in PyTorch's layout, on the host.
  virtual std::vector<float> ResultValues() = 0;

  // These are in the order of the description's parameters and batch norms.
  std::vector<std::unique_ptr<Weights>> weights;
  std::vector<std::unique_ptr<Statistics>> statistics;
  std::set<std::string> optimisations;
  bool keeps_gradients = false;  // It writes to Weights::Gradient(), and never calls Descend().
};

class Backend;
// Runs one operator at a time, in PyTorch's layout. It trains only on the host's backend, which
// must outlive it.
std::unique_ptr<Network> MakePlainNetwork(const Setup& setup, Backend& backend);
// Makes a network of fused layers. The kernels must outlive it.
std::unique_ptr<Network> MakeTunedNetwork(const Setup& setup, const Kernels& kernels);
// Makes a network that predicts the next token. The kernels must outlive it.
std::unique_ptr<Network> MakeLanguageNetwork(const Setup& setup, const Kernels& kernels, bool bf16);

// Returns the same network with an operator for each layer of a recurrence.
model::Network WithSingleLayers(const model::Network& network);

// Returns the window of a convolution or a pool whose input has the shape `in`.
Sliding SlidingOf(const model::Operator& op, const model::Shape& in);

// The network reads byte * scale + shift.
struct Normalisation {
  explicit Normalisation(const model::Data& data)
      : scale(1 / (255 * data.deviation)), shift(-data.mean / data.deviation) {}

  float scale, shift;
};

}  // namespace trainbench::worker::native
