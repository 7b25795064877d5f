// What the engines native and slide share: both are one rank, and need no framework.
#pragma once

#include "agent/worker/engine.h"
#include "agent/worker/kernels/kernels.h"

namespace trainbench::worker::native {

// Reads its batches where they are stored, and has done all its work when a call returns.
class SoloEngine : public Engine {
 public:
  explicit SoloEngine(const Job& job);

  void Wait() override {}
  WeightsDigest Digest() override;
  Inspector Inspect() override;

 protected:
  // Returns a parameter's values in PyTorch's layout.
  virtual std::vector<float> ValuesOf(size_t parameter) const = 0;
  // Returns an array for each parameter, with the values that `read` gives for its index.
  Arrays ByParameter(const std::function<std::vector<float>(size_t)>& read) const;

  Job job_;
  const std::vector<model::Parameter>& parameters_;
};

using EngineMaker = std::unique_ptr<Engine> (*)(const Job& job);

// The result throws kUnsupported for several ranks, a collective or a ceiling.
std::unique_ptr<Framework> OpenSolo(const Spec& spec, EngineMaker make);

}  // namespace trainbench::worker::native
