// What the stored checks say together: each node's latest state, what is new, and slow decline.
#pragma once

#include "coordinator/client/analysis/verdicts.h"

namespace trainbench::analysis {

struct NodeHistory {
  NodeHealthRow latest;
  Text since;  // It has had its state in every check from this one on.
  std::optional<NodeState> previous;
  // These are sentences about its tests.
  Words news, declines;
};

// Both lists have the oldest first. Returns each node's part of the last check that covered it.
Verdicts LatestVerdicts(const Verdicts& stored);

// Returns one for each node, in the order of LatestVerdicts.
std::vector<NodeHistory> HistoriesOf(const Verdicts& stored);

// Returns the node's name, after that of the site from which it was imported.
std::string NodeLabel(const Text& site, const Text& node);

}  // namespace trainbench::analysis
