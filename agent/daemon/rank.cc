#include "agent/daemon/rank.h"

#include <unistd.h>

#include "agent/daemon/diagnosis.h"
#include "agent/daemon/rank_command.h"
#include "agent/telemetry/firmware.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {

Rank::Rank(const Context& context, v1::WorkerSpec spec,
           const std::vector<telemetry::Placement>& placements, int listener, pid_t computing_pid,
           Emit emit, std::function<void()> ended)
    : context_(context),
      rank_(spec.rank()),
      placement_(placements[rank_ % placements.size()]),
      on_accelerator_(DeviceOf(spec.run()) != run::Device::kCpu),
      has_own_cpus_(std::cmp_less_equal(placements.size(), context.hello.node().cpus_size())),
      emit_(std::move(emit)),
      ended_(std::move(ended)),
      watchdog_(context.config, RunsInPython(spec.run())),
      meter_(std::make_shared<std::optional<telemetry::Meter>>()) {
  constexpr int kEventDescriptor = 3;
  constexpr int kListenDescriptor = 4;
  outcome_.set_phase("setup");
  Command command = RankCommand(context, spec, placements);
  if (spec.has_rendezvous() && DeviceOf(spec.run()) == run::Device::kCuda) {
    nccl_.emplace(context, spec.rendezvous().own_address(), command);
  }
  environment_ = StoredEnvironment(context.hello.node(), spec, command);
  environment_.merge(telemetry::ChangedFirmware(context.system.root, context.hello.node()));
  if (listener >= 0) {
    command.descriptors[kListenDescriptor] = listener;
    spec.mutable_rendezvous()->set_listen_descriptor(kListenDescriptor);
  }
  child_ = std::make_unique<Child>(
      context.loop, command, kEventDescriptor, MessageToJson(spec) + '\n',
      Child::Callbacks{
          .event = [this](std::string_view line) { OnEvent(line); },
          .log = [this](const std::string& line) { Report(LogEvent(line)); },
          .exit = [this](const Exit& exit) { OnExit(exit); },
          .consume = [this](std::string_view line) { return nccl_ && nccl_->Consume(line); },
          .changed = [this] { CheckForPause(); }});
  const v1::Allocation& job = context.hello.allocation();
  telemetry::NodeRole role{.ranks = computing_pid != 0 ? 1 : static_cast<int>(placements.size()),
                           .shared_by_slurm = job.has_exclusive() && !job.exclusive()};
  if (rank_ % placements.size() == 0) role.agent = getpid();
  context.loop.Offload([meter = meter_, system = context.system,
                        pid = computing_pid != 0 ? computing_pid : Pid(), placement = placement_,
                        role] { meter->emplace(system, pid, placement, role); });
  if (spec.run().has_ceiling() || spec.run().has_collective()) {
    inspection_ = std::make_shared<std::optional<telemetry::Inspection>>();
    context.loop.Offload(
        [inspection = inspection_, system = context.system, gpu = placement_.gpu_uuid,
         with_ports = role.agent.has_value()] { inspection->emplace(system, gpu, with_ports); });
  }
  pause_ticker_ = context.loop.Every(PauseWatch::kIntervalSeconds, [this] { CheckForPause(); });
  ticker_ = context.loop.Every(1, [this] { Tick(); });
}

void Rank::Report(v1::RunEvent event) {
  event.set_rank(rank_);
  emit_(std::move(event));
}

void Rank::Stop(const v1::Failure& why) {
  if (!HasOutcome()) *outcome_.mutable_failure() = why;
  child_->Kill();
  if (!overdue_) Inspect();  // A sick GPU may keep the process from ever ending.
  LimitWaitForEnd();
}

// A process that is stuck in a driver survives SIGKILL, and so may the reading of its GPU. The run
// must end all the same, though the agent stays taken.
void Rank::LimitWaitForEnd() {
  if (overdue_) return;
  overdue_ = context_.loop.After(context_.config.silence_s, [this] { ReportEnd(); });
}

void Rank::ReportEnd() {
  if (std::exchange(reported_end_, true)) return;
  v1::RunEvent event;
  *event.mutable_rank_ended() = outcome_;
  Report(std::move(event));
}

void Rank::OnEvent(std::string_view line) {
  if (HasOutcome()) return;
  v1::WorkerEvent event;
  if (!JsonToMessage(line, event)) {
    return Stop(MakeFailure(
        Reason::kBadMessage,
        Concat("the worker wrote a torn or malformed event ('", ValidUtf8(line.substr(0, 80)),
               "'); check that worker and agent are of one release")));
  }
  if (const auto flood = watchdog_.Note(event, std::ssize(line))) return Stop(*flood);
  if (event.has_alive()) return pauses_.NoteHeartbeat(MonotonicSeconds());
  if (Thinner::Takes(event)) return thinner_.Add(std::move(event));
  thinner_.Flush();
  if (event.has_finished() || event.has_failure()) return SetOutcome(event);
  Relay(std::move(event));
}

void Rank::Relay(v1::WorkerEvent event) {
  if (event.has_phase()) {
    outcome_.set_phase(event.phase());
    if (event.phase() == "measure") pauses_.NoteMeasuring();
    if (event.phase() == "warmup") pauses_.NoteWarmingUp();
    context_.loop.Offload([meter = meter_, phase = event.phase()] { (*meter)->SetPhase(phase); });
    SampleUnderLoad();
  }
  if (event.has_started()) AddEnvironment(*event.mutable_started());
  v1::RunEvent relayed;
  *relayed.mutable_worker() = std::move(event);
  Report(std::move(relayed));
}

