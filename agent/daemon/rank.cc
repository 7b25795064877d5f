#include "agent/daemon/rank.h"

#include <unistd.h>

#include <csignal>

#include "agent/daemon/conditions.h"
#include "agent/daemon/network.h"
#include "agent/daemon/python.h"
#include "agent/telemetry/cgroup.h"
#include "agent/telemetry/meter.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {
namespace {

constexpr int kEventDescriptor = 3;
constexpr int kListenDescriptor = 4;
constexpr const char* kPausedChild = "paused in one of its processes";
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
  if (run.has_script() && !run.smt()) {
    // Its loader's processes would use them outside trainbench too.
    std::ranges::copy_if(place.siblings, std::back_inserter(command.cpus), [&](uint32_t cpu) {
      return std::ranges::binary_search(site.hello.node().cpus(), cpu);
    });
  }
  Words gpus;
  for (const telemetry::Placement& other : all) gpus.push_back(other.gpu_uuid);
  UsePython(site, run, gpus, command);
  return command;
}

v1::Failure Paused(const std::string& how) {
  return MakeFailure("interrupted",
                     "interrupted: the run was " + how + ", which would count as its time");
}

// Our own request was too small, which says nothing about the workload on that node.
void BlameMemoryRequest(const v1::Hello& hello, bool on_gpu, v1::Failure& failure) {
  const std::string detail = Lowercase(failure.detail());
  const auto mentions = [&](const char* word) { return detail.find(word) != std::string::npos; };
  if (failure.reason() != "out_of_memory" || !hello.allocation().memory_was_estimated() ||
      (on_gpu && (mentions("cuda") || mentions("gpu") || mentions("resource_exhausted")))) {
    return;
  }
  failure = MakeFailure("job_memory", "trainbench asked Slurm for too little memory (" +
                                          FormatBytes(hello.node().memory_bytes()) +
                                          "); ask for more with --mem: " + failure.detail());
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
      on_gpu_(spec.run().device() != "cpu"),
      has_own_cpus_(std::cmp_less_equal(placements.size(), site.hello.node().cpus_size())),
      slow_cores_(placements[rank_ % placements.size()].slow_cores),
      emit_(std::move(emit)),
      ended_(std::move(ended)),
      oom_kills_before_(telemetry::OomKills(site.system.root)),
      meter_(std::make_shared<std::optional<telemetry::Meter>>()) {
  outcome_.set_phase("setup");
  const telemetry::Placement& placement = placements[rank_ % placements.size()];
  Command command = WorkerCommand(site, spec.run(), placement, placements);
  if (spec.has_rendezvous() && spec.run().device() == "cuda") {
    nccl_.emplace(site, spec.rendezvous().own_address(), command);
  }
  if (in_python_ && !Environment("GLOO_SOCKET_IFNAME")) {
    // Gloo would take the network of the host's name, also for one node.
    command.environment["GLOO_SOCKET_IFNAME"] =
        InterfaceOfAddress(spec.has_rendezvous() ? spec.rendezvous().own_address() : kLoopback);
  }
  variables_ = TuningVariables(spec, command);
  if (spec.has_rendezvous()) {
    variables_["network"] = NetworkOfAddress(site.hello.node(), spec.rendezvous().own_address());
  }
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
          .consume = [this](std::string_view line) { return nccl_ && nccl_->Consume(line); },
          .changed = [this] { Look(); }});
  const v1::Allocation& job = site.hello.allocation();
  telemetry::Company company{.ranks = computer != 0 ? 1 : static_cast<int>(placements.size()),
                             .shared_by_slurm = job.has_exclusive() && !job.exclusive()};
  if (rank_ % placements.size() == 0) company.agent = getpid();
  site.loop.Offload([meter = meter_, system = site.system, pid = computer != 0 ? computer : Pid(),
                     placement, company] { meter->emplace(system, pid, placement, company); });
  looker_ = site.loop.Every(PauseWatch::kLookSeconds, [this] { Look(); });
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
  v1::WorkerEvent event;
  if (!JsonToMessage(line, event)) {
    return Stop(
        MakeFailure("bad_message", "the worker wrote a torn or malformed event ('" +
                                       ValidUtf8(line.substr(0, 80)) +
                                       "'); check that worker and agent are of one release"));
  }
  if (!Thinner::Takes(event)) event_allowance_ -= std::ssize(line) + 64;
  if (event_allowance_ < 0) {
    return Stop(
        MakeFailure("bad_message", "the worker wrote a flood of events; report less often"));
  }
  has_spoken_ = true;
  silent_ticks_ = 0;
  if (event.has_alive()) {
    pauses_.NoteHeartbeat();
    if (std::exchange(progress_, event.alive().progress()) != progress_) stuck_ticks_ = 0;
    return;
  }
  stuck_ticks_ = 0;
  if (Thinner::Takes(event)) return thinner_.Add(std::move(event));
  thinner_.Flush();
  if (event.has_finished() || event.has_failure()) return SetOutcome(event);
  Relay(std::move(event));
}

