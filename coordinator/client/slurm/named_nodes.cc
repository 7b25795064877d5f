// The methods of Slurm for the nodes of --nodelist that need no jobs of their own.
#include <algorithm>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/scheduler/teams.h"

namespace trainbench::slurm {
namespace {

// Each team is a selector of its own, so that one without agents fails instead of being skipped.
void SelectAgents(const Words& names, v1::Sweep& sweep) {
  for (const std::string& selector : sweep.on()) {
    if (selector == "each" || selector.starts_with("node=")) continue;
    throw InputError("--nodelist and --on " + selector + " both choose the agents",
                     "leave one of them out");
  }
  const size_t size = sweep.nodes().empty() ? 1 : std::max(1U, std::ranges::max(sweep.nodes()));
  if (names.size() < size) {
    throw InputError(Concat("--nodelist names fewer than the ", size, " nodes of a run"),
                     "name more, or lower --nodes");
  }
  sweep.clear_on();
  for (const Words& team : scheduler::Teams(names, size)) sweep.add_on("node=" + Join(team, "+"));
}

}  // namespace

std::optional<Allocation> Slurm::AllocationHolding(const std::string& nodelist) const {
  std::optional<Allocation> allocation = SurroundingAllocation();
  if (!allocation || nodelist.empty()) return allocation;
  const Words held = ExpandHostList(allocation->node_list);
  const auto is_held = [&](const auto& name) { return std::ranges::count(held, name) > 0; };
  return std::ranges::all_of(ExpandHostList(nodelist), is_held) ? allocation : std::nullopt;
}

Words Slurm::AgentNames(const std::string& nodelist) {
  if (nodelist.find('[') != std::string::npos) {
    throw InputError("only Slurm can read the ranges in --nodelist, and it is not set up here",
                     "list the agents with commas, as in a,b");
  }
  return Mapped(Split(nodelist, ','), [](const auto& word) { return std::string(Trim(word)); });
}

void Slurm::ResolveNodelist(SlurmOptions& options, v1::CampaignRequest& request) const {
  if (options.nodelist.empty()) return;
  if (options.partitions.empty()) {
    const bool has_slurm = IsSetUp();
    const Words names = has_slurm ? ExpandHostList(options.nodelist) : AgentNames(options.nodelist);
    if (!has_slurm || AllocationHolding(options.nodelist) || !place_.connect.empty()) {
      for (v1::Sweep& sweep : *request.mutable_sweeps()) SelectAgents(names, sweep);
      options.nodelist.clear();
    }
  }
  for (v1::Sweep& sweep : *request.mutable_sweeps()) {
    if (std::ranges::count(sweep.on(), "each") == 0) sweep.add_on("each");
  }
}

}  // namespace trainbench::slurm
