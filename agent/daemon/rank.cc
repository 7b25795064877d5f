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

Command WorkerCommand(const Site& site, const v1::RunSpec& run, const telemetry::Placement& place) {
  const std::string threads = std::to_string(run.threads());
  Command command{.arguments = {site.settings.worker},
                  .environment = {{"OMP_NUM_THREADS", threads},
                                  {"MKL_NUM_THREADS", threads},
                                  {"CUDA_VISIBLE_DEVICES", place.gpu_uuid}},
                  .cpus = place.cpus};
  if (!site.settings.interface.empty()) {
    command.environment["NCCL_SOCKET_IFNAME"] = "=" + site.settings.interface;
  }
  if (RunsInPython(run)) UsePython(site, run, command);
  return command;
}

}  // namespace

Rank::Rank(const Site& site, v1::WorkerSpec spec, const telemetry::Placement& placement,
           int listener, pid_t computer, Emit emit, std::function<void()> ended)
    : site_(site),
      rank_(spec.rank()),
      in_python_(RunsInPython(spec.run())),
      emit_(std::move(emit)),
      ended_(std::move(ended)),
      oom_kills_before_(telemetry::OomKills(site.system)),
      meter_(std::make_shared<std::optional<telemetry::Meter>>()) {
  outcome_.set_phase("setup");
  Command command = WorkerCommand(site, spec.run(), placement);
  if (listener >= 0) {
    command.descriptors[kListenDescriptor] = listener;
    spec.mutable_rendezvous()->set_listen_descriptor(kListenDescriptor);
  }
  child_ = std::make_unique<Child>(
      site.loop, command, kEventDescriptor, MessageToJson(spec) + '\n',
      Child::Callbacks{.event = [this](std::string_view line) { OnEvent(line); },
                       .log = [this](const std::string& line) { Report(LogEvent(line)); },
                       .exit = [this](const Exit& exit) { OnExit(exit); }});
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
      *outcome_.mutable_failure() =
          MakeFailure(failure.reason(), ValidUtf8(failure.detail().substr(0, kMostDetailBytes)),
                      failure.echo());
    }
    // All is said, and tearing down a broken process group can hang.
    grace_ = site_.loop.After(event.has_finished() ? 10 : 1, [this] { Stop({}); });
    return;
  }
  if (event.has_phase()) {
    outcome_.set_phase(event.phase());
    site_.loop.Offload([meter = meter_, phase = event.phase()] { (*meter)->SetPhase(phase); });
  }
  Report(std::move(relayed));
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
    loop.Post([this, event] { Report(event); });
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
    loop.Post([this, usage = (*meter)->Finish()] {
      *outcome_.mutable_usage() = usage;
      ReportEnd();
      ended_();
    });
  });
}

}  // namespace trainbench::agent
