#include "coordinator/client/slurm/plans.h"

#include <algorithm>
#include <set>
#include <span>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/base/text.h"
#include "coordinator/client/slurm/kinds.h"

namespace trainbench::slurm {
namespace {

constexpr const char* kUnusable = "down, drained or reserved";

Words NamesOf(const Nodes& nodes) { return Mapped(nodes, &Node::name); }

Words GpuTypes(const Nodes& nodes) {
  std::set<std::string> types;
  for (const Node& node : nodes) {
    for (const auto& [type, count] : node.gpus) types.insert(type);
  }
  return {types.begin(), types.end()};
}

bool IsAdmitted(const Node& node, const JobSettings& settings) {
  return node.wanted && Satisfies(node.features, settings.constraint);
}

// The nodes that "PARTITION" or "PARTITION:GPU_TYPE" names.
struct Selection {
  Selection(const std::string& word, const Nodes& cluster) {
    const size_t colon = word.find(':');
    partition = word.substr(0, colon);
    nodes = Filtered(cluster, [&](const Node& node) { return node.partition == partition; });
    if (nodes.empty()) {
      std::set<std::string> known;
      for (const Node& node : cluster) {
        if (node.partition_is_offered && node.partition_is_up) known.insert(node.partition);
      }
      throw UnknownNameError("partition", partition, {known.begin(), known.end()});
    }
    if (colon == std::string::npos) return;
    const Words types = GpuTypes(nodes);
    if (types.empty()) {
      throw InputError("partition " + partition + " has no GPUs", "name it without a GPU type");
    }
    const auto found = std::ranges::find(types, Lowercase(word.substr(colon + 1)), Lowercase);
    if (found == types.end()) throw UnknownNameError("GPU type", word.substr(colon + 1), types);
    gpu_type = *found;
  }

  bool Has(const Node& node) const { return gpu_type.empty() || node.gpus.contains(gpu_type); }

  std::string partition;
  std::string gpu_type;
  Nodes nodes;  // All of the partition.
};

// Plans the jobs of one partition for one type of GPU, or for none.
class KindPlanner {
 public:
  KindPlanner(JobShape job, const Nodes& partition, const Needs& needs, Plan& plan)
      : job_(std::move(job)),
        partition_(partition),
        needs_(needs),
        plan_(plan),
        criteria_{.gpus = needs.gpus > 0 || !job_.gpu_type.empty()} {}

  // Too few nodes are an error if `required`, and are otherwise left out.
  void Add(Nodes nodes, bool required) {
    const uint32_t most_nodes = *needs_.node_counts.rbegin();
    const uint32_t gpus = job_.gpu_type.empty() ? 0 : needs_.gpus == kAll ? 1 : needs_.gpus;
    const size_t all = nodes.size();
    Keep(nodes, &Node::usable, kUnusable);
    if (nodes.empty()) return;
    const bool all_usable = nodes.size() == all;
    const auto has_gpus = [&](const Node& node) {
      return GpuCount(node.gpus, job_.gpu_type) >= gpus;
    };
    Keep(nodes, has_gpus, Concat("fewer than ", gpus, " GPUs"));
    if (required && nodes.size() < most_nodes) {
      throw InputError(
          Concat(job_.Label(), " has ", nodes.size(), all_usable ? "" : " usable",
                 nodes.size() == 1 ? " node" : " nodes",
                 gpus > 1 ? Concat(" with ", gpus, " GPUs") : "", ", and a job needs ", most_nodes),
          "ask for fewer nodes or GPUs, or name other partitions or GPU types");
    }
    const auto is_large = [&](const Node& node) {
      return HasEnoughCpus(node, job_.settings, needs_);
    };
    if (std::ranges::count_if(nodes, is_large) >= most_nodes) Keep(nodes, is_large, "too few CPUs");
    for (const Nodes& kind : KindsOf(nodes, required ? most_nodes : 1)) AddKind(kind);
  }

 private:
  void LeaveOut(const Nodes& nodes, const std::string& why) {
    plan_.left_out.push_back(Concat(HostList(NamesOf(nodes)), " of ", job_.partition, ": ", why));
  }

