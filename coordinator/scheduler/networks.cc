#include "coordinator/scheduler/networks.h"

#include <algorithm>
#include <map>

namespace trainbench::scheduler {
namespace {

const v1::Network* InSubnet(const v1::Node& node, const std::string& subnet) {
  const auto found = std::ranges::find(node.networks(), subnet, &v1::Network::subnet);
  return found == node.networks().end() ? nullptr : &*found;
}

// Returns the speed of the subnet's slowest link, or -1 if it does not join the nodes.
int64_t SpeedOf(const std::string& subnet, const std::vector<const v1::Node*>& nodes) {
  int64_t speed = INT64_MAX;
  std::map<std::string, std::string> hosts;
  for (const v1::Node* node : nodes) {
    const v1::Network* network = InSubnet(*node, subnet);
    // Where two hosts have the same address, each has a private network of that name.
    if (network == nullptr ||
        hosts.emplace(network->address(), node->boot_id()).first->second != node->boot_id()) {
      return -1;
    }
    speed = std::min<int64_t>(speed, network->megabits_per_s());
  }
  return speed;
}

}  // namespace

bool AreOneHost(const std::vector<const v1::Node*>& nodes) {
  return std::ranges::all_of(
      nodes, [&](const v1::Node* node) { return node->boot_id() == nodes.front()->boot_id(); });
}

std::string SharedAddress(const v1::Node& own, const std::vector<const v1::Node*>& nodes) {
  std::string address;
  int64_t fastest = -1;
  // The first node's order breaks ties, so that all nodes choose alike.
  for (const v1::Network& network : nodes.front()->networks()) {
    const int64_t speed = SpeedOf(network.subnet(), nodes);
    if (speed <= fastest) continue;
    fastest = speed;
    address = InSubnet(own, network.subnet())->address();
  }
  return address;
}

}  // namespace trainbench::scheduler
