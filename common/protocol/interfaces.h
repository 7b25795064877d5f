#pragma once

#include <string>
#include <vector>

// This host's network addresses, IPv4 and IPv6, as text.
namespace trainbench {

struct Interface {
  std::string name;
  std::string address;
  std::string subnet;  // "10.1.0.0/16".
};

// Lists the addresses of interfaces that are up, IPv4 first. Link-local IPv6 is left out.
std::vector<Interface> Interfaces();
// Lists those that may lead to other hosts, so neither loopback nor a bridge for containers.
std::vector<Interface> OuterInterfaces();

bool IsLoopback(const std::string& address);

// Uses the system's own resolver, which also knows LDAP, NIS, mDNS and Slurm's names.
std::vector<std::string> AddressesOf(const std::string& host);

// Returns "HOST:PORT", with an IPv6 address in brackets.
std::string JoinHostPort(const std::string& host, const std::string& port);
std::string HostOf(const std::string& host_and_port);

}  // namespace trainbench
