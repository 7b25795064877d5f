#include "coordinator/scheduler/networks.h"

#include <gtest/gtest.h>

#include "agent/daemon/network.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

// Each network is its subnet's number, the host's number in it, and its speed.
v1::Node NodeOn(const char* boot_id, const std::vector<std::array<int, 3>>& networks) {
  v1::Node node;
  node.set_boot_id(boot_id);
  for (const auto& [subnet, host, speed] : networks) {
    v1::Network& network = *node.add_networks();
    network.set_address(Concat("10.", subnet, ".0.", host));
    network.set_subnet(Concat("10.", subnet, ".0.0/16"));
    network.set_megabits_per_s(speed);
  }
  return node;
}

TEST(Networks, TheFastestThatJoinsAllNodesIsChosen) {
  // Only the first node is in 4, and in 3 both have a private network of one address.
  const v1::Node a = NodeOn("a", {{4, 1, 400'000}, {3, 9, 200'000}, {2, 1, 100'000}, {1, 1, 1000}});
  const v1::Node b = NodeOn("b", {{3, 9, 200'000}, {1, 2, 1000}, {2, 2, 100'000}});
  EXPECT_EQ(scheduler::SharedAddress(a, {&a, &b}), "10.2.0.1");
  EXPECT_EQ(scheduler::SharedAddress(b, {&a, &b}), "10.2.0.2");
  const v1::Node routed = NodeOn("c", {{7, 1, 1000}});
  EXPECT_EQ(scheduler::SharedAddress(a, {&a, &routed}), "");
}

TEST(Networks, TheCoordinatorsOwnNodeLeavesLoopbackOnlyForOtherHosts) {
  const v1::Node node = NodeOn("a", {{1, 1, 0}, {2, 1, 0}});
  v1::Assignment assignment;
  EXPECT_EQ(agent::AddressForPeers(node, assignment, "127.0.0.1"), "10.1.0.1");
  assignment.set_shared_address("10.2.0.1");
  EXPECT_EQ(agent::AddressForPeers(node, assignment, "127.0.0.1"), "10.2.0.1");
  assignment.set_one_host(true);
  EXPECT_EQ(agent::AddressForPeers(node, assignment, "127.0.0.1"), "127.0.0.1");
}

}  // namespace
}  // namespace trainbench
