#pragma once

#include <cstdint>
#include <string>

#include "common/core/files.h"

// The IPv4 address at which the other ranks of a run reach this node's.
namespace trainbench::agent {

inline constexpr const char* kLoopback = "127.0.0.1";

// Throws InputError, listing the interfaces that there are.
std::string AddressOfInterface(const std::string& name);

// The address from which we reach the coordinator at HOST:PORT. If that is loopback, and the run
// has agents on other hosts, the first address of a real interface.
std::string AddressTowards(const std::string& coordinator, bool one_host);

struct Listener {
  Descriptor socket;
  uint16_t port = 0;
};

// On a free port of that address alone. Throws Error.
Listener Listen(const std::string& address);

}  // namespace trainbench::agent
