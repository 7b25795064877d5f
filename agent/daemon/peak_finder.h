#pragma once

#include "agent/daemon/peak_probe.h"
#include "agent/daemon/products.h"

namespace trainbench::agent {

// Passes on the events of a node's ranks, and gives the end of each the peak that MFU is a share
// of. Only by then is it known in which types a script multiplies. The ends wait until all of the
// node's ranks have finished, so that measuring a peak disturbs none. It must live while Busy().
class PeakFinder {
 public:
  // `changed` is called when it may have ceased to be busy.
  PeakFinder(const Context& context, const v1::RunSpec& run, const v1::Prepared& prepared,
             const std::vector<telemetry::Placement>& placements, Emit emit,
             std::function<void()> changed);

  void Pass(v1::RunEvent event);
  // Lets the ends go at once, since a result is worth more than its MFU.
  void Stop(const std::string& why);
  bool Busy() const;

 private:
  struct LocalRank {
    telemetry::Placement place;  // On a CPU, that of all the node's ranks.
    std::string device_name;
    ProductTypes types;
    std::optional<v1::RunEvent> end;
  };

  void Continue();
  void SendEnds();
  bool HasMfu(const LocalRank& rank) const;
  std::optional<double> FromDataSheet(const LocalRank& rank, const std::string& type) const;
  v1::Peak PeakOf(const LocalRank& rank, const std::string& type) const;

  const Context& context_;
  run::Device device_;
  bool workload_counts_flops_;
  double share_of_place_ = 1;
  Emit emit_;
  std::function<void()> changed_;
  std::map<uint32_t, LocalRank> ranks_;
  // They are by the type, and the GPU's UUID if there is one.
  std::map<std::pair<std::string, std::string>, std::unique_ptr<PeakProbe>> probes_;
  std::optional<std::string> stopped_;  // It says why.
  Subscription deadline_;
};

}  // namespace trainbench::agent
