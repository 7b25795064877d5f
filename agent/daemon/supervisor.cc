#include "agent/daemon/supervisor.h"

#include <unistd.h>

#include <csignal>
#include <set>
#include <utility>

#include "agent/daemon/diagnosis.h"
#include "agent/daemon/python.h"
#include "agent/daemon/resolve.h"
#include "common/protocol/data_command.h"
#include "common/protocol/json.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {
namespace {

// NVML's readings lag, so the run before this one can seem to go on for a moment.
constexpr int kGpuAttempts = 20;
constexpr double kGpuRetrySeconds = 0.25;

// A first rank that computes for all of the node's ranks gets all their cores.
void PoolCores(std::vector<telemetry::Placement>& placements) {
  std::set<uint32_t> all, siblings;
  for (const telemetry::Placement& place : placements) {
    all.insert(place.cpus.begin(), place.cpus.end());
    siblings.insert(place.siblings.begin(), place.siblings.end());
  }
  for (telemetry::Placement& place : placements) {
    place.cpus.assign(all.begin(), all.end());
    place.siblings.assign(siblings.begin(), siblings.end());
  }
}

// Masks secrets in every text that can quote what a process was given.
void Scrub(const Secrets& secrets, v1::RunEvent& event) {
  const auto scrub = [&](std::string* text) { *text = secrets.Scrub(std::move(*text)); };
  if (event.has_log()) scrub(event.mutable_log());
  if (event.has_progress()) scrub(event.mutable_progress());
  if (event.worker().has_warning()) scrub(event.mutable_worker()->mutable_warning());
  if (event.rank_ended().has_failure())
    scrub(event.mutable_rank_ended()->mutable_failure()->mutable_detail());
  if (event.released().has_failure())
    scrub(event.mutable_released()->mutable_failure()->mutable_detail());
}

}  // namespace

Supervisor::Supervisor(const Context& context, v1::Assignment assignment, RunAccess access,
                       Emit emit)
    : context_(context),
      assignment_(std::move(assignment)),
      access_(std::move(access)),
      secrets_(assignment_.secrets()),
      emit_([this, emit = std::move(emit)](v1::RunEvent event) {
        Scrub(secrets_, event);
        emit(std::move(event));
      }) {
  if (RunsInPython(assignment_.spec())) {
    Attempt(Reason::kRefused, [this] {
      v1::RunSpec& run = *assignment_.mutable_spec();
      AdmitPython(context_.config.python, run);
      if (!run.script().trace().empty() && assignment_.first_rank() == 0)
        AdmitTrace(context_.config.python, *run.mutable_script());
    });
  }
  if (!failure_) Attempt(Reason::kBadData, [this] { PrepareData(); });
}

void Supervisor::Attempt(Reason reason, const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    Stop(MakeFailure(reason, ValidUtf8(error.what())));
  }
}

void Supervisor::Report(v1::RunEvent event) {
  event.set_rank(assignment_.first_rank());
  emit_(std::move(event));
}

void Supervisor::PrepareData() {
  const auto command = DataCommand(secrets_.Revealed(assignment_.spec()), context_.config.cache);
  if (!command) return OnDataReady();
  data_program_ = std::make_unique<Child>(
      context_.loop, *command, STDOUT_FILENO, "",
      Child::Callbacks{.event = [this](std::string_view line) { OnDataEvent(line); },
                       .log = [this](const std::string& line) { Report(LogEvent(line)); },
                       .exit = [this](const Exit& exit) { OnDataExit(exit); }});
  ++live_processes_;
  data_ticker_ = context_.loop.Every(1, [this] {
    if (++data_silent_ticks_ <= context_.config.stuck_s) return;
    Stop(MakeFailure(
        Reason::kNoProgress,
        Concat("no progress: preparing the data got nothing done in ", context_.config.stuck_s,
               " s; check its filesystem, or raise the agent's --stuck")));
  });
}

void Supervisor::OnDataEvent(std::string_view line) {
  v1::DataEvent event;
  if (!JsonToMessage(line, event)) return;  // The program's exit will report it.
  data_silent_ticks_ = 0;
  if (event.has_prepared()) data_ = event.prepared();
  if (const std::string& how = event.prepared().understanding(); !how.empty()) {
    Report(LogEvent("data: " + how));
  }
  if (event.has_failure() && !failure_) failure_ = event.failure();
  if (!event.has_progress()) return;
  v1::RunEvent progress;
  progress.set_progress(event.progress());
  Report(std::move(progress));
}

void Supervisor::OnDataExit(const Exit& exit) {
  --live_processes_;
  data_ticker_.reset();
  if (data_ && !failure_) return Attempt(Reason::kBadData, [this] { OnDataReady(); });
  const bool by_slurm = exit.signal == SIGTERM && context_.hello.has_allocation();
  Stop(MakeFailure(by_slurm ? Reason::kInterrupted : Reason::kBadData,
                   Concat("trainbench-data ", exit.Describe(), data_program_->LastOutput())));
}

void Supervisor::OnDataReady() {
  data_s_ = MonotonicSeconds() - started_at_;
  if (OnGpu(assignment_.spec())) return AwaitGpus(kGpuAttempts);
  Prepare({context_.hello.node()});
}

void Supervisor::AwaitGpus(int attempts_left) {
  ++live_processes_;
  context_.loop.Offload([this, attempts_left, system = context_.system,
                         node = context_.hello.node(), ranks = assignment_.spec().ranks_per_node(),
                         &loop = context_.loop] {
    loop.Post([this, attempts_left, gpus = telemetry::ChooseGpus(system, node, ranks)] {
      --live_processes_;
      if (failure_) return ReleaseIfDone();
      if (gpus.problem.empty()) return Attempt(Reason::kBadData, [&] { Prepare(gpus); });
      if (attempts_left == 0) return Stop(BusyGpuFailure(gpus.problem));
      gpu_retry_ =
          context_.loop.After(kGpuRetrySeconds, [=, this] { AwaitGpus(attempts_left - 1); });
    });
  });
}

