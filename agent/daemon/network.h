#pragma once

#include <cstdint>
#include <string>

#include "agent/telemetry/system.h"
#include "common/base/files.h"
#include "trainbench/v1/agent.pb.h"

// These functions choose the address at which the other ranks of a run reach this node.
namespace trainbench::agent {

inline constexpr const char* kLoopback = "127.0.0.1";

void DescribeNetworks(const telemetry::System& system, v1::Node& node);

// Throws InputError, listing the interfaces that there are.
std::string AddressOfInterface(const std::string& name);

// Returns the name of the interface that has the address, or an empty string.
std::string InterfaceOfAddress(const std::string& address);
// Returns that name with the speed, if it is known, as in "ib0, 100 Gb/s".
std::string NetworkOfAddress(const v1::Node& node, const std::string& address);

// Returns this node's address for a run on several agents. It is the one from which the address
// `coordinator` is reached, unless the agents share a faster network or it leads to no other host.
std::string AddressForPeers(const v1::Node& node, const v1::Assignment& assignment,
                            const std::string& coordinator);

struct Listener {
  Descriptor socket;
  uint16_t port = 0;
};

// Listens on a free port of that address alone. Throws Error.
Listener Listen(const std::string& address);

}  // namespace trainbench::agent
