// A model's weights and a test's files, as tensors.
#pragma once

#include <string>

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/tensors.h"
#include "agent/worker/test_files.h"

namespace trainbench::worker::libtorch {

class Records : public TestFiles {
 public:
  using TestFiles::TestFiles;

  // On the host; undefined if the test gives none.
  Tensor Given(const std::string& name) const;
  // Does nothing unless the kind is wanted and the tensor defined. Waits for the device.
  void Save(const std::string& kind, const std::string& name, const Tensor& tensor) const;
};

// On the host: those that a test gives, or else from the seed.
Tensor InitialValues(const Job& job, size_t network, size_t parameter);

void AddToDigest(const Tensor& weight, WeightsDigest& digest);

}  // namespace trainbench::worker::libtorch
