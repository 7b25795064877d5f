#include "coordinator/client/analysis/known_agents.h"

#include <set>

#include "common/protocol/json.h"
#include "coordinator/scheduler/targets.h"

namespace trainbench::analysis {
namespace {

using scheduler::AgentList;

template <typename Message>
Message Parsed(const Text& json) {
  Message message;
  return JsonToMessage(*json, message) ? message : Message();
}

// It has all that decides whether an agent can run the variant.
scheduler::Setting SettingFor(const Variant& variant, bool one_rank) {
  const run::Configuration configuration = variant.Configuration();
  scheduler::Setting setting{Parsed<v1::RunSpec>(variant.Origin().needs)};
  v1::RunSpec& spec = setting.spec;
  if (!spec.has_script()) spec.set_engine(Name(configuration.engine));
  if (configuration.device) spec.set_device(Name(*configuration.device));
  spec.set_nodes(one_rank ? 1 : variant.Nodes());
  spec.set_ranks_per_node(one_rank ? 1 : variant.RanksPerNode());
  return setting;
}

std::optional<Capacity> CapacityFor(const scheduler::Setting& setting, const AgentList& agents) {
  const std::vector<scheduler::Choice> choices = ChooseTargets(setting, agents, /*by_job=*/false);
  if (choices.empty()) return std::nullopt;
  Capacity least;
  for (const scheduler::Choice& choice : choices) {
    least.cores = std::min<int64_t>(least.cores, choice.cores);
    least.hardware_threads = std::min<int64_t>(least.hardware_threads, choice.hardware_threads);
    least.gpus = std::min<int64_t>(least.gpus, choice.gpus);
    for (const scheduler::Agent* agent : agents) {
      if (!Fits(*agent, choice.target)) continue;
      // An agent gives 0 for a size that it cannot read.
      const v1::Node& node = agent->hello.node();
      if (node.memory_bytes() > 0)
        least.memory_bytes = std::min(least.memory_bytes, node.memory_bytes());
      for (const v1::Gpu& gpu : node.gpus()) {
        if (gpu.memory_bytes() > 0) least.gpu_bytes = std::min(least.gpu_bytes, gpu.memory_bytes());
      }
    }
  }
  return least;
}

}  // namespace

struct KnownAgents::Entry {
  scheduler::Agent agent;
  Text site;
  bool serves_all = false;
};

KnownAgents::KnownAgents(const std::vector<store::HelloRow>& rows) {
  for (const store::HelloRow& row : rows) {
    Entry& entry = entries_.emplace_back(Entry{{Parsed<v1::Hello>(row.hello), *row.hardware}});
    entry.site = row.site;
    entry.serves_all =
        row.state == store::AgentState::kUp && !row.site && entry.agent.hello.command_id().empty();
  }
}

KnownAgents::~KnownAgents() = default;

Refs<KnownAgents::Entry> KnownAgents::Serving(const CaseRow& row) const {
  Refs<Entry> serving = Where(RefsTo(entries_), &Entry::serves_all);
  if (!serving.empty() && !row.in_job && !row.site) return serving;
  const auto target = Parsed<v1::Target>(row.target);
  const Words names = Split(*row.node, ',');
  std::set<std::string> missing(names.begin(), names.end());
  serving = Where(RefsTo(entries_), [&](const Entry& entry) {
    return entry.site == row.site && Fits(entry.agent, target) &&
           missing.erase(scheduler::NodeName(entry.agent.hello)) > 0;
  });
  // Its runs may have been on different nodes, which were never there together.
  serving.resize(std::min<size_t>(serving.size(), row.node_count));
  return serving;
}

std::optional<Capacity> KnownAgents::For(const Variant& variant) {
  const CaseRow& row = variant.Origin();
  const run::Configuration configuration = variant.Configuration();
  const auto [known, is_new] = capacities_.try_emplace(
      {row.target, row.needs, row.site, row.node, row.node_count, CellOf(row.device),
       CellOf(configuration.engine), CellOf(configuration.device), variant.Nodes(),
       variant.RanksPerNode()});
  if (!is_new) return known->second;
  const auto target = Parsed<v1::Target>(row.target);
  scheduler::Setting setting = SettingFor(variant, row.in_job);
  // --like keeps a case's place, unless that cannot suit the change.
  const bool outgrows = variant.Nodes() != row.node_count && !target.agent_names().empty();
  if (configuration.device == row.device && !outgrows)
    setting.on = scheduler::SelectorOf(target, /*same_hardware=*/true);
  AgentList agents;
  for (const Entry* entry : Serving(row)) agents.push_back(&entry->agent);
  return known->second = CapacityFor(setting, agents);
}

std::map<std::string, Capacity> KnownAgents::GpuPartitionsFor(const Variant& variant) {
  const auto [known, is_new] =
      partitions_.try_emplace({variant.Origin().needs, CellOf(variant.Configuration().engine)});
  if (!is_new) return known->second;
  std::map<std::string, std::vector<scheduler::Agent>> by_partition;
  for (const Entry& entry : entries_) {
    const std::string& partition = entry.agent.hello.allocation().partition();
    if (entry.site || partition.empty()) continue;
    // A new job's agents may run the scripts of its campaign.
    by_partition[partition].emplace_back(entry.agent).hello.add_script_directories("/");
  }
  for (const auto& [partition, agents] : by_partition) {
    if (const auto capacity = CapacityFor(SettingFor(variant, /*one_rank=*/true), RefsTo(agents)))
      known->second[partition] = *capacity;
  }
  return known->second;
}

bool KnownAgents::Has(const CaseRow& row, const Words& nodes) const {
  const Refs<Entry> serving = Serving(row);
  return std::ranges::all_of(nodes, [&](const std::string& node) {
    return std::ranges::any_of(
        serving, [&](const Entry* it) { return scheduler::NodeName(it->agent.hello) == node; });
  });
}

}  // namespace trainbench::analysis
