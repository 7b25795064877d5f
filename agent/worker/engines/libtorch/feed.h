#pragma once

#include <memory>

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/layers.h"

namespace trainbench::worker::libtorch {

// A batch on the device, as the network and the loss read it.
struct Batch {
  Tensor inputs;
  Tensor source;  // Only a translation has it.
  Tensor labels;  // They are undefined unless the model predicts them.
};

// Brings one rank's samples to the device, step by step.
class Feed {
 public:
  virtual ~Feed() = default;

  // Does the host's part of a step. Steps need not come in order.
  virtual void Load(int64_t step) = 0;
  // Does the device's part. It queues the same work for all batches of one size, so a graph can
  // replay it.
  virtual Batch Take(int64_t step) = 0;
  // Gets ready for a Load() of that step, outside the timed part.
  virtual void Seek(int64_t step) = 0;

  // Engine::StreamsInput explains these three.
  virtual bool Streams() const { return false; }
  virtual bool Ready() { return true; }
  virtual void Await() {}
  // Returns what a run lists among its optimisations, if anything.
  virtual std::string Name() const { return ""; }
};

// Puts each batch together on the host, and copies it. All arguments outlive a feed.
std::unique_ptr<Feed> MakeHostFeed(const Job& job, const Samples& samples, Schedule& schedule,
                                   const LayerOptions& options);

// For a tuned run, keeps the training data on the device, or streams it if it is too large or
// comes from token files.
std::unique_ptr<Feed> MakeTrainingFeed(const Job& job, Schedule& schedule,
                                       const LayerOptions& options, Device& device);

}  // namespace trainbench::worker::libtorch
