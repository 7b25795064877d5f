#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/client/slurm/nodes.h"

// The kinds of node in a partition, and how a job asks for one of them. Pure functions.
namespace trainbench::slurm {

// As Slurm reads --constraint: from left to right. A count, as in "a*2", admits every node, since
// the job's other nodes may be the ones that have the feature.
bool Satisfies(const std::set<std::string>& features, std::string_view constraint);

// What tells kinds apart, besides their CPUs.
struct Likeness {
  bool features = true;
  bool gpus = true;

  // Equal for the nodes of one kind.
  std::string KeyOf(const Node& node) const;
  // In the order of their first nodes.
  std::vector<Nodes> Group(const Nodes& nodes) const;
};

// Keeps a job on one kind.
struct Pin {
  std::vector<std::string> features;
  // The other nodes that have all of these features too.
  std::vector<std::string> excluded;
};

// With few of the features that all of `kind` have, or with none unless `by_features`.
Pin PinOf(const Nodes& kind, Nodes others, bool by_features);

}  // namespace trainbench::slurm
