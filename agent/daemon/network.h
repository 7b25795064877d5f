#pragma once

#include <cstdint>
#include <string>

#include "agent/telemetry/system.h"
#include "common/base/files.h"
#include "trainbench/v1/agent.pb.h"

// The address at which the other ranks of a run reach this node's.
namespace trainbench::agent {

inline constexpr const char* kLoopback = "127.0.0.1";

void DescribeNetworks(const telemetry::System& system, v1::Node& node);

// Throws InputError, listing the interfaces that there are.
std::string AddressOfInterface(const std::string& name);

// The name of the interface that has the address; empty if none does.
std::string InterfaceOfAddress(const std::string& address);
// The same with its speed, if that is known: "ib0, 100 Gb/s".
std::string NetworkOfAddress(const v1::Node& node, const std::string& address);

// Whether IP runs over InfiniBand here, by NCCL's test: an interface named ib* is up.
bool HasInfinibandInterface();

// For a run on several agents: the address from which we reach the coordinator at `coordinator`,
// an address too, unless the agents share a faster network or that one leads to no other host.
std::string AddressForPeers(const v1::Node& node, const v1::Assignment& assignment,
                            const std::string& coordinator);

struct Listener {
  Descriptor socket;
  uint16_t port = 0;
};

// On a free port of that address alone. Throws Error.
Listener Listen(const std::string& address);

}  // namespace trainbench::agent
