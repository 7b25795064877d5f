// What the engines native and slide share: both are one rank, and need no framework.
#pragma once

#include <span>

#include "agent/worker/engine.h"
#include "agent/worker/engines/native/kernels.h"
#include "agent/worker/test_files.h"

namespace trainbench::worker::native {

// A test's files, as floats.
class Records : public TestFiles {
 public:
  using TestFiles::TestFiles;

  // Empty if the test gives none.
  std::vector<float> Given(const std::string& name) const;
  void Save(const std::string& kind, const std::string& name, const model::Shape& shape,
            std::span<const float> values) const;
};

// Of the first network, in PyTorch's layout: those that a test gives, or else from the seed.
std::vector<float> InitialValues(const Job& job, size_t parameter);

void AddToDigest(std::span<const float> weights, WeightsDigest& digest);

// For the widest vectors that TRAINBENCH_VECTOR_BITS allows.
Kernels AllowedKernels();

// Reads its batches where they are stored, and has done all its work when a call returns.
class SoloEngine : public Engine {
 public:
  explicit SoloEngine(const Job& job);

  void Prepare(Exchange /*exchange*/) override {}
  void Wait() override {}
  bool StreamsInput() const override { return false; }
  bool InputReady() override { return true; }
  void AwaitInput() override {}
  std::optional<uint64_t> PeakDeviceBytes() const override { return std::nullopt; }
};

using EngineMaker = std::unique_ptr<Engine> (*)(const Job& job);

// Its Build() throws Failure "unsupported" for what the spec's engine cannot do.
std::unique_ptr<Framework> OpenSolo(const Spec& spec, EngineMaker make);

}  // namespace trainbench::worker::native