void Rank::SetOutcome(const v1::WorkerEvent& event) {
  // A pause also overrides a failure, since it may have made peers and timeouts give up.
  const v1::Finished& done = event.finished();
  const PauseWatch::Lifetime lifetime{done.setup_s() + done.warmup_s(),
                                      done.train_s() + done.test_s()};
  StopIfPaused(event.has_finished() ? std::optional(lifetime) : std::nullopt);
  if (HasOutcome()) return;
  if (event.has_finished()) *outcome_.mutable_finished() = done;
  if (event.has_failure()) {
    constexpr size_t kMostDetailBytes = 4000;
    v1::Failure& failure = *outcome_.mutable_failure() = event.failure();
    failure.set_detail(ValidUtf8(failure.detail().substr(0, kMostDetailBytes)));
    if (nccl_ && failure.reason() == Name(Reason::kTimeout))
      *failure.mutable_detail() += nccl_->TimeoutHint();
  }
  // The worker has nothing more to report, and tearing down a broken process group can hang.
  grace_ = context_.loop.After(event.has_finished() ? 10 : 1, [this] { Stop({}); });
}

void Rank::CheckForPause() {
  child_->CatchUpWithEvents();
  if (!HasOutcome()) StopIfPaused();
}

void Rank::StopIfPaused(std::optional<PauseWatch::Lifetime> lifetime) {
  frozen_ = telemetry::IsFrozen(context_.system.root, Pid());
  pauses_.Note({.now = MonotonicSeconds(),
                .slept_s = SleptSeconds(),
                .held = frozen_ || child_->Stopped(),
                .continued = child_->WasContinued()},
               lifetime);
  if (!pauses_.Pause().empty()) Stop(PauseFailure(pauses_.Pause()));
}

void Rank::Warn(const std::string& warning) {
  if (warning.empty()) return;
  v1::RunEvent event;
  event.mutable_worker()->set_warning(warning);
  Report(std::move(event));
}

void Rank::ReportMetric(const std::string& name, double value) {
  v1::RunEvent event;
  v1::Metric& metric = *event.mutable_worker()->mutable_metric();
  metric.set_name(name);
  metric.set_value(value);
  Report(std::move(event));
}

void Rank::AddEnvironment(v1::Started& started) {
  started.mutable_environment()->insert(environment_.begin(), environment_.end());
  if (context_.hello.node().slow_cores() > 0) ReportMetric("slow_cores", placement_.slow_cores);
  if (!nccl_) return;
  child_->CatchUpWithLog();
  nccl_->Describe(started);
  Warn(nccl_->Warning());
}

void Rank::Tick() {
  thinner_.Tick();
  if (const auto stall = watchdog_.Tick(outcome_.phase(), frozen_ || child_->Stopped()))
    Stop(*stall);
  context_.loop.Offload([this, meter = meter_, &loop = context_.loop] {
    v1::RunEvent event;
    *event.mutable_telemetry() = (*meter)->Sample();
    loop.Post([this, event, disturbance = Disturbance(**meter)] {
      Report(event);
      if (disturbance && !HasOutcome()) Stop(*disturbance);
    });
  });
  SampleUnderLoad();
}

void Rank::SampleUnderLoad() {
  if (!inspection_ || HasOutcome() || outcome_.phase() != "measure") return;
  context_.loop.Offload([inspection = inspection_] { (*inspection)->SampleUnderLoad(); });
}

void Rank::Inspect() {
  if (!inspection_) return;
  context_.loop.Offload([this, inspection = inspection_, &loop = context_.loop] {
    loop.Post([this, rows = (*inspection)->Report()] {
      outcome_.mutable_inspections()->Assign(rows.begin(), rows.end());
    });
  });
}

void Rank::OnExit(const Exit& exit) {
  ticker_ = pause_ticker_ = grace_ = nullptr;
  thinner_.Flush();
  if (!HasOutcome()) {
    const bool oom_kill =
        oom_kills_before_ && telemetry::OomKills(context_.system.root) > oom_kills_before_;
    *outcome_.mutable_failure() =
        DiagnoseExit(context_.hello, exit, oom_kill, child_->LastOutput());
  }
  LimitWaitForEnd();
  Inspect();
  const uint64_t own_peak = outcome_.finished().peak_ram_bytes();
  context_.loop.Offload([this, meter = meter_, &loop = context_.loop, own_peak] {
    const v1::Usage usage = (*meter)->Finish(own_peak);
    loop.Post([this, usage, disturbance = Disturbance(**meter)] { Conclude(usage, disturbance); });
  });
}

void Rank::Conclude(const v1::Usage& usage, const std::optional<v1::Failure>& disturbance) {
  *outcome_.mutable_usage() = usage;
  if (disturbance && outcome_.has_finished()) *outcome_.mutable_failure() = *disturbance;
  if (outcome_.has_finished()) {
    outcome_.mutable_finished()->clear_peak_ram_bytes();  // The usage has it, less what is shared.
    if (usage.has_neighbour_cpus()) ReportMetric("node_shared", SharedTheNode(usage) ? 1 : 0);
    Warn(WarningOnLoad(usage, context_.hello, has_own_cpus_));
  } else {
    BlameMemoryRequest(context_.hello, on_accelerator_, *outcome_.mutable_failure());
  }
  ReportEnd();
  ended_();
}

}  // namespace trainbench::agent
