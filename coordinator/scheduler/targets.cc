#include "coordinator/scheduler/targets.h"

#include <absl/algorithm/container.h>

#include <algorithm>
#include <span>

#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/scheduler/obstacle.h"
#include "coordinator/scheduler/ranks_per_gpu.h"

namespace trainbench::scheduler {
namespace {

constexpr std::string_view kHardware = "hardware=";

// Commas would split a list of selectors.
std::string WithoutCommas(std::string kind) {
  std::erase(kind, ',');
  return kind;
}

// KEY=VALUE, hardware=KIND, or both with a '+' between them.
struct Selector {
  explicit Selector(std::string text) {
    if (const size_t at = Concat('+', text).find(Concat('+', kHardware)); at != std::string::npos) {
      hardware = WithoutCommas(text.substr(at + kHardware.size()));
      text.resize(at == 0 ? 0 : at - 1);
    }
    key = text.substr(0, text.find('='));
    value = key.size() < text.size() ? text.substr(key.size() + 1) : "";
  }

  bool Admits(const Agent& agent) const {
    const v1::Hello& hello = agent.hello;
    if (!hardware.empty() && hardware != WithoutCommas(agent.kind)) return false;
    if (key == "node") {
      const std::vector<std::string> names = Split(value, '+');
      return absl::c_linear_search(names, hello.name()) ||
             absl::c_linear_search(names, NodeName(hello));
    }
    if (key == "partition") return hello.allocation().partition() == value;
    if (key == "tag") return absl::c_linear_search(hello.tags(), value);
    if (key != "gpu") return true;
    // Ranks take the GPUs in order, so a later one of another model would not be measured.
    return !hello.node().gpus().empty() &&
           Lowercase(hello.node().gpus(0).name()).find(Lowercase(value)) != std::string::npos;
  }

