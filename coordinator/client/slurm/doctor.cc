// What `doctor` says of the site files, and of Slurm. It tries the jobs of `run` on each partition
// without submitting them.
#include <set>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/plans.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/store/database.h"

namespace trainbench::slurm {
namespace {

Finding TryPartition(const std::string& partition, const Nodes& cluster, const SiteFile& site,
                     const fs::path& home) {
  // A small workload without options needs all cores, or one GPU where there are any.
  const Needs needs{.gpus = 1};
  Plan plan;
  try {
    plan = PlanPartitionJobs({partition}, cluster, needs, site);
  } catch (const InputError& error) {
    return {"warning", Concat("partition ", partition, " would get no job: ", error.what())};
  }
  Words taken, refused;
  for (const JobShape& job : plan.jobs) {
    const std::string asked = (job.Label() == partition ? "" : job.Label() + ", ") + job.Describe();
    if (const auto refusal = RefusalOf(job, home)) {
      refused.push_back(Concat(asked, ": ", Join(Split(*refusal, '\n'), " ")));
    } else {
      taken.push_back(asked);
    }
  }
  if (refused.empty()) {
    return {"ok", Concat("partition ", partition, " would take a job: ", Join(taken, "; "))};
  }
  return {"warning", Concat("partition ", partition, " would refuse a job: ", Join(refused, "; ")),
          "set its account, qos, constraint, cpus or mem in " + SitePath(home).string()};
}

std::string FilesNaming(const std::string& partition, const fs::path& home) {
  const auto names_it = [&](const fs::path& file) {
    return ReadOneSiteFile(file).partitions.contains(partition);
  };
  return Join(Mapped(Filtered(SitePaths(home), names_it), [](auto& it) { return it.string(); }),
              " and ");
}

}  // namespace

std::vector<Finding> Slurm::ExamineSite() const {
  try {
    ReadSiteFile(Home());
  } catch (const InputError&) {
    return {};  // Examine reports it.
  }
  const Words files = Mapped(SitePaths(Home()), [](const fs::path& it) { return it.string(); });
  if (files.empty()) return {{"ok", "there is no site file"}};
  std::vector<Finding> findings = {{"ok", "settings: " + Join(files, ", overridden by ")}};
  try {
    if (const auto results = SiteResults()) {
      const size_t count = cli::Client(*results).Query(store::Requests({})).rows.size();
      findings.push_back({"ok", "results: " + Counted(count, "campaign") + " in " + results->home});
    }
  } catch (const Error& error) {
    findings.push_back({"problem", error.what(), "correct `results` in the site file"});
  }
  return findings;
}

std::vector<Finding> Slurm::Examine() const {
  const fs::path home = Home();
  SiteFile site = ReadSiteFileForJobs(home);
  if (!IsSetUp()) {
    return {{"skipped", IsInstalled() ? "no slurm.conf was found" : "sbatch is not on PATH",
             "on a cluster, load its slurm module or set SLURM_CONF"}};
  }
  Nodes cluster;
  try {
    cluster = ReadNodesFor(site);
    if (const auto option = ClusterOption()) site.overrides.sbatch.push_back(*option);
  } catch (const Error& error) {
    return {{"problem", error.what(),
             "check SLURM_CONF and SLURM_CLUSTERS, and ask whether the cluster is down"}};
  }
  std::set<std::string> partitions, in_lower_case;
  for (const Node& node : cluster) {
    in_lower_case.insert(Lowercase(node.partition));
    if ((node.partition_is_offered && node.partition_is_up) ||
        site.partitions.contains(Lowercase(node.partition))) {
      partitions.insert(node.partition);
    }
  }
  std::vector<Finding> findings = {{"ok", "partitions: " + Join(partitions, ", ")}};
  for (const auto& [name, section] : site.partitions) {
    if (in_lower_case.contains(name)) continue;
    findings.push_back({"problem", "Slurm has no partition " + name,
                        "correct or remove it in " + FilesNaming(name, home)});
  }
  bool any_takes = false;
  for (const std::string& partition : partitions) {
    findings.push_back(TryPartition(partition, cluster, site, home));
    any_takes |= std::string_view(findings.back().status) == "ok";
  }
  if (!any_takes) {
    findings.push_back({"problem", "no partition would take the jobs of `run --slurm`",
                        "fix one of the errors above"});
  }
  for (const fs::path& folder : {home, SiblingProgram("").parent_path()}) {
    if (!fs::exists(folder) || store::IsOnNetwork(folder)) continue;
    findings.push_back({"warning", folder.string() + " is on a local filesystem",
                        "unless the compute nodes mount it, move it to one that they share"});
  }
  return findings;
}

}  // namespace trainbench::slurm