void Supervisor::Prepare(const telemetry::GpuChoice& gpus) {
  const v1::RunSpec& run = assignment_.spec();
  auto [spec, prepared, tokens_per_sample] = Resolve(run, data_);
  tokens_per_sample_ = tokens_per_sample;
  // Secrets are revealed only now, so that the work's hash does not depend on them.
  if (run.has_script()) *spec.mutable_run() = secrets_.Revealed(spec.run());
  prepared.set_data_s(data_s_);
  for (const std::string& warning : gpus.warnings) prepared.add_warnings(warning);
  spec.set_memory_limit_bytes(context_.hello.node().memory_bytes() / run.ranks_per_node());
  Place(gpus.node, prepared);
  if (RankCount(run) > 1) ArrangeRendezvous(spec, prepared);
  spec_ = std::move(spec);
  peaks_.emplace(context_, run, prepared, placements_, emit_, [this] { ReleaseIfDone(); });
  v1::RunEvent event;
  *event.mutable_prepared() = prepared;
  Report(std::move(event));
  if (run.nodes() == 1) Launch(prepared.store_host(), prepared.store_port());
}

void Supervisor::Place(const v1::Node& node, v1::Prepared& prepared) {
  const v1::RunSpec& run = assignment_.spec();
  const run::Device device = DeviceOf(run).value_or(run::Device::kCpu);
  placements_ = telemetry::PlaceRanks(node, {.ranks = static_cast<int>(run.ranks_per_node()),
                                             .threads = static_cast<int>(run.threads()),
                                             .smt = run.smt(),
                                             .gpus = OnGpu(run)});
  if (EngineTraitsOf(run).first_rank_computes) PoolCores(placements_);
  for (const telemetry::Placement& placement : placements_) {
    v1::RankPlace& place = *prepared.add_ranks();
    place.set_rank(assignment_.first_rank() + prepared.ranks_size() - 1);
    place.mutable_cpus()->Add(placement.cpus.begin(), placement.cpus.end());
    place.set_device_name(device == run::Device::kCpu ? node.cpu_model() : TraitsOf(device).label);
    place.set_device_uuid(placement.gpu_uuid);
    for (const v1::Gpu& gpu : node.gpus()) {
      if (gpu.uuid() == placement.gpu_uuid) place.set_device_name(gpu.name());
    }
  }
  for (const std::string& warning : WarningsOnCores(run, node, placements_)) {
    prepared.add_warnings(warning);
  }
}

std::string Supervisor::OwnAddress() const {
  if (assignment_.spec().nodes() == 1) return kLoopback;
  if (!context_.config.interface.empty()) return AddressOfInterface(context_.config.interface);
  return AddressForPeers(context_.hello.node(), assignment_, access_.coordinator_address);
}

void Supervisor::ArrangeRendezvous(v1::WorkerSpec& spec, v1::Prepared& prepared) {
  const std::string address = OwnAddress();
  spec.mutable_rendezvous()->set_own_address(address);
  spec.mutable_rendezvous()->set_secret(access_.secret);
  spec.mutable_rendezvous()->set_timeout_s(context_.config.collective_timeout_s);
  if (assignment_.first_rank() != 0) return;
  store_ = Listen(address);
  prepared.set_store_host(address);
  prepared.set_store_port(store_.port);
}

void Supervisor::Launch(const std::string& store_host, uint32_t store_port) {
  if (!spec_ || failure_ || !ranks_.empty()) return;
  if (spec_->has_rendezvous()) {
    spec_->mutable_rendezvous()->set_store_host(store_host);
    spec_->mutable_rendezvous()->set_store_port(store_port);
  }
  Attempt(Reason::kWorkerMissing, [this] {
    while (ranks_.size() < placements_.size()) {
      spec_->set_rank(assignment_.first_rank() + ranks_.size());
      const Descriptor listener = std::move(store_.socket);  // Only the first rank gets it.
      const pid_t computing_pid =
          EngineTraitsOf(spec_->run()).first_rank_computes && !ranks_.empty() ? ranks_[0]->Pid()
                                                                              : 0;
      ranks_.push_back(
          std::make_unique<Rank>(context_, *spec_, placements_, listener.Get(), computing_pid,
                                 std::bind_front(&Supervisor::OnRankEvent, this), [this] {
                                   --live_processes_;
                                   ReleaseIfDone();
                                 }));
      ++live_processes_;
    }
  });
}

void Supervisor::OnRankEvent(v1::RunEvent event) {
  if (event.rank_ended().has_finished() && tokens_per_sample_ > 0) {
    v1::Finished& finished = *event.mutable_rank_ended()->mutable_finished();
    finished.set_tokens(finished.samples() * tokens_per_sample_);
  }
  peaks_->Pass(std::move(event));
}

void Supervisor::Stop(const v1::Failure& why) {
  if (!failure_) failure_ = why;
  gpu_retry_.reset();
  if (data_program_) data_program_->Terminate();
  if (peaks_) peaks_->Stop("the run was stopped first");
  for (const auto& rank : ranks_) rank->Stop(why);
  ReleaseIfDone();
}

void Supervisor::ReleaseIfDone() {
  if (live_processes_ > 0 || (peaks_ && peaks_->Busy()) || std::exchange(released_, true)) return;
  v1::RunEvent event;
  v1::Released& released = *event.mutable_released();
  if (failure_) *released.mutable_failure() = *failure_;
  Report(std::move(event));
}

}  // namespace trainbench::agent