  // Drops the other nodes, and reports only the kinds of which no node is kept.
  void Keep(Nodes& nodes, const auto& keep, const std::string& why_not) {
    Nodes lost;
    for (const Nodes& kind : criteria_.Group(nodes)) {
      if (std::ranges::none_of(kind, keep)) lost.insert(lost.end(), kind.begin(), kind.end());
    }
    if (!lost.empty()) LeaveOut(lost, why_not);
    nodes = Filtered(nodes, keep);
  }

  std::vector<Nodes> KindsOf(const Nodes& nodes, uint32_t size) {
    const bool user_mixes = job_.settings.SbatchValue("--nodelist", "-w") ||
                            job_.settings.constraint.find('*') != std::string::npos;
    if (user_mixes) return {nodes};
    return criteria_.GroupForJobs(nodes, size);
  }

  void AddKind(const Nodes& kind) {
    const auto too_many = needs_.node_counts.upper_bound(kind.size());
    if (too_many == needs_.node_counts.begin()) {
      return LeaveOut(kind, Concat("fewer than ", *too_many, " nodes of this kind"));
    }
    JobShape job = job_;
    job.nodes = *std::prev(too_many);
    if (!job.gpu_type.empty()) {
      const auto count = [&](const Node& node) { return GpuCount(node.gpus, job.gpu_type); };
      job.gpus = needs_.gpus == kAll ? count(std::ranges::min(kind, {}, count))
                                     : std::max(1U, needs_.gpus);
    }
    KeepOn(kind, job);
    ReturnToFormerNodes(kind, job);
    plan_.jobs.push_back(Sized(job, kind, needs_));
  }

  void ReturnToFormerNodes(const Nodes& kind, JobShape& job) const {
    const auto former = needs_.former_nodes.find(job.partition);
    if (former == needs_.former_nodes.end()) return;
    const Words names =
        Filtered(NamesOf(kind), [&](const auto& name) { return former->second.contains(name); });
    if (names.size() >= job.nodes) job.node = Join(std::span(names).first(job.nodes), ",");
  }

  void KeepOn(const Nodes& kind, JobShape& job) const {
    std::set<std::string> keys;
    for (const Node& node : kind) keys.insert(criteria_.KeyOf(node));
    // These include nodes that the user has ruled out, since `recommend` passes on only the pin.
    const Nodes others = Filtered(partition_, [&](const Node& node) {
      return !keys.contains(criteria_.KeyOf(node)) &&
             GpuCount(node.gpus, job.gpu_type) >= job.gpus &&
             Satisfies(node.features, job.settings.constraint);
    });
    // Nothing can be added to a constraint with brackets or counts.
    std::string& constraint = job.settings.constraint;
    Pin pin = PinOf(kind, others, constraint.find_first_of("([*") == std::string::npos);
    if (!constraint.empty() && !pin.features.empty()) {
      const bool has_choice = constraint.find('|') != std::string::npos;
      pin.features.insert(pin.features.begin(), has_choice ? "(" + constraint + ")" : constraint);
    }
    if (!pin.features.empty()) constraint = Join(pin.features, "&");
    if (pin.excluded.empty()) return;
    // sbatch heeds only one --exclude, so this one includes the user's.
    if (job.settings.TakeSbatchValue("--exclude", "-x")) {
      std::ranges::copy(NamesOf(Filtered(partition_, std::not_fn(&Node::wanted))),
                        std::back_inserter(pin.excluded));
    }
    job.exclude = HostList(pin.excluded);
  }