  std::string key;
  std::string value;
  std::string hardware;
};

// A stored agent may lack the count.
uint32_t Cores(const v1::Node& node) { return node.cores() > 0 ? node.cores() : node.cpus_size(); }

// `spec` is the setting's, perhaps with a device.
std::string ObstacleOf(const Agent& agent, const Setting& setting, const v1::RunSpec& spec) {
  std::string obstacle = Obstacle(agent, spec);
  if (!obstacle.empty() || !OnGpu(spec)) return obstacle;
  const uint32_t gpus = agent.hello.node().gpus_size();
  const auto refusal = RefusalOnGpus(setting, gpus);
  return refusal ? Concat("has ", Counted(gpus, "GPU"), " (", refusal->what(), ")") : "";
}

// Agents that can stand in for each other, in the order of their first names.
std::vector<AgentList> GroupAlike(const AgentList& agents, bool by_job) {
  std::vector<AgentList> groups;
  std::map<std::string, size_t> index;
  for (const Agent* agent : agents) {
    const std::string key =
        agent->kind + '\n' + agent->hello.command_id() + '\n' + (by_job ? agent->JobId() : "");
    const auto [entry, added] = index.emplace(key, groups.size());
    if (added) groups.emplace_back();
    groups[entry->second].push_back(agent);
  }
  return groups;
}

Choice ChoiceOf(std::span<const Agent* const> team, const Selector& selector, run::Device device,
                bool by_name, bool by_job) {
  Choice choice{
      .device = device, .cores = UINT32_MAX, .hardware_threads = UINT32_MAX, .gpus = UINT32_MAX};
  for (const Agent* agent : team) {
    const v1::Node& node = agent->hello.node();
    choice.cores = std::min(choice.cores, Cores(node));
    choice.hardware_threads =
        std::min(choice.hardware_threads, std::max(Cores(node), node.hardware_threads()));
    if (!agent->hello.command_id().empty()) choice.target.set_command_id(agent->hello.command_id());
    choice.gpus = std::min<uint32_t>(choice.gpus, node.gpus_size());
    if (by_name) choice.target.add_agent_names(agent->hello.name());
  }
  const Agent& first = *team.front();
  if (std::ranges::all_of(team, [&](const Agent* agent) { return agent->kind == first.kind; })) {
    choice.target.set_hardware_kind(first.kind);
  }
  const std::string& job_id = first.JobId();
  const auto in_job = [&](const Agent* agent) { return agent->JobId() == job_id; };
  if (by_job && std::ranges::all_of(team, in_job)) {
    choice.target.set_job_id(job_id);
    choice.target.set_cluster(first.Job().cluster);
  }
  if (selector.key == "partition") choice.target.set_partition(selector.value);
  if (selector.key == "tag") choice.target.set_tag(selector.value);
  return choice;
}

}  // namespace

std::string HardwareKind(const v1::Node& node) {
  std::string kind = Concat(node.cpu_model(), ", ", Counted(Cores(node), "core"));
  Words details;
  if (node.slow_cores() > 0) details.push_back(Concat(node.slow_cores(), " slow"));
  if (node.hardware_threads() > Cores(node)) {
    details.push_back(Concat(node.hardware_threads(), " hardware threads"));
  }
  if (node.has_cpu_quota()) details.push_back(Concat("CPU quota ", node.cpu_quota()));
  if (!details.empty()) kind += " (" + Join(details, ", ") + ")";
  std::map<std::string, int> gpus;
  for (const v1::Gpu& gpu : node.gpus()) ++gpus[gpu.name()];
  for (const auto& [name, count] : gpus) kind += Concat(", ", count, " x ", name);
  return kind;
}

void CheckSelector(const std::string& selector, uint32_t nodes) {
  const auto [key, value, hardware] = Selector(selector);
  if (hardware.find('=') != std::string::npos)
    throw InputError("--on cannot be '" + selector + "'", "put hardware=KIND last");
  if (key.empty() && value.empty() && !hardware.empty()) return;
  if (!absl::c_linear_search(Words{"node", "partition", "gpu", "tag"}, key) || value.empty()) {
    throw InputError("--on cannot be '" + selector + "'",
                     "give each, node=NAME, partition=NAME, gpu=MODEL, tag=NAME or hardware=KIND, "
                     "without the kind's commas");
  }
  if (key == "node" && Split(value, '+').size() < nodes) {
    throw InputError(Concat("--on ", selector, " names fewer than the ", nodes, " nodes of a run"),
                     "join nodes that work together with '+', as in node=a+b");
  }
}

std::string SelectorOf(const v1::Target& target, bool same_hardware) {
  if (!target.agent_names().empty() && target.job_id().empty())
    return "node=" + Join(target.agent_names(), "+");
  if (target.hardware_kind().empty() && !target.tag().empty())
    return target.tag();  // See PlanCases.
  Words parts;
  if (!target.tag().empty()) parts.push_back("tag=" + target.tag());
  if (!target.partition().empty()) parts.push_back("partition=" + target.partition());
  // A job or a command brings its own hardware.
  if (same_hardware && !target.hardware_kind().empty() && target.job_id().empty() &&
      target.command_id().empty())
    parts.push_back(Concat(kHardware, WithoutCommas(target.hardware_kind())));
  return Join(parts, "+");
}

bool Fits(const Agent& agent, const v1::Target& target) {
  const v1::Hello& hello = agent.hello;
  const auto allows = [](const std::string& wanted, const std::string& actual) {
    return wanted.empty() || wanted == actual;
  };
  // A command's agent may team up with others that are named.
  const bool is_guest = hello.command_id().empty() && !target.agent_names().empty();
  return (is_guest || target.command_id() == hello.command_id()) &&
         allows(target.hardware_kind(), agent.kind) &&
         allows(target.partition(), hello.allocation().partition()) &&
         (target.job_id().empty() || agent.Job().Matches({target.job_id(), target.cluster()})) &&
         (target.tag().empty() || absl::c_linear_search(hello.tags(), target.tag())) &&
         (target.agent_names().empty() ||
          absl::c_linear_search(target.agent_names(), hello.name()));
}

std::vector<Choice> ChooseTargets(const Setting& setting, const AgentList& agents, bool by_job) {
  const Selector selector(setting.on);
  const bool named = selector.key == "node";
  const size_t nodes = setting.spec.nodes();
  std::vector<Choice> choices;
  v1::RunSpec spec = setting.spec;
  for (const run::Device device : AllValues<run::Device>()) {
    if (DeviceOf(setting.spec).value_or(device) != device) continue;
    spec.set_device(Name(device));
    AgentList able;
    std::ranges::copy_if(agents, std::back_inserter(able), [&](const Agent* agent) {
      return selector.Admits(*agent) && ObstacleOf(*agent, setting, spec).empty();
    });
    // Only nodes that the user names may differ within a run.
    for (const AgentList& group : named ? std::vector<AgentList>{able} : GroupAlike(able, by_job)) {
      for (size_t first = 0; first + nodes <= group.size(); first += nodes) {
        choices.push_back(ChoiceOf(std::span(group).subspan(first, nodes), selector, device,
                                   named || setting.each, by_job));
        if (!setting.each) break;
      }
    }
  }
  return choices;
}

std::string WhyUnmet(const Setting& setting, const AgentList& agents) {
  if (agents.empty()) return "no agent has joined";
  const Selector selector(setting.on);
  std::map<std::string, std::vector<std::string>> obstacles;
  for (const Agent* agent : agents) {
    if (!selector.Admits(*agent)) continue;
    obstacles[ObstacleOf(*agent, setting, setting.spec)].push_back(agent->hello.name());
  }
  if (obstacles.contains("")) {
    return Concat("a run needs ", setting.spec.nodes(), " agents of one hardware kind, and ",
                  Counted(obstacles.at("").size(), "agent"), " of any kind could take part");
  }
  if (obstacles.empty()) return Concat("no agent matches --on ", setting.on);
  std::vector<std::string> causes;
  causes.reserve(obstacles.size());
  for (const auto& [obstacle, names] : obstacles) {
    const std::string others = Concat(" (like ", names.size() - 1, " more)");
    causes.push_back(names.front() + (names.size() > 1 ? others : "") + " " + obstacle);
  }
  const std::string what =
      setting.spec.device().empty() ? "this" : "--device " + setting.spec.device();
  return Concat("no agent can run ", what, ": ", Join(causes, ", "));
}

}  // namespace trainbench::scheduler
