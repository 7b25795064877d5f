#include "agent/telemetry/meter.h"

#include <algorithm>

#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

constexpr const char* kMeasure = "measure";
constexpr const char* kNoGpu = "the run uses no GPU";

// CPU time comes in ticks of 10 ms. NVML's energy moves every 0.1 s, and its utilisation lags
// by 0.3 s.
constexpr double kShortestCpuSeconds = 0.2;
constexpr double kShortestLoadSeconds = 0.5;
constexpr double kShortestGpuSeconds = 1;
constexpr double kShortestEnergySeconds = 2;

}  // namespace

void Meter::Total::Add(const Reading<double>& stretch, double duration) {
  if (stretch.value) {
    amount += *stretch.value;
    seconds += duration;
  } else if (problem.empty()) {
    problem = stretch.problem;
  }
}

Meter::Meter(const System& system, pid_t pid, const Placement& placement, const NodeRole& role)
    : system_(system),
      placement_(placement),
      role_(role),
      processes_(system.root, pid),
      memory_(system, role.ranks),
      started_(system.now()),
      last_time_(started_) {
  if (role.agent) {
    rapl_.emplace(system.root);
    agent_.emplace(system.root, *role.agent);
  }
  if (!placement.gpu_uuid.empty()) watch_.emplace(system, placement.gpu_uuid);
  if (const auto use = processes_.Read()) last_cpu_seconds_ = use->cpu_seconds;
}

bool Meter::Measuring() const { return phase_ == kMeasure; }

Reading<double> Meter::GpuEnergy() const {
  if (placement_.gpu_uuid.empty()) return {.problem = kNoGpu};
  return system_.gpus->EnergyJoules(placement_.gpu_uuid);
}

void Meter::NoteProcesses(const std::optional<ProcessUse>& use) {
  folders_ = use ? use->folders : decltype(folders_)();
  // The first process is the agent's own child, whose stops the kernel reports exactly.
  std::set<std::string> stopped;
  for (size_t i = 1; i < folders_.size(); ++i) {
    const std::string pid = folders_[i].filename();
    if (use->stopped.contains(pid)) stopped.insert(pid);
    saw_pause_ = saw_pause_ || (stopped_.contains(pid) && !stopped.contains(pid));
  }
  stopped_ = std::move(stopped);
}

Reading<double> Meter::NeighbourSeconds() {
  const auto busy = agent_ ? NodeBusySeconds(system_.root) : std::nullopt;
  const auto ours = busy ? agent_->Read() : std::nullopt;
  const auto foreign = ours ? std::optional(*busy - ours->cpu_seconds) : std::nullopt;
  const auto before = std::exchange(last_foreign_seconds_, foreign);
  return {.value = foreign && before ? std::optional(*foreign - *before) : std::nullopt};
}

// RAPL counts whole packages.
std::string Meter::WhyEnergyIsNotOurs() const {
  constexpr double kIdleCpus = 0.1, kMostShare = 0.05;
  const Total& others = measured_.neighbour_seconds;
  if (role_.shared_by_slurm) return "the job shared its node, whose energy includes other jobs";
  const double ours = measured_.cpu_seconds.amount * role_.ranks;
  if (others.amount <= kIdleCpus * others.seconds + kMostShare * ours) return "";
  return "other processes ran on the node, and its energy includes theirs";
}

v1::Telemetry Meter::Advance() {
  const double now = system_.now();
  const double duration = now - std::exchange(last_time_, now);
  v1::Telemetry sample;
  sample.set_elapsed_s(now - started_);
  sample.set_phase(phase_);

  Reading<double> cpu_seconds{.problem = "the process was gone before its CPU time was read"};
  const std::optional<ProcessUse> use = processes_.Read();
  // The sum falls when a descendant is orphaned, which leaves this stretch unknown.
  if (use && last_cpu_seconds_ && use->cpu_seconds >= *last_cpu_seconds_) {
    cpu_seconds.value = use->cpu_seconds - *last_cpu_seconds_;
  }
  NoteProcesses(use);
  last_cpu_seconds_ = use ? std::optional(use->cpu_seconds) : std::nullopt;

  Reading<double> other_seconds;
  // Whoever runs on a sibling takes part of the core.
  std::vector<uint32_t> cores = placement_.cpus;
  cores.insert(cores.end(), placement_.siblings.begin(), placement_.siblings.end());
  const std::optional<double> busy = BusySeconds(system_.root, cores);
  if (busy && last_busy_seconds_ && cpu_seconds.value) {
    other_seconds.value = *busy - *last_busy_seconds_ - *cpu_seconds.value;
  }
  last_busy_seconds_ = busy;
  const Reading<double> neighbour_seconds = NeighbourSeconds();

  Reading<double> gpu_seconds{.problem = kNoGpu};
  if (!placement_.gpu_uuid.empty()) {
    gpu_seconds = system_.gpus->Utilisation(placement_.gpu_uuid);
    if (gpu_seconds.value) {
      sample.set_gpu_util(*gpu_seconds.value);
      *gpu_seconds.value *= duration;
    }
    system_.gpus->AddSensors(placement_.gpu_uuid, sample);
  }

  const Reading<double> cpu_joules =
      rapl_ ? rapl_->JoulesSinceLastCall()
            : Reading<double>{.problem = "another rank of this node reads RAPL"};

  const auto book = [&](Totals& totals) {
    totals.seconds += duration;
    totals.cpu_seconds.Add(cpu_seconds, duration);
    totals.gpu_seconds.Add(gpu_seconds, duration);
    totals.cpu_joules.Add(cpu_joules, duration);
    totals.other_seconds.Add(other_seconds, duration);
    totals.neighbour_seconds.Add(neighbour_seconds, duration);
  };
  book(since_sample_);
  if (Measuring()) book(measured_);
  if (Measuring() && watch_ && intruders_.empty()) intruders_ = watch_->Intruders();
  return sample;
}

