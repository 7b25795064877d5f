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

// An entry for each address of those that are up, IPv4 first. Link-local IPv6 is left out.
std::vector<Interface> Interfaces();
// Those that may lead to other hosts: neither loopback nor a bridge for containers.
std::vector<Interface> OuterInterfaces();

bool IsLoopback(const std::string& address);

// By the system's own resolver, which also knows LDAP, NIS, mDNS and Slurm's names.
std::vector<std::string> AddressesOf(const std::string& host);

// "HOST:PORT", with an IPv6 address in brackets.
std::string JoinHostPort(const std::string& host, const std::string& port);
std::string HostOf(const std::string& host_and_port);

}  // namespace trainbench
