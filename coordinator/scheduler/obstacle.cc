#include "coordinator/scheduler/obstacle.h"

#include <absl/algorithm/container.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/protocol/run_spec.h"

namespace trainbench::scheduler {
namespace {

std::string PythonObstacle(const v1::Hello& hello, const v1::RunSpec& spec) {
  if (spec.has_script() && !LiesUnder(spec.script().path(), hello.script_directories())) {
    return Concat("may not run scripts in ",
                  std::filesystem::path(spec.script().path()).parent_path().string(),
                  " (start it with --allow-scripts)");
  }
  if (!spec.script().module().empty() &&
      !LiesUnder(spec.script().directory(), hello.script_directories())) {
    return Concat("may not run modules from ", spec.script().directory(),
                  " (start it with --allow-scripts)");
  }
  // What another interpreter has shows only when it runs.
  if (spec.python().empty() && !hello.frameworks().contains("python")) {
    return "has no Python 3.9 or later (name one with --python)";
  }
  if (spec.python().empty() && !spec.has_script() && !hello.frameworks().contains(spec.engine())) {
    return "lacks the framework " + spec.engine() + " (install it, or name a --python that has it)";
  }
  if (DeviceOf(spec) != run::Device::kTpu) return "";
  return absl::c_linear_search(hello.worker().devices(), spec.device()) ? "" : "has no TPU";
}

std::string WorkerObstacle(const v1::Hello& hello, const v1::RunSpec& spec) {
  if (!hello.worker_problem().empty()) return "cannot start its worker: " + hello.worker_problem();
  if (!absl::c_linear_search(hello.worker().engines(), spec.engine())) {
    return "lacks the engine " + spec.engine();
  }
  return DeviceOf(spec) == run::Device::kCpu && NeedsGpu(spec) ? "has no GPU" : "";
}

std::string GpuObstacle(const v1::Hello& hello, const v1::RunSpec& spec) {
  const v1::Node& node = hello.node();
  const v1::WorkerInfo& worker = hello.worker();
  const bool in_worker = !RunsInPython(spec);
  const uint32_t gpus = node.gpus_size();
  if (!node.gpu_problem().empty()) return "cannot use its GPU: " + node.gpu_problem();
  if (gpus == 0) return "has no GPU";
  const run::DeviceTraits gpu = TraitsOf(DeviceOf(spec).value_or(run::Device::kCuda));
  if (in_worker && !absl::c_linear_search(worker.devices(), std::string(gpu.name))) {
    return "cannot use its GPU: " + worker.cuda_problem();
  }
  if (gpus < spec.ranks_per_node()) {
    return Concat("has ", Counted(gpus, "GPU"), " for ", spec.ranks_per_node(),
                  " ranks, which need one each");
  }
  if (in_worker && RankCount(spec) > 1 &&
      !absl::c_linear_search(worker.backends(), std::string(gpu.backend))) {
    return "lacks NCCL";
  }
  return "";
}

}  // namespace

bool NeedsGpu(const v1::RunSpec& spec) {
  return spec.ceiling().kind() == "transfer" || spec.ceiling().kind() == "memtest";
}

std::string Obstacle(const Agent& agent, const v1::RunSpec& spec) {
  if (DeviceOf(spec) == run::Device::kTpu && EngineOf(spec) &&
      !EngineTraitsOf(spec).trains_on.Contains(run::Device::kTpu))
    return "uses TPUs only through JAX";
  std::string obstacle =
      RunsInPython(spec) ? PythonObstacle(agent.hello, spec) : WorkerObstacle(agent.hello, spec);
  if (!obstacle.empty()) return obstacle;
  return OnGpu(spec) || NeedsGpu(spec) ? GpuObstacle(agent.hello, spec) : "";
}

std::string ObstacleKey(const v1::RunSpec& spec) {
  const v1::ScriptWork& script = spec.script();
  return Concat(script.path(), "\n", script.module().empty() ? "" : script.directory(), "\n",
                spec.python(), "\n", spec.device(), " ", spec.engine(), " ", spec.nodes(), " ",
                spec.ranks_per_node(), NeedsGpu(spec) ? " gpu" : "");
}

}  // namespace trainbench::scheduler
