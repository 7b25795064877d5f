#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/client/slurm/nodes.h"

// The kinds of node in a partition, and how a job asks for one of them. These functions are pure.
namespace trainbench::slurm {

// Reads --constraint from left to right, as Slurm does. A count, as in "a*2", admits every node,
// since the job's other nodes may be the ones that have the feature.
bool Satisfies(const std::set<std::string>& features, std::string_view constraint);

// What tells kinds apart, besides their CPUs.
struct KindCriteria {
  bool features = true;
  bool gpus = true;

  // Returns a key that is equal for the nodes of one kind.
  std::string KeyOf(const Node& node) const;
  // Returns the kinds in the order of their first nodes.
  std::vector<Nodes> Group(const Nodes& nodes) const;
  // Does the same for jobs of `size` nodes. If no kind is so large, it stops going by features,
  // since the hardware may still be the same. If that does not help, all nodes form one group.
  std::vector<Nodes> GroupForJobs(const Nodes& nodes, size_t size);
};

// What keeps a job on one kind.
struct Pin {
  std::vector<std::string> features;
  // These nodes of other kinds have all of the features too.
  std::vector<std::string> excluded;
};

// Uses few of the features that all of `kind` have, and none unless `by_features`.
Pin PinOf(const Nodes& kind, Nodes others, bool by_features);

}  // namespace trainbench::slurm
