#include "coordinator/client/slurm/allocation.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/notation.h"
#include "coordinator/client/slurm/own_jobs.h"

namespace trainbench::slurm {
namespace {

namespace fs = std::filesystem;

// deploy/slurm/step.sh gives itself the second name when it ends.
fs::path ScriptFile(const fs::path& folder, const std::string& job_id) {
  return folder / ("step-" + job_id + ".sh");
}
fs::path EndedFile(const fs::path& folder, const std::string& job_id) {
  return ScriptFile(folder, job_id).replace_extension("ended");
}

// The user has placed a task, which is not so for a batch script or an interactive shell.
bool IsTaskOfSrun() {
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  const auto step = ParseNumber<uint32_t>(Environment("SLURM_STEP_ID").value_or(""));
  return step && *step < kFirstSpecialStep && !Environment("SLURM_PTY_PORT");
}

// Empty unless the job asked for GPUs by task.
std::map<std::string, uint32_t> GpusOfTasks() {
  const auto each = Environment("SLURM_GPUS_PER_TASK");
  if (!each) return {};
  uint32_t tasks = kAll;
  for (const std::string& run : Split(Environment("SLURM_TASKS_PER_NODE").value_or("1"), ',')) {
    tasks = std::min(tasks, ParseNumber<uint32_t>(Split(run, '(').front()).value_or(1));
  }
  auto gpus = ParseGpus("gpu:" + *each);
  for (auto& [type, count] : gpus) count *= tasks;
  return gpus;
}

Allocation ReadAllocation(const std::string& id) {
  const Words squeue = {"squeue", "--noheader", "--states=all", "--jobs=" + id,
                        "--format=%A|%T|%P|%N|%D|%b|%e|%h|%J|%f"};
  std::vector<Words> records;
  for (int attempts_left = 1; records.empty(); --attempts_left) {
    try {
      // The id of a job array also lists its other jobs.
      records = Records(Output(squeue, {{"SLURM_TIME_FORMAT", "%s"}}), 10, 10);
      std::erase_if(records, [&](const Words& field) { return field[0] != id; });
      if (records.empty()) throw Error("squeue does not list it", "");
    } catch (const Error&) {
      if (attempts_left == 0) throw;
    }
  }
  const Words& field = records.front();
  if (field[1] != "RUNNING" && field[1] != "CONFIGURING") {
    throw Error("it is " + Lowercase(field[1]), "");
  }
  Allocation allocation{.job_id = id,
                        .partition = field[2],
                        .constraint = field[9] == "(null)" ? "" : field[9],
                        .node_list = field[3],
                        .nodes = ParseNumber<uint32_t>(field[4]).value_or(1),
                        .gpus = ParseGpus(field[5])};
  if (allocation.gpus.empty()) allocation.gpus = GpusOfTasks();
  const Nodes nodes = ReadNodes(allocation.node_list);
  if (nodes.empty()) throw Error("sinfo does not list its nodes", "");
  // Such a task's count is of cores, while that of all CPUs on the node stays one of threads.
  const bool one_thread =
      IsTaskOfSrun() && (field[8] == "1" || Environment("SLURM_THREADS_PER_CORE") == "1" ||
                         Environment("SLURM_HINT") == "nomultithread");
  const uint32_t cpus_per_core =
      one_thread ? 1 : std::ranges::min(nodes, {}, &Node::cpus_per_core).cpus_per_core;
  allocation.facts = {
      {"SLURM_CLUSTER_NAME", ClusterName()},
      {"TRAINBENCH_JOB_PARTITION", allocation.partition},
      {"TRAINBENCH_JOB_CONSTRAINT", allocation.constraint},
      {"TRAINBENCH_JOB_END", field[6]},
      {"TRAINBENCH_JOB_SHARING", field[7]},
      {"TRAINBENCH_JOB_GPUS", Concat(GpuCount({.gpus = allocation.gpus}, kAnyGpu))},
      {"TRAINBENCH_JOB_NODE_CPUS", Concat(std::ranges::max(nodes, {}, &Node::cpus).cpus)},
      {"TRAINBENCH_JOB_CPUS_PER_CORE", Concat(cpus_per_core)}};
  for (const char* name : {"SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"}) {
    if (const auto value = Environment(name)) allocation.facts[name] = *value;
  }
  return allocation;
}

}  // namespace

std::optional<Allocation> SurroundingAllocation() {
  const auto id = Environment("SLURM_JOB_ID");
  if (!id || !Environment("SLURM_JOB_NODELIST")) return std::nullopt;
  const bool is_here = Environment("SLURMD_NODENAME") &&
                       (IsTaskOfSrun() || Environment("SLURM_JOB_NUM_NODES").value_or("1") == "1");
  try {
    Allocation allocation = ReadAllocation(*id);
    allocation.is_here = is_here;
    if (is_here) {
      allocation.node_list = *Environment("SLURMD_NODENAME");
      allocation.nodes = 1;
    }
    // A script has the CPUs of all the job's tasks on its node.
    if (const auto cpus = Environment("SLURM_CPUS_ON_NODE"); cpus && is_here && !IsTaskOfSrun()) {
      allocation.facts["SLURM_CPUS_PER_TASK"] = *cpus;
    }
    return allocation;
  } catch (const Error& error) {
    if (is_here) return std::nullopt;  // A container may lack Slurm's commands.
    throw Error(Concat("cannot use the nodes of Slurm job ", *id, ": ", error.what()),
                "get a new allocation, or unset SLURM_JOB_ID to measure this machine");
  }
}

// The log is the lock, which the script holds for as long as it has that open.
Step::Step(Allocation allocation, Paths paths, const std::function<void()>& waiting)
    : allocation_(std::move(allocation)), paths_(std::move(paths)) {
  const fs::path log = LogFile(paths_.home, allocation_.job_id);
  log_ = Descriptor(open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (!log_) throw SystemError("write " + log.string());
  if (flock(log_.Get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    waiting();
    flock(log_.Get(), LOCK_EX);
  }
  fs::remove(EndedFile(paths_.jobs, allocation_.job_id));
}

void Step::Start(const JobSettings& settings) {
  const fs::path script = ScriptFile(paths_.jobs, allocation_.job_id);
  Words options = {"--jobid=" + allocation_.job_id, Concat("--nodes=", allocation_.nodes),
                   Concat("--ntasks=", allocation_.nodes), "--nodelist=" + allocation_.node_list};
  // The only task on a node would otherwise get one task's GPUs.
  if (const uint32_t gpus = GpuCount({.gpus = GpusOfTasks()}, kAnyGpu); gpus > 0) {
    options.push_back(Concat("--gres=gpu:", gpus));
  }
  WriteFileAtomically(script, StepScript(options, settings, allocation_.facts, paths_));
  Command command = SlurmCommand({"bash", script});
  command.descriptors = {{STDOUT_FILENO, log_.Get()}, {STDERR_FILENO, log_.Get()}};
  Spawn(command);
}

bool StepHasEnded(const fs::path& home, const std::string& job_id) {
  return fs::exists(EndedFile(JobFolder(home), job_id));
}

void EndStep(const fs::path& home, const std::string& job_id) {
  constexpr double kSecondsForEachSignal = 4;
  const fs::path script = ScriptFile(JobFolder(home), job_id);
  // The first lets agents leave while their coordinator listens.
  for (const char* signal : {"URG", "TERM", "KILL"}) {
    if (!fs::exists(script)) return;
    Words steps;
    const std::string listed =
        Output({"squeue", "--steps", "--noheader", "--jobs=" + job_id, "--format=%i|%j"});
    for (const Words& field : Records(listed, 2, 2)) {
      if (field[1] == "trainbench") steps.push_back(field[0]);
    }
    Signal(steps, signal);
    const double until = MonotonicSeconds() + kSecondsForEachSignal;
    while (fs::exists(script) && MonotonicSeconds() < until) SleepSeconds(0.05);
  }
}

}  // namespace trainbench::slurm
