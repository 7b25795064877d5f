#include "common/protocol/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

socklen_t SizeOf(const sockaddr& address) {
  return address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::string TextOf(const sockaddr& address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(&address, SizeOf(address), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::span<uint8_t> BytesOf(sockaddr& address) {
  if (address.sa_family == AF_INET6) {
    return reinterpret_cast<sockaddr_in6&>(address).sin6_addr.s6_addr;
  }
  return {reinterpret_cast<uint8_t*>(&reinterpret_cast<sockaddr_in&>(address).sin_addr), 4};
}

std::string SubnetOf(const ifaddrs& entry) {
  sockaddr_storage copy{};
  std::memcpy(&copy, entry.ifa_addr, SizeOf(*entry.ifa_addr));
  auto& network = reinterpret_cast<sockaddr&>(copy);
  const std::span<uint8_t> bytes = BytesOf(network), mask = BytesOf(*entry.ifa_netmask);
  int bits = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] &= mask[i];
    bits += std::popcount(mask[i]);
  }
  return Concat(TextOf(network), '/', bits);
}

}  // namespace

std::vector<Interface> Interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw SystemError("list the network interfaces");
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          entry->ifa_netmask == nullptr || (entry->ifa_flags & IFF_UP) == 0) {
        continue;
      }
      const std::string address = TextOf(*entry->ifa_addr);
      if (!address.starts_with("fe80:"))
        found.push_back({entry->ifa_name, address, SubnetOf(*entry)});
    }
  }
  freeifaddrs(list);
  return found;
}

std::vector<Interface> OuterInterfaces() {
  std::vector<Interface> outer = Interfaces();
  std::erase_if(outer, [](const Interface& interface) {
    return interface.name == "lo" ||
           std::ranges::any_of(
               Words{"docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni", "kube-"},
               [&](const std::string& start) { return interface.name.starts_with(start); });
  });
  return outer;
}

bool IsLoopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::vector<std::string> AddressesOf(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &list) != 0) return {};
  std::vector<std::string> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(TextOf(*entry->ai_addr));
  }
  freeaddrinfo(list);
  return addresses;
}

std::string JoinHostPort(const std::string& host, const std::string& port) {
  const bool bare = host.find(':') != std::string::npos && !host.starts_with('[');
  return (bare ? "[" + host + "]" : host) + ":" + port;
}

std::string HostOf(const std::string& host_and_port) {
  std::string host = host_and_port.substr(0, host_and_port.rfind(':'));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return host;
}

}  // namespace trainbench
