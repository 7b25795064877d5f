#pragma once

#include <cstdint>

namespace trainbench {

inline constexpr const char* kVersion = "0.1.0";

// Raised when an agent and a coordinator of different releases would misunderstand each other.
inline constexpr uint32_t kProtocolVersion = 1;

}  // namespace trainbench
