#pragma once

#include <cstdint>
#include <string>

#include "common/core/files.h"

// The IPv4 address at which the other ranks of a run reach this node's.
namespace trainbench::agent {

inline constexpr const char* kLoopback = "127.0.0.1";

// Throws InputError, listing the interfaces that there are.
std::string AddressOfInterface(const std::string& name);

// The name of the interface that has the address; empty if none does.
std::string InterfaceOfAddress(const std::string& address);

// Whether IP runs over InfiniBand here, by NCCL's test: an interface named ib* is up.
bool HasInfinibandInterface();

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
