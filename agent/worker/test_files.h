#pragma once

#include <optional>
#include <string>

#include "agent/worker/input/array.h"
#include "agent/worker/spec.h"

namespace trainbench::worker {

// The arrays that a test gives and gets through the spec's tensor directory, as .npy files.
// tests/e2e/worker.py explains them. In a real run nothing is given and nothing is wanted.
class TestFiles {
 public:
  explicit TestFiles(const Spec& spec) : options_(spec.test), rank_(spec.rank) {}

  std::optional<Array> Read(const std::string& name) const;
  bool WantsAny() const { return !options_.record.empty(); }
  bool Wants(const std::string& kind) const;
  void Write(const std::string& kind, const std::string& name, const Array& array) const;

 private:
  const TestOptions& options_;
  int rank_;
};

}  // namespace trainbench::worker
