#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct hwloc_topology;

namespace trainbench::telemetry {

struct Core {
  // Its hardware threads are split into those that we may use and the others.
  std::vector<uint32_t> cpus;
  std::vector<uint32_t> forbidden;
  int numa_node = 0;
  bool slow = false;  // It is an efficiency core of a hybrid processor.
};

// The machine as hwloc sees it. HWLOC_SYNTHETIC or HWLOC_XMLFILE describe another.
class Topology {
 public:
  explicit Topology(bool with_pci);

  // Returns the physical cores that have any of these CPUs, in the machine's order. A CPU that
  // hwloc does not know counts as a core of its own.
  std::vector<Core> CoresOf(const std::vector<uint32_t>& cpus) const;
  // Returns false if the device is unknown.
  bool IsNear(const Core& core, const std::string& pci_address) const;

 private:
  std::shared_ptr<hwloc_topology> machine_;  // It is null if hwloc cannot read the machine.
};

}  // namespace trainbench::telemetry