void Meter::SetPhase(const std::string& phase) {
  if (Measuring() != (phase == kMeasure)) {
    Reading<double> joules = GpuEnergy();
    Advance();
    if (!Measuring()) {
      gpu_joules_on_entry_ = joules;
    } else if (!gpu_joules_on_entry_.value) {
      gpu_joules_.Add(gpu_joules_on_entry_, 0);
    } else {
      if (joules.value) *joules.value -= *gpu_joules_on_entry_.value;
      if (joules.value && *joules.value < 0)
        joules = {.problem = "the GPU's energy counter was reset"};
      gpu_joules_.Add(joules, 0);
    }
    // A run may end before its first sample. Reading on entry would delay other ranks' counters.
    if (Measuring() && !std::exchange(read_memory_at_work_, true)) memory_.Read(folders_, true);
  } else {
    NoteProcesses(processes_.Read());
    if (phase == "setup") memory_.Reset();  // A rank sets up anew after the trials of --batch max.
    memory_.Read(folders_, false);
  }
  if (phase == "warmup") {
    measured_ = {};
    gpu_joules_ = {};
  }
  phase_ = phase;
}

v1::Telemetry Meter::Sample() {
  v1::Telemetry sample = Advance();
  memory_.Read(folders_, Measuring() && !std::exchange(read_memory_at_work_, true));
  if (memory_.Bytes()) sample.set_ram_bytes(*memory_.Bytes());
  const Totals totals = std::exchange(since_sample_, {});
  if (const Total& cpu = totals.cpu_seconds; cpu.seconds >= kShortestCpuSeconds) {
    sample.set_cpu_util(CpuFraction(cpu));
  }
  if (const Total& energy = totals.cpu_joules; energy.amount > 0 && energy.seconds > 0) {
    sample.set_cpu_power_w(energy.amount / energy.seconds);
  }
  return sample;
}

// Whole ticks can add up to slightly more than the time that passed.
double Meter::CpuFraction(const Total& cpu) const {
  return std::min(1.0, cpu.amount / cpu.seconds / std::max<size_t>(1, placement_.cpus.size()));
}

v1::Usage Meter::Finish(uint64_t own_peak) {
  if (Measuring()) {
    SetPhase("");
  } else {
    Advance();
  }
  memory_.Read(folders_, false);
  memory_.NoteOwnPeak(own_peak);
  v1::Usage usage;
  const auto known = [&](const char* name, std::string problem, double shortest) {
    if (problem.empty() && measured_.seconds < shortest) {
      problem = Concat("the measured part was too short: this needs ", shortest, " s");
    }
    if (!problem.empty()) (*usage.mutable_missing())[name] = problem;
    return problem.empty();
  };
  const auto known_energy = [&](const char* name, const Total& joules) {
    return known(name, joules.problem, kShortestEnergySeconds) &&
           known(name, joules.amount > 0 ? "" : "the energy counter does not move", 0);
  };

  // A mean survives the loss of its last stretch, as when the process ends before it is read.
  const Total& cpu = measured_.cpu_seconds;
  const bool mostly_read = cpu.seconds >= std::max(measured_.seconds / 2, kShortestCpuSeconds);
  if (known("cpu_util", mostly_read ? "" : cpu.problem, kShortestCpuSeconds)) {
    usage.set_cpu_util(CpuFraction(cpu));
  }
  if (const Total& gpu = measured_.gpu_seconds;
      known("gpu_util", gpu.problem, kShortestGpuSeconds)) {
    usage.set_gpu_util(gpu.amount / gpu.seconds);
  }
  const std::optional<uint64_t> peak = memory_.PeakBytes();
  if (known("peak_ram_bytes", peak ? "" : "the process ended before it was read", 0)) {
    usage.set_peak_ram_bytes(*peak);
  }
  if (known_energy("gpu_energy_j", gpu_joules_)) usage.set_gpu_energy_j(gpu_joules_.amount);
  if (known_energy("cpu_energy_j", measured_.cpu_joules) &&
      known("cpu_energy_j", WhyEnergyIsNotOurs(), 0)) {
    usage.set_cpu_energy_j(measured_.cpu_joules.amount);
  }
  if (const Total& other = measured_.other_seconds; other.seconds >= kShortestLoadSeconds) {
    usage.set_other_load(std::max(0.0, CpuFraction(other)));
  }
  if (const Total& others = measured_.neighbour_seconds; others.seconds >= kShortestLoadSeconds) {
    usage.set_neighbour_cpus(std::max(0.0, others.amount / others.seconds));
  }
  return usage;
}

}  // namespace trainbench::telemetry
