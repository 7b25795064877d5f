#include "coordinator/client/request/same_nodes.h"

#include <algorithm>

namespace trainbench::cli {
namespace {

// Returns whether the case's own nodes can run what it has been changed to.
bool StaysInPlace(const v1::RunSpec& spec, const v1::Sweep& sweep) {
  return std::ranges::all_of(sweep.nodes(),
                             [&](uint32_t count) { return count <= spec.nodes(); }) &&
         std::ranges::all_of(sweep.devices(), [&](const auto& it) { return it == spec.device(); });
}

}  // namespace

void KeepNodes(const std::map<std::string, std::set<std::string>>& measured,
               const v1::CampaignRequest& earlier, const std::optional<StoredCase>& one_case,
               v1::CampaignRequest& like) {
  if (one_case) like.mutable_slurm_options()->erase(kPartitionsKey);
  if (one_case && !StaysInPlace(one_case->spec, like.sweeps(0))) return ForgetNodes(like);
  std::set<std::string> all;
  for (v1::SlurmJob& job : *like.mutable_jobs()) {
    if (measured.contains(job.id())) job.set_node(Join(measured.at(job.id()), ","));
    if (job.node().empty()) continue;
    for (const std::string& name : Split(job.node(), ',')) all.insert(name);
  }
  auto& options = *like.mutable_slurm_options();
  // A whole campaign also tries again the nodes that it had to leave out.
  if (!AsksForEach(earlier) || all.empty() || (!one_case && options.contains(kNodelistKey))) return;
  options[kNodelistKey].clear_values();
  options[kNodelistKey].add_values(Join(all, ","));
}

void ForgetNodes(v1::CampaignRequest& like) {
  like.mutable_slurm_options()->erase(kNodelistKey);
  for (v1::SlurmJob& job : *like.mutable_jobs()) job.clear_node();
}

}  // namespace trainbench::cli
