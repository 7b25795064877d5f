// The methods of Slurm that use jobs which exist already: the home's pool, or the user's own
// allocation. There agents run as a step, which outlives the command until they are idle. A job has
// one such step at a time, so that each command's runs get that command's environment.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/base/error.h"
#include "common/protocol/connection.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/needs.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::slurm {
namespace {

using cli::Client;
using cli::Say;

// This key among a request's slurm_options says that it ran in the user's own allocation.
constexpr const char* kInAllocation = "in-allocation";

bool IsOnComputeNode() { return Environment("SLURMD_NODENAME").has_value(); }

// Returns false in a batch script and in an interactive shell, which are no tasks of the user.
bool IsTaskOfSrun() {
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  const auto step = ParseNumber<uint32_t>(Environment("SLURM_STEP_ID").value_or(""));
  return step && *step < kFirstSpecialStep && !Environment("SLURM_PTY_PORT");
}

// Returns none unless the job asked for GPUs by task.
GpuCounts GpusOfTasks() {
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

JobShape ShapeOf(const std::string& partition, uint32_t nodes, const GpuCounts& gpus) {
  if (gpus.empty()) return {.partition = partition, .nodes = nodes};
  return {partition, gpus.begin()->first, nodes, gpus.begin()->second};
}

Allocation ReadJob(const std::string& id) {
  const Words squeue = {"squeue", "--noheader", "--states=all", "--jobs=" + id,
                        "--format=%A|%T|%P|%N|%D|%b|%e|%h|%J|%f"};
  std::vector<Words> records;
  for (int attempts_left = 1; records.empty(); --attempts_left) {
    try {
      // The id of a job array also lists its other jobs.
      records = SplitListing(Output(squeue, {"SLURM_TIME_FORMAT=%s"}), 10, 10);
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
  GpuCounts gpus = ParseGpus(field[5]);
  if (gpus.empty()) gpus = GpusOfTasks();
  JobShape shape = ShapeOf(field[2], ParseNumber<uint32_t>(field[4]).value_or(1), gpus);
  if (field[9] != "(null)") shape.settings.constraint = field[9];
  const Nodes nodes = ReadNodes(field[3]);
  if (nodes.empty()) throw Error("sinfo does not list its nodes", "");
  // Slurm counts such a task's CPUs in cores, though it counts those of the node in threads.
  const bool one_thread =
      IsTaskOfSrun() && (field[8] == "1" || Environment("SLURM_THREADS_PER_CORE") == "1" ||
                         Environment("SLURM_HINT") == "nomultithread");
  if (!one_thread)
    shape.cpus_per_core = std::ranges::min(nodes, {}, &Node::cpus_per_core).cpus_per_core;
  shape.node_cpus = std::ranges::max(nodes, {}, &Node::cpus).cpus;
  Allocation allocation{JobOf(id, shape), field[3], VariablesOf(shape, GpuCount(gpus))};
  allocation.variables.insert({{"SLURM_CLUSTER_NAME", ClusterName()},
                               {"TRAINBENCH_JOB_PARTITION", shape.partition},
                               {"TRAINBENCH_JOB_END", field[6]},
                               {"TRAINBENCH_JOB_SHARING", field[7]}});
  for (const char* name : {"SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"}) {
    if (const auto value = Environment(name)) allocation.variables[name] = *value;
  }
  return allocation;
}

// Returns nothing outside a job, or on its node if Slurm cannot be asked.
std::optional<Allocation> ReadAllocation() {
  const auto id = Environment("SLURM_JOB_ID");
  if (!id || !Environment("SLURM_JOB_NODELIST")) return std::nullopt;
  const bool is_here = IsOnComputeNode() &&
                       (IsTaskOfSrun() || Environment("SLURM_JOB_NUM_NODES").value_or("1") == "1");
  try {
    Allocation allocation = ReadJob(*id);
    allocation.is_here = is_here;
    if (is_here) {
      allocation.node_list = *Environment("SLURMD_NODENAME");
      allocation.job.set_nodes(1);
    }
    // A script has the CPUs of all the job's tasks on its node.
    if (const auto cpus = Environment("SLURM_CPUS_ON_NODE"); cpus && is_here && !IsTaskOfSrun()) {
      allocation.variables["SLURM_CPUS_PER_TASK"] = *cpus;
    }
    return allocation;
  } catch (const Error& error) {
    if (is_here) return std::nullopt;  // A container may lack Slurm's commands.
    throw Error(Concat("cannot use the nodes of Slurm job ", *id, ": ", error.what()),
                "get a new allocation, or unset SLURM_JOB_ID to measure this machine");
  }
}

// Returns false if every sweep names other partitions.
bool MayUse(const v1::CampaignRequest& request, const std::string& partition) {
  return std::ranges::any_of(request.sweeps(), [&](const v1::Sweep& sweep) {
    Words selectors(sweep.on().begin(), sweep.on().end());
    std::erase(selectors, "each");
    return selectors.empty() || std::ranges::any_of(selectors, [&](const std::string& selector) {
             return !selector.starts_with("partition=") || selector == "partition=" + partition;
           });
  });
}

// Returns whether agents are up that serve every command, in this job or else anywhere. An empty id
// stands for the machines outside Slurm.
bool HasAgents(Client& client, const std::optional<std::string>& job_id = std::nullopt) {
  if (!fs::is_directory(client.Home())) return false;
  const std::vector<store::JobAgent> agents = store::AgentsUp(client);
  return client.Live() && std::ranges::any_of(agents, [&](const store::JobAgent& agent) {
           return agent.serves_all &&
                  (!job_id || (agent.job_id == job_id && IsReachable(agent.cluster)));
         });
}

// The campaign names the pool's jobs, since they bring the coordinator and may still be pending.
void AddPoolJobs(Client& client, v1::CampaignRequest& request) {
  if (!MayHavePool(client.Home()) || !IsInstalled() || HasAgents(client, "")) return;
  Words partitions;
  for (const auto& [id, job] : ReadOwnJobs(client.Home(), Purpose::kPool)) {
    partitions.push_back(job.partition);
    if (!MayUse(request, job.partition)) continue;
    // The campaign would otherwise wait for ever for an agent that the pool has lost.
    const size_t lost = store::CountLostNodes(client, id, ClusterName());
    const uint32_t nodes = lost < job.nodes ? job.nodes - lost : job.nodes;
    *request.add_jobs() = JobOf(id, ShapeOf(job.partition, nodes, job.gpus));
  }
  if (request.jobs().empty() && !partitions.empty()) {
    throw InputError("the pool has jobs only in " + Join(partitions, ", "),
                     "name one of these in --on, or ask for new jobs with --slurm");
  }
}

// Waits until the job has no step of ours, and returns its log. The open log is the lock, which
// StartStep hands on to the step's script.
Descriptor LockStep(const Paths& paths, const std::string& job_id) {
  const fs::path file = LogFile(paths.home, job_id);
  Descriptor log(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log) throw SystemError("write " + file.string());
  if (flock(log.Get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    Say("waiting for an earlier command's agents to leave Slurm job " + job_id);
    flock(log.Get(), LOCK_EX);
  }
  fs::remove(EndedStepFile(paths.home, job_id));
  return log;
}

void StartStep(const Allocation& allocation, const JobSettings& settings, const Paths& paths,
               const Descriptor& log) {
  const v1::SlurmJob& job = allocation.job;
  const fs::path script = StepFile(paths.home, job.id());
  Words options = {"--jobid=" + job.id(), Concat("--nodes=", job.nodes()),
                   Concat("--ntasks=", job.nodes()), "--nodelist=" + allocation.node_list};
  // The only task on a node would otherwise get one task's GPUs.
  if (const uint32_t gpus = GpuCount(GpusOfTasks()); gpus > 0) {
    options.push_back(Concat("--gres=gpu:", gpus));
  }
  WriteFileAtomically(script, StepScript(options, settings, allocation.variables, paths));
  Command command = SlurmCommand({"bash", script});
  command.descriptors = {{STDOUT_FILENO, log.Get()}, {STDERR_FILENO, log.Get()}};
  Spawn(command);
}

void SubmitToAllocation(Client& client, const SlurmOptions& options, const Allocation& allocation,
                        v1::CampaignRequest& request) {
  JobSettings settings = ReadSiteFileForJobs(client.Home()).SettingsOf(allocation.job.partition());
  settings.agent = Chain(settings.agent, cli::AgentPermissions(request));
  // The next command may be waiting for these agents to leave.
  settings.idle_s = std::min(settings.idle_s.value_or(UINT32_MAX), options.default_idle_s);
  client.AwaitTurn();
  const Paths paths = PrepareHome(client.GetPlace());
  const Descriptor log = LockStep(paths, allocation.job.id());
  // The user may have started agents there.
  if (HasAgents(client, allocation.job.id())) return client.Submit(request);
  // Compute nodes are often offline.
  if (!options.no_data_check && !IsOnComputeNode()) CheckData(request, paths.cache);
  *request.add_jobs() = allocation.job;
  (*request.mutable_slurm_options())[kInAllocation];
  client.Submit(request);
  StartStep(allocation, settings, paths, log);
  Say(Concat("measuring on ", allocation.node_list, " of Slurm job ", allocation.job.id()));
}

void ReturnToNodes(const v1::CampaignRequest& earlier, SlurmOptions& options) {
  const auto& stored = earlier.slurm_options();
  if (stored.contains(cli::kNodelistKey)) {
    options.nodelist = Join(stored.at(cli::kNodelistKey).values(), ",");
    return;
  }
  for (const v1::SlurmJob& job : earlier.jobs()) {
    if (job.node().empty()) continue;
    for (const std::string& name : Split(job.node(), ','))
      options.former_nodes[job.partition()].insert(name);
  }
}

}  // namespace

std::optional<Allocation> Slurm::SurroundingAllocation() const {
  return place_.connect.empty() ? ReadAllocation() : std::nullopt;
}

JobVariables Slurm::VariablesOfThisJob() {
  if (!IsOnComputeNode()) return {};
  try {
    return ReadAllocation().value_or(Allocation()).variables;
  } catch (const Error&) {
    return {};  // Examine reports it.
  }
}

void Slurm::SubmitWithoutJobs(const SlurmOptions& options,
                              const std::optional<Allocation>& allocation,
                              v1::CampaignRequest& request) {
  Client& client = Results();
  // Client::Submit would hand the campaign to a pool's agents, and start none here.
  if (allocation && (!allocation->is_here || HasAgents(client))) {
    return SubmitToAllocation(client, options, *allocation, request);
  }
  if (allocation) {
    // The agent that Client::Submit starts inherits these.
    for (const auto& [name, value] : allocation->variables) setenv(name.c_str(), value.c_str(), 1);
  } else if (place_.connect.empty()) {
    AddPoolJobs(client, request);
    if (request.jobs().empty() && !fs::exists(ConnectionFile(Home())) && !IsOnComputeNode() &&
        IsSetUp()) {
      Say("warning: this looks like a cluster's login node, where computing is rarely allowed; "
          "measure the compute nodes with --slurm PARTITION");
    }
  }
  client.Submit(request);
}

void Slurm::InheritJobs(v1::CampaignRequest& earlier, SlurmOptions& options) {
  const bool stays = earlier.slurm_options().contains(kInAllocation) && IsInsideJob();
  if (options.partitions.empty() && IsSetUp() && !stays) {
    // Another cluster's partition of the same name is other hardware.
    for (const v1::SlurmJob& job : earlier.jobs()) {
      if (IsReachable(job.cluster())) continue;
      throw InputError("that campaign ran on cluster " + job.cluster(),
                       "repeat it there, or name partitions of this one with --slurm");
    }
    options.partitions = cli::PartitionsOf(earlier);
    if (options.nodelist.empty()) ReturnToNodes(earlier, options);
  }
  if (!options.partitions.empty()) options.Inherit(earlier);
  earlier.clear_slurm_options();
  earlier.clear_jobs();
}

}  // namespace trainbench::slurm
