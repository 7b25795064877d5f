#include "coordinator/client/slurm/nodes.h"

#include <grp.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "coordinator/client/slurm/cluster.h"

namespace trainbench::slurm {
namespace {

bool StartsWithAny(const std::string& text, const Words& starts) {
  return std::ranges::any_of(starts, [&](const std::string& one) { return text.starts_with(one); });
}

// Returns nothing for 0 and for words such as UNLIMITED.
std::optional<uint64_t> Positive(const std::string& text) {
  const auto number = ParseNumber<uint64_t>(text);
  return number == 0U ? std::nullopt : number;
}

// `groups` is as in sinfo's %g.
bool AdmitsUser(const std::string& groups) {
  const auto is_own = [](const std::string& name) {
    const group* entry = getgrnam(name.c_str());
    return entry != nullptr && (entry->gr_gid == getegid() || group_member(entry->gr_gid) != 0);
  };
  return groups.empty() || Lowercase(groups) == "all" ||
         std::ranges::any_of(Split(groups, ','), is_own);
}

// sinfo does not tell what the site keeps back.
void AddDetails(Node& node, const std::string& state, Fields& details) {
  // Before 22.05 there is no CPUEfctv.
  const uint64_t kept = Positive(details["CoreSpecCount"]).value_or(0) * node.cpus_per_core;
  node.cpus = Positive(details["CPUEfctv"]).value_or(kept < node.cpus ? node.cpus - kept : 1);
  node.memory_mib -= std::min(node.memory_mib, Positive(details["MemSpecLimit"]).value_or(0));
  const bool down = state.ends_with('*') ||
                    StartsWithAny(state, {"down", "drain", "drng", "fail", "futr", "inval", "unk",
                                          "block", "npc", "perfctrs", "ext"});
  node.reserved = !down && (state.ends_with('$') || StartsWithAny(state, {"maint", "resv"}));
  node.usable = !down && !node.reserved;
}

void AddMemoryLimits(Node& node, Fields& partition, Fields& cluster) {
  const bool has_own = Positive(partition["MaxMemPerNode"]) || Positive(partition["MaxMemPerCPU"]);
  Fields& limits = has_own ? partition : cluster;
  node.most_memory_mib = Positive(limits["MaxMemPerNode"]);
  node.most_memory_per_cpu_mib = Positive(limits["MaxMemPerCPU"]);
}

using NameSet = std::set<std::string>;

NameSet NamesIn(const std::string& list) {
  const Words names = list.empty() || list == "(null)" ? Words() : ExpandHostList(list);
  return {names.begin(), names.end()};
}

// Applies the --nodelist, --exclude and --reservation of a partition's settings.
class NodeFilter {
 public:
  NodeFilter(const JobSettings& settings, std::map<std::string, Fields>& reservations)
      : listed_(NamesIn(settings.SbatchValue("--nodelist", "-w").value_or(""))),
        excluded_(NamesIn(settings.SbatchValue("--exclude", "-x").value_or(""))) {
    for (const std::string& name : Split(settings.SbatchValue("--reservation").value_or(""), ',')) {
      if (reservations.contains(name)) reserved_.merge(NamesIn(reservations[name]["Nodes"]));
    }
  }

  void ApplyTo(Node& node) const {
    node.wanted = (listed_.empty() || listed_.contains(node.name)) &&
                  (reserved_.empty() || reserved_.contains(node.name)) &&
                  !excluded_.contains(node.name);
    if (node.reserved && reserved_.contains(node.name)) node.usable = true;
  }

 private:
  NameSet listed_;
  NameSet excluded_;
  NameSet reserved_;
};

}  // namespace

Nodes ReadNodes(const std::string& host_list) {
  Words sinfo = {"sinfo", "--all", "--Node", "--noheader",
                 "--format=%N|%P|%c|%m|%G|%t|%B|%l|%a|%g|%X|%Y|%Z|%f"};
  if (!host_list.empty()) sinfo.push_back("--nodes=" + host_list);
  const std::string listed = Output(sinfo, {"SINFO_LOCAL=1"});
  auto details = Show(host_list.empty() ? Words{"node"} : Words{"node", host_list});
  auto partitions = Show({"partition"});
  Fields cluster = Configuration();
  std::map<std::string, bool> offered;
  Nodes nodes;
  for (Words& field : SplitListing(listed, 14, 8)) {
    const bool is_default = field[1].ends_with('*');
    if (is_default) field[1].pop_back();
    Fields& partition = partitions[field[1]];
    if (!offered.contains(field[1])) {
      offered[field[1]] =
          partition["Hidden"] != "YES" && partition["RootOnly"] != "YES" && AdmitsUser(field[9]);
    }
    Node node{.name = field[0],
              .partition = field[1],
              .cpus = static_cast<uint32_t>(Positive(field[2]).value_or(1)),
              .memory_mib = Positive(field[3]).value_or(0),
              .gpus = ParseGpus(field[4]),
              .most_cpus = ParseNumber<uint32_t>(field[6]),
              .most_minutes = ParseMinutes(field[7]),
              .threads_per_core = static_cast<uint32_t>(Positive(field[12]).value_or(1)),
              .in_default_partition = is_default,
              .partition_is_up = !StartsWithAny(field[8], {"down", "drain", "inact"}),
              .partition_is_offered = offered[field[1]]};
    const uint64_t cores = Positive(field[10]).value_or(0) * Positive(field[11]).value_or(0);
    node.cpus_per_core = node.cpus == cores ? 1 : node.threads_per_core;
    for (const std::string& feature : Split(field[13], ',')) {
      if (!feature.empty() && feature != "(null)") node.features.insert(feature);
    }
    AddDetails(node, field[5], details[node.name]);
    AddMemoryLimits(node, partition, cluster);
    nodes.push_back(std::move(node));
  }
  return nodes;
}

Nodes ReadNodesFor(const SiteFile& site) {
  Nodes nodes = ReadNodes();
  // A node's state shows a reservation only after a while, and not at all while the node is busy.
  auto reservations = Show({"reservation"});
  NameSet taken;
  for (auto& [name, fields] : reservations) {
    const bool whole_nodes = !fields.contains("CoreIDs");
    if (fields["State"] == "ACTIVE" && whole_nodes) taken.merge(NamesIn(fields["Nodes"]));
  }
  std::map<Words, NodeFilter> filters;
  for (Node& node : nodes) {
    if (taken.contains(node.name) && std::exchange(node.usable, false)) node.reserved = true;
    const JobSettings settings = site.SettingsOf(node.partition);
    filters.try_emplace(settings.sbatch, settings, reservations).first->second.ApplyTo(node);
  }
  return nodes;
}

Words ExpandHostList(const std::string& list) {
  const Captured call = Call({"scontrol", "show", "hostnames", "--", list});
  if (!call.exit.Good() || Trim(call.out).empty()) {
    throw InputError("'" + list + "' is no list of nodes", "write it as in gpu[01-04],fat1");
  }
  return Split(Trim(call.out), '\n');
}

}  // namespace trainbench::slurm
