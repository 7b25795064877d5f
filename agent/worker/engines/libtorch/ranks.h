#pragma once

#include <memory>

#include "agent/worker/engines/libtorch/tensors.h"
#include "agent/worker/events.h"
#include "agent/worker/group.h"
#include "agent/worker/spec.h"

namespace trainbench::worker::libtorch {

// Averages one network's gradients over the ranks while its backward pass runs. A backward pass
// without these two calls before it exchanges nothing.
class Averager {
 public:
  virtual ~Averager() = default;
  virtual void BeforeForward() = 0;
  virtual void BeforeBackward() = 0;
};

// c10d's store and process group, over Gloo or NCCL. The operations on tensors order themselves
// with the device's other work, and on a GPU return before they are done.
class Ranks : public Group {
 public:
  // See Framework::Connect and Framework::Leave.
  virtual void Connect(at::Device device) = 0;
  virtual void Leave() = 0;
  // Adds the backend's version.
  virtual void Describe(Started& started) const = 0;

  virtual std::unique_ptr<Averager> Average(const Tensors& weights) = 0;
  virtual void BroadcastFromFirst(const Tensor& values) = 0;
  virtual void AllReduce(const Tensor& values) = 0;
  virtual void AllGather(Tensor whole, Tensor own) = 0;
  virtual void ReduceScatter(Tensor own, Tensor whole) = 0;
  // Each rank gets its part of every rank's values.
  virtual void AllToAll(Tensor received, Tensor sent) = 0;
  // Each rank sends to the next, and the last to the first.
  virtual void PassAround(const Tensor& received, const Tensor& sent) = 0;
};

std::vector<std::string> Backends();

// Connects to the store of the spec's rendezvous; rank 0 serves it.
std::unique_ptr<Ranks> JoinRanks(const Spec& spec);

}  // namespace trainbench::worker::libtorch