  const JobShape job_;
  const Nodes& partition_;
  const Needs& needs_;
  Plan& plan_;
  KindCriteria criteria_;
};

Plan Checked(Plan plan) {
  if (!plan.jobs.empty()) return plan;
  throw InputError("no node can be had (" + Join(plan.left_out, "; ") + ")",
                   "see `sinfo -R`, or name a reservation with --sbatch=--reservation=NAME");
}

}  // namespace

Plan PlanPartitionJobs(const Words& partitions, const Nodes& cluster, const Needs& needs,
                       const SiteFile& site) {
  Plan plan;
  std::set<std::pair<std::string, std::string>> done;
  for (const std::string& word : partitions) {
    const Selection selection(word, cluster);
    if (!selection.nodes.front().partition_is_up) {
      plan.left_out.push_back("partition " + selection.partition + ": it is not up");
      continue;
    }
    const JobSettings settings = site.SettingsOf(selection.partition);
    const auto is_selected = [&](const Node& node) { return selection.Has(node); };
    Nodes admitted =
        Filtered(selection.nodes, [&](const Node& node) { return IsAdmitted(node, settings); });
    // Slurm says best what is wrong with settings that admit nothing.
    if (std::ranges::none_of(admitted, is_selected)) admitted = selection.nodes;
    Words types = {selection.gpu_type};
    if (types[0].empty() && needs.gpus > 0) {
      types = GpuTypes(admitted);
      if (types.empty() && needs.only_gpus) {
        throw InputError("partition " + word + " has no GPUs",
                         "leave it out, or do not ask for them");
      }
      if (!needs.only_gpus) types.emplace_back();
    }
    for (const std::string& type : types) {
      const Nodes nodes = Filtered(admitted, [&](const Node& node) {
        return type.empty() ? needs.gpus == 0 || node.gpus.empty() : node.gpus.contains(type);
      });
      if (nodes.empty() || !done.emplace(selection.partition, type).second) continue;
      const JobShape job{.partition = selection.partition, .gpu_type = type, .settings = settings};
      KindPlanner(job, selection.nodes, needs, plan)
          .Add(nodes, /*required=*/!type.empty() || types.size() == 1);
    }
  }
  return Checked(std::move(plan));
}

Nodes SelectNodes(const Words& partitions, const Words& names, const Nodes& cluster,
                  const SiteFile& site) {
  Nodes nodes = partitions.empty() ? cluster : Nodes();
  for (const std::string& word : partitions) {
    const Selection selection(word, cluster);
    for (Node node : selection.nodes) {
      node.partition_is_offered = true;  // The user knows of it.
      if (selection.Has(node)) nodes.push_back(std::move(node));
    }
  }
  for (const std::string& name : names) {
    if (std::ranges::count(nodes, name, &Node::name) > 0) continue;
    throw InputError(
        "there is no node " + name + (partitions.empty() ? "" : " in ") + Join(partitions, ","),
        "see `sinfo --Node`");
  }
  if (!names.empty()) {
    const std::set<std::string> named(names.begin(), names.end());
    return Filtered(nodes, [&](const Node& node) { return named.contains(node.name); });
  }
  const Nodes admitted = Filtered(
      nodes, [&](const Node& node) { return IsAdmitted(node, site.SettingsOf(node.partition)); });
  return admitted.empty() ? nodes : admitted;
}

Plan PlanNodeJobs(const Nodes& nodes, const Needs& needs, const SiteFile& site,
                  const std::function<bool(const JobShape&)>& accepts) {
  const auto job_for = [&](const Node& node) {
    return WholeNode(node, site.SettingsOf(node.partition), needs);
  };
  std::map<std::string, bool> accepted;
  const auto is_accepted = [&](const Node& node) {
    const auto [entry, is_new] = accepted.try_emplace(node.partition);
    if (is_new) entry->second = accepts(job_for(node));
    return entry->second;
  };
  std::map<std::string, Nodes> by_name;
  for (const Node& node : nodes) by_name[node.name].push_back(node);
  Plan plan;
  std::map<std::string, Words> left_out;
  for (const auto& [name, all] : by_name) {
    Nodes entries =
        Filtered(all, [](const Node& entry) { return entry.usable && entry.partition_is_up; });
    std::ranges::stable_sort(entries, std::greater(), [](const Node& entry) {
      return std::pair(entry.partition_is_offered, entry.in_default_partition);
    });
    const bool offered = !entries.empty() && entries.front().partition_is_offered;
    const auto entry = offered && entries.size() == 1 ? entries.begin()
                                                      : std::ranges::find_if(entries, is_accepted);
    // If an offered partition refuses the job, the user should see why.
    if (entry != entries.end() || offered) {
      plan.jobs.push_back(job_for(entry != entries.end() ? *entry : entries.front()));
    } else {
      const bool usable = std::ranges::any_of(all, &Node::usable);
      left_out[usable ? "in no partition that is up and open to you" : kUnusable].push_back(name);
    }
  }
  for (const auto& [why, names] : left_out) plan.left_out.push_back(HostList(names) + ": " + why);
  return Checked(std::move(plan));
}

}  // namespace trainbench::slurm
