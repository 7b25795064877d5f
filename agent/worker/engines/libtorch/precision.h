#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

#include <optional>

#include "agent/worker/spec.h"

namespace trainbench::worker::libtorch {

// The type that autocast lowers to, if the spec asks for one.
std::optional<at::ScalarType> LowType(const Spec& spec);

// Mixed precision for a forward pass, in its scope; nothing without a `type`. The `cache` of cast
// weights must be off for a graph.
class Autocast {
 public:
  Autocast(at::DeviceType device, std::optional<at::ScalarType> type, bool cache);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  at::DeviceType device_;
  bool on_;
};

}  // namespace trainbench::worker::libtorch