void Rank::Relay(v1::WorkerEvent event) {
  if (event.has_phase()) {
    outcome_.set_phase(event.phase());
    if (event.phase() == "measure") pauses_.NoteMeasuring();
    site_.loop.Offload([meter = meter_, phase = event.phase()] { (*meter)->SetPhase(phase); });
  }
  if (event.has_started()) Complete(*event.mutable_started());
  v1::RunEvent relayed;
  *relayed.mutable_worker() = std::move(event);
  Report(std::move(relayed));
}

void Rank::SetOutcome(const v1::WorkerEvent& event) {
  // After a pause a failure is none either, since peers and timeouts will have run out.
  const v1::Finished& done = event.finished();
  const PauseWatch::Lifetime lifetime{done.setup_s() + done.warmup_s(),
                                      done.train_s() + done.test_s()};
  StopIfPaused(event.has_finished() ? std::optional(lifetime) : std::nullopt);
  if (HasOutcome()) return;
  if (event.has_finished()) *outcome_.mutable_finished() = done;
  if (event.has_failure()) {
    const v1::Failure& failure = event.failure();
    std::string detail = ValidUtf8(failure.detail().substr(0, kMostDetailBytes));
    if (nccl_ && failure.reason() == "timeout") detail += nccl_->Whereabouts();
    *outcome_.mutable_failure() = MakeFailure(failure.reason(), detail, failure.echo());
  }
  // All is said, and tearing down a broken process group can hang.
  grace_ = site_.loop.After(event.has_finished() ? 10 : 1, [this] { Stop({}); });
}

void Rank::Look() {
  child_->CatchUpWithEvents();
  if (!HasOutcome()) StopIfPaused();
}

void Rank::StopIfPaused(std::optional<PauseWatch::Lifetime> lifetime) {
  frozen_ = telemetry::IsFrozen(site_.system.root, Pid());
  pauses_.Note({.now = MonotonicSeconds(),
                .slept_s = SleptSeconds(),
                .held = frozen_ || child_->Stopped(),
                .continued = child_->WasContinued()},
               lifetime);
  if (!pauses_.Pause().empty()) Stop(Paused(pauses_.Pause()));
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

void Rank::Complete(v1::Started& started) {
  started.mutable_environment()->insert(variables_.begin(), variables_.end());
  if (site_.hello.node().slow_cores() > 0) ReportMetric("slow_cores", slow_cores_);
  if (!nccl_) return;
  child_->CatchUpWithLog();
  nccl_->Describe(started);
  Warn(nccl_->Warning());
}

void Rank::StopIfStalled() {
  const Settings& settings = site_.settings;
  const auto stop = [this](const auto&... why) {
    Stop(MakeFailure("no_progress", Concat("no progress: ", why...)));
  };
  // Loading LibTorch from a cold network filesystem can take minutes, before the first word.
  // In Python, an import, a load or a compilation can hold the interpreter's lock for as long.
  const bool must_speak = has_spoken_ && (!in_python_ || outcome_.phase() == "measure");
  if ((must_speak || frozen_ || child_->Stopped()) &&
      ++silent_ticks_ > std::max(2.0, settings.silence_s)) {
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
  thinner_.Tick();
  StopIfStalled();
  site_.loop.Offload([this, meter = meter_, &loop = site_.loop] {
    v1::RunEvent event;
    *event.mutable_telemetry() = (*meter)->Sample();
    loop.Post([this, event, intruders = (*meter)->Intruders(), paused = (*meter)->SawPause()] {
      Report(event);
      if (paused && !HasOutcome()) Stop(Paused(kPausedChild));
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
      telemetry::OomKills(site_.system.root) > oom_kills_before_) {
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
  looker_.reset();
  thinner_.Flush();
  grace_.reset();
  if (!HasOutcome()) *outcome_.mutable_failure() = Autopsy(exit);
  AwaitEnd();
  site_.loop.Offload(
      [this, meter = meter_, &loop = site_.loop, own_peak = outcome_.finished().peak_ram_bytes()] {
        const v1::Usage usage = (*meter)->Finish(own_peak);
        loop.Post([this, usage, intruders = (*meter)->Intruders(), paused = (*meter)->SawPause()] {
          if (!intruders.empty() && outcome_.has_finished())
            *outcome_.mutable_failure() = SharedGpu(intruders);
          if (paused && outcome_.has_finished()) *outcome_.mutable_failure() = Paused(kPausedChild);
          Conclude(usage);
          ended_();
        });
      });
}

void Rank::Conclude(const v1::Usage& usage) {
  *outcome_.mutable_usage() = usage;
  if (outcome_.has_failure()) BlameMemoryRequest(site_.hello, on_gpu_, *outcome_.mutable_failure());
  if (outcome_.has_finished()) {
    outcome_.mutable_finished()->clear_peak_ram_bytes();  // The usage has it, less what is shared.
    if (usage.has_neighbour_cpus()) ReportMetric("node_shared", SharedTheNode(usage) ? 1 : 0);
    const std::string& node = site_.hello.allocation().node_name();
    Warn(WarningOnLoad(usage, node.empty() ? site_.hello.name() : node, has_own_cpus_));
  }
  ReportEnd();
}

}  // namespace trainbench::agent
