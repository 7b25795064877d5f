#include "agent/daemon/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <vector>

#include "common/core/error.h"

namespace trainbench::agent {
namespace {

std::string TextOf(const sockaddr* address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, text.data(),
            text.size());
  return text.data();
}

// Name and address of each that is up.
std::vector<std::pair<std::string, std::string>> Interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw SystemError("list the network interfaces");
  std::vector<std::pair<std::string, std::string>> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
        (entry->ifa_flags & IFF_UP) != 0) {
      found.emplace_back(entry->ifa_name, TextOf(entry->ifa_addr));
    }
  }
  freeifaddrs(list);
  return found;
}

// Connecting a datagram socket sends nothing; it only picks the route.
std::string SourceAddress(const std::string& host) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM};
  addrinfo* target = nullptr;
  if (getaddrinfo(host.c_str(), "9", &hints, &target) != 0) return kLoopback;
  const Descriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr own{};
  socklen_t size = sizeof(own);
  const bool routed = connect(probe.Get(), target->ai_addr, target->ai_addrlen) == 0 &&
                      getsockname(probe.Get(), &own, &size) == 0;
  freeaddrinfo(target);
  return routed ? TextOf(&own) : kLoopback;
}

}  // namespace

std::string AddressOfInterface(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& [interface, address] : Interfaces()) {
    if (interface == name) return address;
    names.push_back(interface);
  }
  throw UnknownNameError("IPv4 interface", name, names);
}

std::string InterfaceOfAddress(const std::string& address) {
  for (const auto& [interface, own] : Interfaces()) {
    if (own == address) return interface;
  }
  return "";
}

bool HasInfinibandInterface() {
  return std::ranges::any_of(Interfaces(),
                             [](const auto& it) { return it.first.starts_with("ib"); });
}

std::string AddressTowards(const std::string& coordinator, bool one_host) {
  std::string source = SourceAddress(coordinator.substr(0, coordinator.rfind(':')));
  if (one_host || !source.starts_with("127.")) return source;
  for (const auto& [interface, address] : Interfaces()) {
    if (!address.starts_with("127.")) return address;
  }
  return source;
}

Listener Listen(const std::string& address) {
  Listener listener{Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0))};
  sockaddr_in place{.sin_family = AF_INET};
  inet_pton(AF_INET, address.c_str(), &place.sin_addr);
  auto* generic = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof(place);
  const int descriptor = listener.socket.Get();
  if (bind(descriptor, generic, size) != 0 || listen(descriptor, SOMAXCONN) != 0 ||
      getsockname(descriptor, generic, &size) != 0) {
    throw SystemError("listen on " + address, "choose another network with --interface");
  }
  listener.port = ntohs(place.sin_port);
  return listener;
}

}  // namespace trainbench::agent
