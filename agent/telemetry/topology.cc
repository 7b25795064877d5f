#include "agent/telemetry/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <map>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::telemetry {
namespace {

using KindInfo = std::map<std::string, std::string>;

KindInfo InfoOnKind(hwloc_topology_t machine, int kind) {
  unsigned count = 0;
  hwloc_info_s* infos = nullptr;
  KindInfo info;
  hwloc_cpukinds_get_info(machine, kind, nullptr, nullptr, &count, &infos, 0);
  for (unsigned i = 0; i < count; ++i) info[infos[i].name] = infos[i].value;
  return info;
}

// hwloc lists the kinds from slow to fast. It also sets apart the favoured cores of an ordinary
// processor, which boost a few percent higher.
bool IsSlow(hwloc_topology_t machine, hwloc_const_cpuset_t cpus) {
  constexpr double kAlike = 0.85;
  const int fastest = hwloc_cpukinds_get_nr(machine, 0) - 1;
  const int kind = hwloc_cpukinds_get_by_cpuset(machine, cpus, 0);
  if (kind < 0 || kind == fastest) return false;
  KindInfo own = InfoOnKind(machine, kind), best = InfoOnKind(machine, fastest);
  if (!own["CoreType"].empty())
    return own["CoreType"] == "IntelAtom" && best["CoreType"] != "IntelAtom";
  for (const char* measure : {"LinuxCapacity", "FrequencyMaxMHz", "FrequencyBaseMHz"}) {
    const auto ours = ParseNumber<double>(own[measure]), most = ParseNumber<double>(best[measure]);
    if (ours && most && *ours != *most) return *ours < kAlike * *most;
  }
  return true;
}

}  // namespace

Topology::Topology(bool with_pci) {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) return;
  machine_.reset(raw, hwloc_topology_destroy);
  hwloc_topology_set_flags(
      raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (with_pci)
    hwloc_topology_set_type_filter(raw, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (hwloc_topology_load(raw) != 0) machine_.reset();
}

std::vector<Core> Topology::CoresOf(const std::vector<uint32_t>& cpus) const {
  hwloc_topology_t machine = machine_.get();
  // Cores are ordered by their first hardware thread, with the unknown ones last.
  std::map<uint64_t, Core> found;
  for (const uint32_t cpu : cpus) {
    hwloc_obj_t unit = machine != nullptr ? hwloc_get_pu_obj_by_os_index(machine, cpu) : nullptr;
    if (unit == nullptr) {
      found[uint64_t{UINT32_MAX} + cpu].cpus = {cpu};
      continue;
    }
    hwloc_obj_t whole = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, unit);
    hwloc_const_cpuset_t threads = whole != nullptr ? whole->cpuset : unit->cpuset;
    const int first = hwloc_bitmap_first(threads);
    const auto [entry, is_new] =
        found.try_emplace(hwloc_get_pu_obj_by_os_index(machine, first)->logical_index);
    if (!is_new) continue;
    Core& core = entry->second;
    core.numa_node = hwloc_bitmap_first(unit->nodeset);
    core.slow = IsSlow(machine, unit->cpuset);
    for (int thread = first; thread >= 0; thread = hwloc_bitmap_next(threads, thread)) {
      (std::ranges::count(cpus, thread) > 0 ? core.cpus : core.forbidden).push_back(thread);
    }
  }
  return Mapped(found, [](const auto& entry) { return entry.second; });
}

bool Topology::IsNear(const Core& core, const std::string& pci_address) const {
  hwloc_obj_t device =
      machine_ ? hwloc_get_pcidev_by_busidstring(machine_.get(), pci_address.c_str()) : nullptr;
  return device != nullptr &&
         hwloc_bitmap_isset(hwloc_get_non_io_ancestor_obj(machine_.get(), device)->cpuset,
                            core.cpus.front()) != 0;
}

}  // namespace trainbench::telemetry
