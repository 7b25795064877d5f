#include "agent/daemon/rank.h"

#include <csignal>

#include "agent/daemon/python.h"
#include "agent/telemetry/meter.h"
#include "agent/telemetry/node.h"
#include "common/core/python.h"
#include "common/core/text.h"
#include "common/rpc/json.h"

namespace trainbench::agent {
namespace {

constexpr int kEventDescriptor = 3;
constexpr int kListenDescriptor = 4;
constexpr size_t kMostDetailBytes = 4000;
// Events wait in memory until they are stored. A worker needs about a hundredth of this rate.
constexpr int64_t kEventBytesPerSecond = 64 << 10;

Command WorkerCommand(const Site& site, const v1::RunSpec& run, const telemetry::Placement& place,
                      const std::vector<telemetry::Placement>& all) {
  const std::string threads = std::to_string(run.threads());
  Command command{.arguments = {site.settings.worker},
                  .environment = {{"OMP_NUM_THREADS", threads},
                                  {"MKL_NUM_THREADS", threads},
                                  {"CUDA_VISIBLE_DEVICES", place.gpu_uuid}},
                  .cpus = place.cpus};
  if (!RunsInPython(run)) return command;
  Words gpus;
  for (const telemetry::Placement& other : all) gpus.push_back(other.gpu_uuid);
  UsePython(site, run, gpus, command);
  return command;
}

// The variables by which users tune CUDA and the exchange, as the rank gets them.
std::map<std::string, std::string> TuningVariables(const v1::WorkerSpec& spec,
                                                   const Command& command) {
  Words prefixes;
  if (spec.has_rendezvous()) prefixes = {"NCCL_", "TORCH_NCCL_", "GLOO_"};
  if (spec.run().device() == "cuda") {
    prefixes.insert(prefixes.end(),
                    {"CUDA_MPS_", "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING",
                     "CUDA_DEVICE_MAX_CONNECTIONS", "CUBLAS_", "CUBLASLT_", "CUDNN_CONV_",
                     "TORCH_CUDNN_", "TORCH_BLAS_", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_",
                     "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_", "PYTORCH_NO_CUDA_"});
  }
  std::map<std::string, std::string> variables;
  for (const std::string& entry : EnvironmentOf(command)) {
    if (std::ranges::none_of(prefixes,
                             [&](const std::string& it) { return entry.starts_with(it); }))
      continue;
    const size_t equals = entry.find('=');
    variables[ValidUtf8(entry.substr(0, equals))] = ValidUtf8(entry.substr(equals + 1));
  }
  return variables;
}

v1::Failure SharedGpu(const std::string& intruders) {
  return MakeFailure(
      "gpu_busy", intruders + " computed on the GPU during the measurement; " + kAdviceOnBusyGpus);
}

}  // namespace

Rank::Rank(const Site& site, v1::WorkerSpec spec,
           const std::vector<telemetry::Placement>& placements, int listener, pid_t computer,
           Emit emit, std::function<void()> ended)
    : site_(site),
      rank_(spec.rank()),
      in_python_(RunsInPython(spec.run())),
      emit_(std::move(emit)),
      ended_(std::move(ended)),
      oom_kills_before_(telemetry::OomKills(site.system)),
      meter_(std::make_shared<std::optional<telemetry::Meter>>()) {
  outcome_.set_phase("setup");
  const telemetry::Placement& placement = placements[rank_ % placements.size()];
  Command command = WorkerCommand(site, spec.run(), placement, placements);
  if (spec.has_rendezvous() && spec.run().device() == "cuda") {
    nccl_.emplace(site, spec.rendezvous().own_address(), command);
  }
  variables_ = TuningVariables(spec, command);
  if (listener >= 0) {
    command.descriptors[kListenDescriptor] = listener;
    spec.mutable_rendezvous()->set_listen_descriptor(kListenDescriptor);
  }
  child_ = std::make_unique<Child>(
      site.loop, command, kEventDescriptor, MessageToJson(spec) + '\n',
      Child::Callbacks{
          .event = [this](std::string_view line) { OnEvent(line); },
          .log = [this](const std::string& line) { Report(LogEvent(line)); },
          .exit = [this](const Exit& exit) { OnExit(exit); },
          .consume = [this](std::string_view line) { return nccl_ && nccl_->Consume(line); }});
  const bool first_of_node = rank_ % spec.run().ranks_per_node() == 0;
  site.loop.Offload([meter = meter_, system = site.system, pid = computer != 0 ? computer : Pid(),
                     placement,
                     first_of_node] { meter->emplace(system, pid, placement, first_of_node); });
  ticker_ = site.loop.Every(1, [this] { Tick(); });
}

void Rank::Report(v1::RunEvent event) {
  event.set_rank(rank_);
  emit_(std::move(event));
}

void Rank::Stop(const v1::Failure& why) {
  if (!HasOutcome()) *outcome_.mutable_failure() = why;
  child_->Kill();
  AwaitEnd();
}

// A process that is stuck in a driver survives SIGKILL, and so may the reading of its GPU. The run
// must end all the same, though the agent stays taken.
void Rank::AwaitEnd() {
  if (overdue_) return;
  overdue_ = site_.loop.After(site_.settings.silence_s, [this] { ReportEnd(); });
}

void Rank::ReportEnd() {
  if (std::exchange(reported_end_, true)) return;
  v1::RunEvent event;
  *event.mutable_rank_ended() = outcome_;
  Report(std::move(event));
}

void Rank::OnEvent(std::string_view line) {
  if (HasOutcome()) return;
  v1::RunEvent relayed;
  v1::WorkerEvent& event = *relayed.mutable_worker();
  if (!JsonToMessage(line, event)) {
    return Stop(
        MakeFailure("bad_message", "the worker wrote a torn or malformed event ('" +
                                       ValidUtf8(line.substr(0, 80)) +
                                       "'); check that worker and agent are of one release"));
  }
  event_allowance_ -= std::ssize(line) + 64;
  if (event_allowance_ < 0) {
    return Stop(
        MakeFailure("bad_message", "the worker wrote a flood of events; report less often"));
  }
  has_spoken_ = true;
  silent_ticks_ = 0;
  if (event.has_alive()) {
    if (std::exchange(progress_, event.alive().progress()) != progress_) stuck_ticks_ = 0;
    return;
  }
  stuck_ticks_ = 0;
  if (event.has_finished() || event.has_failure()) {
    if (event.has_finished()) *outcome_.mutable_finished() = event.finished();
    if (event.has_failure()) {
      const v1::Failure& failure = event.failure();
      std::string detail = ValidUtf8(failure.detail().substr(0, kMostDetailBytes));
      if (nccl_ && failure.reason() == "timeout") detail += nccl_->Whereabouts();
      *outcome_.mutable_failure() = MakeFailure(failure.reason(), detail, failure.echo());
    }
    // All is said, and tearing down a broken process group can hang.
    grace_ = site_.loop.After(event.has_finished() ? 10 : 1, [this] { Stop({}); });
    return;
  }
  if (event.has_phase()) {
    outcome_.set_phase(event.phase());
    site_.loop.Offload([meter = meter_, phase = event.phase()] { (*meter)->SetPhase(phase); });
  }
  if (event.has_started()) Complete(*event.mutable_started());
  Report(std::move(relayed));
}

void Rank::Complete(v1::Started& started) {
  started.mutable_environment()->insert(variables_.begin(), variables_.end());
  if (!nccl_) return;
  child_->CatchUpWithLog();
  nccl_->Describe(started);
  if (const std::string warning = nccl_->Warning(); !warning.empty()) {
    v1::RunEvent event;
    event.mutable_worker()->set_warning(warning);
    Report(std::move(event));
  }
}

void Rank::StopIfStalled() {
  const Settings& settings = site_.settings;
  const auto stop = [this](const auto&... why) {
    Stop(MakeFailure("no_progress", Concat("no progress: ", why...)));
  };
  // Loading LibTorch from a cold network filesystem can take minutes, before the first word.
  // In Python, an import, a load or a compilation can hold the interpreter's lock for as long.
  const bool must_speak = has_spoken_ && (!in_python_ || outcome_.phase() == "measure");
  if ((must_speak || child_->Stopped()) && ++silent_ticks_ > std::max(2.0, settings.silence_s)) {
    return stop("the worker was silent for ", settings.silence_s,
                " s, and was killed; check that node, or raise its agent's --silence");
  }
  if (++stuck_ticks_ <= settings.stuck_s) return;
  if (in_python_ && outcome_.phase() == "setup") {
    return stop("Python did not reach a loop over trainbench.steps in ", settings.stuck_s,
                " s; check that there is one, or raise its agent's --stuck");
  }
  stop("the worker got nothing done in ", settings.stuck_s,
       " s, and was killed; use a smaller batch, or raise its agent's --stuck");
}

void Rank::Tick() {
  event_allowance_ = std::min(kMostEventBurstBytes, event_allowance_ + kEventBytesPerSecond);
  StopIfStalled();
  site_.loop.Offload([this, meter = meter_, &loop = site_.loop] {
    v1::RunEvent event;
    *event.mutable_telemetry() = (*meter)->Sample();
    loop.Post([this, event, intruders = (*meter)->Intruders()] {
      Report(event);
      if (!intruders.empty() && !HasOutcome()) Stop(SharedGpu(intruders));
    });
  });
}

v1::Failure Rank::Autopsy(const Exit& exit) const {
  const std::string& job = site_.hello.allocation().job_id();
  // Slurm signals every process of a step, so the worker may hear it before the agent does.
  if (exit.signal == SIGTERM && !job.empty()) {
    return MakeFailure("interrupted", "interrupted: Slurm is ending job " + job);
  }
  if (exit.signal == SIGKILL && oom_kills_before_ &&
      telemetry::OomKills(site_.system) > oom_kills_before_) {
    return MakeFailure("out_of_memory",
                       "out of memory: the kernel killed the worker for lack of host memory (" +
                           FormatBytes(site_.hello.node().memory_bytes()) +
                           " allowed); use a smaller --batch, or more memory");
  }
  return MakeFailure(exit.signal != 0 ? "worker_killed" : "worker_exited",
                     "the worker " + exit.Describe() + " before it finished" + child_->LastWords());
}

void Rank::OnExit(const Exit& exit) {
  ticker_.reset();
  grace_.reset();
  if (!HasOutcome()) *outcome_.mutable_failure() = Autopsy(exit);
  AwaitEnd();
  site_.loop.Offload([this, meter = meter_, &loop = site_.loop] {
    const v1::Usage usage = (*meter)->Finish();
    loop.Post([this, usage, intruders = (*meter)->Intruders()] {
      if (!intruders.empty() && outcome_.has_finished())
        *outcome_.mutable_failure() = SharedGpu(intruders);
      *outcome_.mutable_usage() = usage;
      ReportEnd();
      ended_();
    });
  });
}

}  // namespace trainbench::agent
