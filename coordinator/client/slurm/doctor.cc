#include "coordinator/client/slurm/doctor.h"

#include <set>

#include "common/base/error.h"
#include "coordinator/client/slurm/allocation.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/jobs.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/plans.h"
#include "coordinator/store/database.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

SlurmFinding TryPartition(const std::string& partition, const slurm::Nodes& cluster,
                          const slurm::SiteFile& site, const slurm::JobSettings& chosen,
                          const fs::path& home) {
  // As for a small workload without options: all cores, or one GPU where there are any.
  const slurm::Needs needs{.gpus = 1};
  slurm::Plan plan;
  try {
    plan = slurm::PlanPartitionJobs({partition}, cluster, needs, site, chosen);
  } catch (const InputError& error) {
    return {"warning", Concat("partition ", partition, " would get no job: ", error.what())};
  }
  Words taken, refused;
  for (const slurm::JobShape& job : plan.jobs) {
    const std::string asked = (job.Label() == partition ? "" : job.Label() + ", ") + job.Describe();
    try {
      slurm::TryArguments(slurm::SbatchArguments(job, slurm::JobFolder(home)));
      taken.push_back(asked);
    } catch (const InputError& error) {
      refused.push_back(Concat(asked, ": ", Join(Split(error.what(), '\n'), " ")));
    }
  }
  if (refused.empty()) {
    return {"ok", Concat("partition ", partition, " would take a job: ", Join(taken, "; "))};
  }
  return {"warning", Concat("partition ", partition, " would refuse a job: ", Join(refused, "; ")),
          "set its account, qos, constraint, cpus or mem in " + slurm::SitePath(home).string()};
}

}  // namespace

std::vector<SlurmFinding> ExamineSlurm(const Place& place) {
  const fs::path home = HomeDirectory(place.home);
  const slurm::SiteFile site = SiteOf(place);
  if (!slurm::IsSetUp()) {
    return {{"skipped", slurm::IsInstalled() ? "no slurm.conf was found" : "sbatch is not on PATH",
             "on a cluster, load its slurm module or set SLURM_CONF"}};
  }
  slurm::Nodes cluster;
  slurm::JobSettings chosen;
  try {
    cluster = slurm::ReadNodesFor(site, chosen);
    if (const auto option = slurm::ClusterOption()) chosen.sbatch.push_back(*option);
  } catch (const Error& error) {
    return {{"problem", error.what(),
             "check SLURM_CONF and SLURM_CLUSTERS, and ask whether the cluster is down"}};
  }
  std::set<std::string> partitions, in_lower_case;
  for (const slurm::Node& node : cluster) {
    in_lower_case.insert(Lowercase(node.partition));
    if ((node.partition_is_offered && node.partition_is_up) ||
        site.partitions.contains(Lowercase(node.partition))) {
      partitions.insert(node.partition);
    }
  }
  std::vector<SlurmFinding> findings = {{"ok", "partitions: " + Join(partitions, ", ")}};
  for (const auto& [name, section] : site.partitions) {
    if (in_lower_case.contains(name)) continue;
    findings.push_back({"problem", "Slurm has no partition " + name,
                        "correct or remove it in " + slurm::SitePath(home).string()});
  }
  bool any_takes = false;
  for (const std::string& partition : partitions) {
    findings.push_back(TryPartition(partition, cluster, site, chosen, home));
    any_takes |= std::string_view(findings.back().status) == "ok";
  }
  if (!any_takes) {
    findings.push_back({"problem", "no partition would take the jobs of `run --slurm`",
                        "mend one of the refusals above"});
  }
  for (const fs::path& folder : {home, SiblingProgram("").parent_path()}) {
    if (!fs::exists(folder) || store::IsOnNetwork(folder)) continue;
    findings.push_back({"warning", folder.string() + " is on a local filesystem",
                        "unless the compute nodes mount it, move it to one that they share"});
  }
  return findings;
}

std::map<std::string, std::string> FactsOfOwnJob() {
  if (!Environment("SLURMD_NODENAME")) return {};
  try {
    return slurm::SurroundingAllocation().value_or(slurm::Allocation()).facts;
  } catch (const Error&) {
    return {};  // The check of Slurm reports it.
  }
}

}  // namespace trainbench::cli
