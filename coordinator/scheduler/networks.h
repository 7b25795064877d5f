#pragma once

#include <string>
#include <vector>

#include "trainbench/v1/node.pb.h"

// How the nodes of one run can reach each other.
namespace trainbench::scheduler {

bool AreOneHost(const std::vector<const v1::Node*>& nodes);

// Returns the address of `own`, which is one of `nodes`, in the fastest subnet that they all share.
// It is empty if they share none.
std::string SharedAddress(const v1::Node& own, const std::vector<const v1::Node*>& nodes);

}  // namespace trainbench::scheduler
