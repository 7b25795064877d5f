#include "agent/daemon/network.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "agent/telemetry/kernel_files.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/protocol/interfaces.h"

namespace trainbench::agent {
namespace {

// Returns null unless `address` is a numeric one.
std::shared_ptr<addrinfo> Parse(const std::string& address, const char* port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST};
  addrinfo* parsed = nullptr;
  if (getaddrinfo(address.c_str(), port, &hints, &parsed) != 0) return nullptr;
  return {parsed, freeaddrinfo};
}

// Returns the address and the port of our end of the socket.
std::pair<std::string, uint16_t> OwnEnd(const Descriptor& socket) {
  sockaddr_storage own{};
  socklen_t size = sizeof(own);
  auto* generic = reinterpret_cast<sockaddr*>(&own);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getsockname(socket.Get(), generic, &size);
  getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), ParseNumber<uint16_t>(port.data()).value_or(0)};
}

// Connecting a datagram socket sends nothing; it only picks the route.
std::string SourceAddress(const std::string& destination) {
  const auto target = Parse(destination, "9");
  if (!target) return kLoopback;
  const Descriptor probe(socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool routed = connect(probe.Get(), target->ai_addr, target->ai_addrlen) == 0;
  return routed ? OwnEnd(probe).first : kLoopback;
}

const v1::Network* NetworkAt(const v1::Node& node, const std::string& address) {
  const auto found = std::ranges::find(node.networks(), address, &v1::Network::address);
  return found == node.networks().end() ? nullptr : &*found;
}

}  // namespace

void DescribeNetworks(const telemetry::System& system, v1::Node& node) {
  for (const auto& [name, address, subnet] : OuterInterfaces()) {
    v1::Network& network = *node.add_networks();
    network.set_interface(ValidUtf8(name));
    network.set_address(address);
    network.set_subnet(subnet);
    const auto speed = telemetry::ReadNumber(system.root / "sys/class/net" / name / "speed");
    if (speed && *speed < UINT32_MAX) network.set_megabits_per_s(*speed);
  }
  std::ranges::stable_sort(*node.mutable_networks(), std::greater(), &v1::Network::megabits_per_s);
}

std::string AddressOfInterface(const std::string& name) {
  Words names;
  for (const Interface& interface : Interfaces()) {
    if (interface.name == name) return interface.address;
    if (std::ranges::count(names, interface.name) == 0) names.push_back(interface.name);
  }
  throw UnknownNameError("interface", name, names);
}

std::string InterfaceOfAddress(const std::string& address) {
  for (const Interface& interface : Interfaces()) {
    if (interface.address == address) return interface.name;
  }
  return "";
}

std::string NetworkOfAddress(const v1::Node& node, const std::string& address) {
  const v1::Network* network = NetworkAt(node, address);
  const uint32_t speed = network != nullptr ? network->megabits_per_s() : 0;
  return ValidUtf8(InterfaceOfAddress(address)) +
         (speed > 0 ? Concat(", ", speed / 1000.0, " Gb/s") : "");
}

std::string AddressForPeers(const v1::Node& node, const v1::Assignment& assignment,
                            const std::string& coordinator) {
  std::string source = SourceAddress(coordinator);
  const v1::Network* shared = NetworkAt(node, assignment.shared_address());
  if (IsLoopback(source)) {
    if (assignment.one_host() || node.networks().empty()) return source;
    const v1::Network& fastest = node.networks(0);
    const bool will_do = shared != nullptr && shared->megabits_per_s() == fastest.megabits_per_s();
    return (will_do ? *shared : fastest).address();
  }
  const v1::Network* route = NetworkAt(node, source);
  // On one interface, the shared address keeps all ranks to one of IPv4 and IPv6.
  const bool is_better =
      shared != nullptr && (route == nullptr || shared->interface() == route->interface() ||
                            shared->megabits_per_s() > route->megabits_per_s());
  return is_better ? shared->address() : source;
}

Listener Listen(const std::string& address) {
  const auto place = Parse(address, "0");
  Listener listener{
      Descriptor(place ? socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1)};
  if (!listener.socket || bind(listener.socket.Get(), place->ai_addr, place->ai_addrlen) != 0 ||
      listen(listener.socket.Get(), SOMAXCONN) != 0) {
    throw SystemError("listen on " + address, "choose another network with --interface");
  }
  listener.port = OwnEnd(listener.socket).second;
  return listener;
}

}  // namespace trainbench::agent
