#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "agent/telemetry/occupancy.h"
#include "agent/telemetry/placement.h"
#include "agent/telemetry/processes.h"
#include "agent/telemetry/rapl.h"
#include "agent/telemetry/system.h"
#include "trainbench/v1/events.pb.h"

namespace trainbench::telemetry {

// Measures what one rank uses. Calls block for up to some milliseconds and never fail: what cannot
// be read is absent. For one thread at a time.
class Meter {
 public:
  // Create it as soon as the process exists. RAPL covers the whole node, so only one rank of a
  // node should read it.
  Meter(const System& system, pid_t pid, const Placement& placement, bool reads_rapl);

  // Reads the counters on entering and leaving "measure", which may happen several times.
  void SetPhase(const std::string& phase);

  // Call it about once a second. Rates are those since the previous sample.
  v1::Telemetry Sample();

  // Who else was first seen to compute on the rank's GPU in the measured part; empty if nobody.
  const std::string& Intruders() const { return intruders_; }

  // Ends the measured part, if it still lasts. The process may be a zombie or gone.
  v1::Usage Finish();

 private:
  // A quantity summed over the stretches of time in which it could be read.
  struct Total {
    double amount = 0;
    double seconds = 0;
    // Why a stretch is missing.
    std::string problem;

    void Add(const Reading<double>& stretch, double duration);
  };

  struct Totals {
    double seconds = 0;
    Total cpu_seconds;
    Total gpu_seconds;
    Total cpu_joules;
    Total other_seconds;
  };

  bool Measuring() const;
  // Books the time since the previous call, and returns the momentary values.
  v1::Telemetry Advance();
  Reading<double> GpuEnergy() const;
  double CpuFraction(const Total& cpu) const;

  System system_;
  Placement placement_;
  ProcessTree processes_;
  std::optional<Rapl> rapl_;
  std::optional<GpuWatch> watch_;
  std::string intruders_;
  std::string phase_;

  double started_;
  double last_time_;
  std::optional<double> last_cpu_seconds_;
  std::optional<double> last_busy_seconds_;
  Reading<double> gpu_joules_on_entry_;

  Totals since_sample_;
  Totals measured_;
  Total gpu_joules_;
  std::optional<uint64_t> peak_ram_bytes_;
};

}  // namespace trainbench::telemetry
