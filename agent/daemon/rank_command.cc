#include "agent/daemon/rank_command.h"

#include "agent/daemon/network.h"
#include "agent/daemon/python.h"
#include "common/protocol/run_spec.h"
#include "common/run/tuning_variables.h"

namespace trainbench::agent {

Command RankCommand(const Context& context, const v1::WorkerSpec& spec,
                    const std::vector<telemetry::Placement>& placements) {
  const v1::RunSpec& run = spec.run();
  const telemetry::Placement& place = placements[spec.rank() % placements.size()];
  const std::string threads = std::to_string(run.threads());
  Command command{.arguments = {context.config.worker},
                  .environment = {{"OMP_NUM_THREADS", threads},
                                  {"MKL_NUM_THREADS", threads},
                                  {"CUDA_VISIBLE_DEVICES", place.gpu_uuid}},
                  .cpus = place.cpus};
  if (!RunsInPython(run)) return command;
  if (run.has_script() && !run.smt()) {
    // A script's data loaders would use the sibling CPUs outside trainbench too.
    std::ranges::copy_if(place.siblings, std::back_inserter(command.cpus), [&](uint32_t cpu) {
      return std::ranges::binary_search(context.hello.node().cpus(), cpu);
    });
  }
  if (!Environment("GLOO_SOCKET_IFNAME")) {
    // Gloo would take the network of the host's name, even for a run on one node.
    command.environment["GLOO_SOCKET_IFNAME"] =
        InterfaceOfAddress(spec.has_rendezvous() ? spec.rendezvous().own_address() : kLoopback);
  }
  Words gpus;
  for (const telemetry::Placement& other : placements) gpus.push_back(other.gpu_uuid);
  UsePython(context, run, gpus, command);
  return command;
}

std::map<std::string, std::string> StoredEnvironment(const v1::Node& node,
                                                     const v1::WorkerSpec& spec,
                                                     const Command& command) {
  auto variables =
      run::TuningVariables(EnvironmentOf(command), DeviceOf(spec.run()), spec.has_rendezvous());
  // The agent sets these to the run's threads, which are stored anyway.
  variables.erase("OMP_NUM_THREADS");
  variables.erase("MKL_NUM_THREADS");
  if (spec.has_rendezvous())
    variables["network"] = NetworkOfAddress(node, spec.rendezvous().own_address());
  return variables;
}

}  // namespace trainbench::agent
