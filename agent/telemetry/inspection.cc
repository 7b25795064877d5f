#include "agent/telemetry/inspection.h"

#include <algorithm>

#include "agent/telemetry/infiniband.h"

namespace trainbench::telemetry {

Inspection::Inspection(const System& system, const std::string& gpu_uuid, bool with_ports)
    : system_(system), started_(system.now()) {
  if (!gpu_uuid.empty()) inspectors_ = system.gpus->Inspect(gpu_uuid);
  if (with_ports) std::ranges::move(InspectPorts(system.root), std::back_inserter(inspectors_));
}

void Inspection::SampleUnderLoad() {
  for (const auto& inspector : inspectors_) inspector->SampleUnderLoad();
}

std::vector<v1::Inspection> Inspection::Report() {
  std::vector<v1::Inspection> rows;
  for (const auto& inspector : inspectors_) {
    if (const auto row = inspector->Report(system_.now() - started_)) rows.push_back(*row);
  }
  return rows;
}

}  // namespace trainbench::telemetry
