#include "coordinator/client/plan/hardware.h"

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/ranges.h"
#include "common/base/version.h"
#include "common/protocol/json.h"
#include "common/run/tuning_variables.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/store/queries.h"
#include "coordinator/store/row_groups.h"

namespace trainbench::plan {
namespace {

using run::Device;

// An agent gives 0 for a size that it cannot read.
void LowerTo(uint64_t& least, uint64_t bytes) {
  if (bytes > 0 && (least == 0 || bytes < least)) least = bytes;
}

void TakeGpus(const v1::Node& node, Hardware& hardware) {
  for (const v1::Gpu& gpu : node.gpus()) LowerTo(hardware.gpu_bytes, gpu.memory_bytes());
}

std::string VersionsOf(const v1::Hello& hello) {
  std::string versions = Concat(hello.version(), ' ', hello.node().driver_version(), ' ',
                                hello.worker().framework_version());
  for (const auto& [name, version] :
       std::map<std::string, std::string>(hello.frameworks().begin(), hello.frameworks().end()))
    versions += Concat(' ', name, ' ', version);
  return versions;
}

// The agents that a command starts, also through Slurm, inherit these.
std::string OwnVariables(Device device) {
  std::string text;
  for (const auto& [name, value] :
       run::TuningVariables(EnvironmentOf({}), device, /*several_ranks=*/true))
    text += Concat('\n', name, '=', value);
  return text;
}

const v1::Hello& ThisMachine() {
  static const v1::Hello kHello = [] {
    constexpr double kPatienceSeconds = 300;
    const Captured answer = Capture(
        {.arguments = {SiblingProgram("trainbench-agent"), "--describe"}}, kPatienceSeconds);
    v1::Hello hello;
    if (answer.exit.Good() && JsonToMessage(answer.out, hello)) return hello;
    throw Error(Concat("trainbench-agent ", answer.exit.Describe(), ": ", Trim(answer.error)),
                "see `trainbench doctor`");
  }();
  return kHello;
}

std::vector<v1::Hello> AgentsUp(cli::Client& client) {
  if (!client.HasResults()) return {};
  std::vector<v1::Hello> agents;
  for (const store::HelloRow& row : Fetch(client, store::Hellos())) {
    v1::Hello hello;
    if (row.state == store::AgentState::kUp && !row.site && JsonToMessage(*row.hello, hello) &&
        hello.command_id().empty())
      agents.push_back(std::move(hello));
  }
  return agents;
}

std::vector<Hardware> OnSlurm(cli::Client& client, const scheduler::Setting& setting,
                              const slurm::SlurmOptions& options, const Survey& survey) {
  // This stands for any work that can use all GPUs of a node.
  cli::Choices choices = {{"workload", {"matmul"}}, {"ranks-per-node", {"all"}}};
  if (DeviceOf(setting.spec)) choices["device"] = {setting.spec.device()};
  v1::CampaignRequest request;
  request.set_id("offers");
  *request.add_sweeps() = cli::SweepOf(choices);
  const auto offers = slurm::Slurm(client).Offers(options, scheduler::Completed(request));
  std::vector<Hardware> found;
  for (const slurm::Offer& offer : offers) {
    const v1::SlurmJob& job = offer.job;
    const auto outdoes = [&](const slurm::Offer& other) {
      return other.job.partition() == job.partition() && other.job.gpus() > 0;
    };
    if (job.gpus() == 0 && std::ranges::any_of(offers, outdoes)) continue;
    Hardware hardware{.device = job.gpus() > 0 ? Device::kCuda : Device::kCpu,
                      .nodes = job.nodes(),
                      .gpus = job.gpus(),
                      .host_bytes = offer.memory_bytes,
                      .on = setting.on,
                      .offer = offer};
    hardware.key = Join(Words{kVersion, job.cluster(), job.partition(), job.gpu_type(),
                              job.constraint(), job.exclude(), options.cpus, setting.on,
                              Join(options.sbatch, " "), OwnVariables(hardware.device)},
                        "\n");
    // Slurm does not know a GPU's memory.
    if (job.gpus() > 0) TakeGpus(survey(hardware, setting.spec).node(), hardware);
    found.push_back(std::move(hardware));
  }
  return found;
}

}  // namespace

std::vector<Hardware> HardwareOf(const std::vector<v1::Hello>& hellos, scheduler::Setting setting) {
  const std::vector<scheduler::Agent> agents = Mapped(hellos, [](const v1::Hello& hello) {
    return scheduler::Agent{hello, scheduler::HardwareKind(hello.node())};
  });
  setting.each = true;
  std::vector<scheduler::Choice> choices =
      ChooseTargets(setting, store::RefsTo(agents), /*by_job=*/false);
  if (choices.empty()) {
    throw InputError(WhyUnmet(setting, store::RefsTo(agents)),
                     "see `trainbench agents` and `trainbench doctor`, or give --slurm");
  }
  const auto is_cpu = [](const scheduler::Choice& choice) { return choice.device == Device::kCpu; };
  if (!std::ranges::all_of(choices, is_cpu)) std::erase_if(choices, is_cpu);
  // Nodes that the user names work together, whatever their kinds.
  const bool named = setting.on.starts_with("node=");
  std::map<std::pair<std::string, Device>, Hardware> kinds;
  for (const scheduler::Choice& choice : choices) {
    const scheduler::Agent& agent = *std::ranges::find_if(
        agents, [&](const scheduler::Agent& it) { return Fits(it, choice.target); });
    const auto [entry, is_new] = kinds.try_emplace({named ? "" : agent.kind, choice.device},
                                                   Hardware{.kind = named ? "" : agent.kind,
                                                            .device = choice.device,
                                                            .nodes = 0,
                                                            .gpus = choice.gpus,
                                                            .on = setting.on});
    Hardware& hardware = entry->second;
    ++hardware.nodes;
    hardware.gpus = std::min(hardware.gpus, choice.gpus);
    LowerTo(hardware.host_bytes, agent.hello.node().memory_bytes());
    TakeGpus(agent.hello.node(), hardware);
    if (is_new || named)
      hardware.key += Concat(agent.kind, Name(choice.device), setting.on, VersionsOf(agent.hello));
  }
  const bool several = kinds.size() > 1 || std::ranges::any_of(agents, [&](const auto& agent) {
                         return agent.kind != agents.front().kind;
                       });
  return Mapped(kinds, [&](const auto& entry) {
    Hardware hardware = entry.second;
    if (named || !several || setting.on.find("hardware=") != std::string::npos) return hardware;
    v1::Target target;
    target.set_hardware_kind(hardware.kind);
    hardware.on += (hardware.on.empty() ? "" : "+") + scheduler::SelectorOf(target, true);
    return hardware;
  });
}

std::vector<Hardware> FindHardware(cli::Client& client, const scheduler::Setting& setting,
                                   const slurm::SlurmOptions& options, const Survey& survey) {
  if (options.Given()) return OnSlurm(client, setting, options, survey);
  const std::optional<slurm::Allocation> allocation = slurm::Slurm(client).SurroundingAllocation();
  std::vector<v1::Hello> agents = AgentsUp(client);
  if (client.HasService() && !allocation) return HardwareOf(agents, setting);
  if (allocation) {
    const Hardware job{.key = Concat(allocation->job.cluster(), ' ', allocation->job.id())};
    agents = {survey(job, setting.spec)};
  } else {
    if (setting.on.empty()) agents.clear();
    agents.push_back(ThisMachine());
  }
  std::vector<Hardware> found = HardwareOf(agents, setting);
  for (Hardware& hardware : found) {
    hardware.key += OwnVariables(hardware.device);
    if (allocation) hardware.nodes = std::max(1U, allocation->job.nodes());
  }
  return found;
}

}  // namespace trainbench::plan
