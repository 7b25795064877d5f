#pragma once

#include "agent/telemetry/inspector.h"
#include "agent/telemetry/system.h"

namespace trainbench::telemetry {

// Asks a rank's hardware what is wrong with it, before, during and after a run. Calls block and
// never fail. Not thread-safe.
class Inspection {
 public:
  // `gpu_uuid` is empty for a rank without a GPU. One rank of each node takes its ports too.
  Inspection(const System& system, const std::string& gpu_uuid, bool with_ports);

  void SampleUnderLoad();
  // Judges all that has happened so far. It may be called again later.
  std::vector<v1::Inspection> Report();

 private:
  System system_;  // It keeps the driver's library open for the inspectors.
  double started_;
  Inspectors inspectors_;
};

}  // namespace trainbench::telemetry
