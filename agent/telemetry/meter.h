#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "agent/telemetry/memory.h"
#include "agent/telemetry/occupancy.h"
#include "agent/telemetry/placement.h"
#include "agent/telemetry/processes.h"
#include "agent/telemetry/rapl.h"
#include "agent/telemetry/system.h"

namespace trainbench::telemetry {

// What a rank shares its node with.
struct NodeRole {
  int ranks = 1;
  // One rank also reads what concerns the whole node. It gets the agent's process, from which all
  // of the run's processes descend.
  std::optional<pid_t> agent;
  // Slurm may give other jobs the rest of the node.
  bool shared_by_slurm = false;
};

// Measures what one rank uses. Calls block for up to some milliseconds and never fail: what cannot
// be read is absent. Not thread-safe.
class Meter {
 public:
  // Create it as soon as the process exists.
  Meter(const System& system, pid_t pid, const Placement& placement, const NodeRole& role);

  // Reads the counters on entering and leaving "measure", which may happen several times. A return
  // to "warmup" discards what was measured.
  void SetPhase(const std::string& phase);

  // Call it about once a second. Rates are those since the previous sample.
  v1::Telemetry Sample();

  // Names the first others seen to compute on the rank's GPU in the measured part, if any.
  const std::string& Intruders() const { return intruders_; }

  // Returns whether a process that the rank started was stopped, and has since continued.
  bool SawPause() const { return saw_pause_; }

  // Ends the measured part, if it still lasts. The process may be a zombie or gone. `own_peak` is
  // what it reported of its resident memory, or 0.
  v1::Usage Finish(uint64_t own_peak = 0);

 private:
  // A quantity summed over the stretches of time in which it could be read.
  struct Total {
    double amount = 0;
    double seconds = 0;
    std::string problem;  // It says why a stretch is missing.

    void Add(const Reading<double>& stretch, double duration);
  };

  struct Totals {
    double seconds = 0;
    Total cpu_seconds;
    Total gpu_seconds;
    Total cpu_joules;
    Total other_seconds;
    Total neighbour_seconds;
  };

  bool Measuring() const;
  // Books the time since the previous call, and returns the momentary values.
  v1::Telemetry Advance();
  void NoteProcesses(const std::optional<ProcessUse>& use);
  Reading<double> NeighbourSeconds();
  std::string WhyEnergyIsNotOurs() const;
  Reading<double> GpuEnergy() const;
  double CpuFraction(const Total& cpu) const;

  System system_;
  Placement placement_;
  NodeRole role_;
  ProcessTree processes_;
  std::optional<ProcessTree> agent_;
  MemoryGauge memory_;
  std::optional<Rapl> rapl_;
  std::optional<GpuWatch> watch_;
  std::string intruders_;
  std::string phase_;

  double started_;
  double last_time_;
  std::optional<double> last_cpu_seconds_;
  std::optional<double> last_busy_seconds_;
  std::optional<double> last_foreign_seconds_;
  std::vector<std::filesystem::path> folders_;
  std::set<std::string> stopped_;
  bool saw_pause_ = false;
  bool read_memory_at_work_ = false;
  Reading<double> gpu_joules_on_entry_;

  Totals since_sample_;
  Totals measured_;
  Total gpu_joules_;
};

}  // namespace trainbench::telemetry
