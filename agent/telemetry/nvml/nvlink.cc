// The test "nvlink".
#include <algorithm>
#include <map>
#include <set>

#include "agent/telemetry/nvml/inspectors.h"
#include "agent/telemetry/reading.h"

namespace trainbench::telemetry {
namespace {

using nvml_abi::kSuccess;

struct Links {
  std::set<unsigned> up, down;
  bool to_switch = false;
  int status = kSuccess;  // Otherwise some link could not be read.
};

Links ReadLinks(const NvmlDevice& gpu) {
  Links links;
  for (unsigned link = 0; link < nvml_abi::kMostLinks; ++link) {
    int active = 0, peer = 0;
    const int status = gpu(NVML(nvmlDeviceGetNvLinkState), link, &active);
    if (Lacks(status) || status == nvml_abi::kInvalidArgument) continue;
    if (status != kSuccess) return {.status = status};
    (active == nvml_abi::kEnabled ? links.up : links.down).insert(link);
    if (active == nvml_abi::kEnabled && links.up.size() == 1) {
      links.to_switch = gpu(NVML(nvmlDeviceGetNvLinkRemoteDeviceType), link, &peer) == kSuccess &&
                        peer == nvml_abi::kLinkToSwitch;
    }
  }
  return links;
}

// Damaged packets are sent again, and a link that has too many of them is trained anew.
struct Errors {
  uint64_t damaged = 0, recoveries = 0;
};

// Each generation of NVLink answers only some of these, and the oldest no field at all.
Reading<Errors> ReadErrors(const NvmlDevice& gpu, unsigned link) {
  using namespace nvml_abi;
  std::vector<FieldValue> fields;
  for (const unsigned field : {kFieldLinkReplays, kFieldLinkRecoveries, kFieldLinkCrcErrors,
                               kFieldLink5BadPackets, kFieldLink5Recoveries}) {
    fields.push_back({.field = field, .scope = link, .status = kNotSupported});
  }
  std::optional<Errors> errors;
  const auto add = [&](bool is_recovery, uint64_t count) {
    if (!errors) errors = Errors{};
    (is_recovery ? errors->recoveries : errors->damaged) += count;
  };
  int status = gpu(NVML(nvmlDeviceGetFieldValues), fields.size(), fields.data());
  for (const FieldValue& it : fields) {
    if (status != kSuccess || it.status != kSuccess) continue;
    add(it.field == kFieldLinkRecoveries || it.field == kFieldLink5Recoveries,
        it.type == kUnsignedInt ? static_cast<unsigned>(it.value) : it.value);
  }
  if (errors) return {.value = errors};
  for (const int counter : {kLinkReplays, kLinkRecoveries, kLinkFlitErrors, kLinkDataErrors}) {
    unsigned long long count = 0;
    status = gpu(NVML(nvmlDeviceGetNvLinkErrorCounter), link, counter, &count);
    if (status == kSuccess) add(counter == kLinkRecoveries, count);
  }
  if (errors) return {.value = errors};
  return {.problem = CannotRead(gpu, "the error counters of its NVLinks", status)};
}

// Returns the links of the node's other GPUs of this model, as far as this process may see them.
std::vector<Links> LinksOfSiblings(const NvmlDevice& gpu) {
  std::vector<Links> all;
  unsigned count = 0;
  gpu.nvml(NVML(nvmlDeviceGetCount_v2), &count);
  for (unsigned index = 0; index < count; ++index) {
    NvmlDevice other{gpu.nvml};
    if (gpu.nvml(NVML(nvmlDeviceGetHandleByIndex_v2), index, &other.handle) == kSuccess &&
        other.handle != gpu.handle &&
        other.Text(NVML(nvmlDeviceGetName)) == gpu.Text(NVML(nvmlDeviceGetName))) {
      all.push_back(ReadLinks(other));
    }
  }
  return all;
}

// A link that is down need be no fault: a card may have no bridge, some models leave links unused,
// and a virtual machine loses those to the GPUs of other guests.
size_t ExpectedLinks(const NvmlDevice& gpu, const Links& links) {
  constexpr size_t kOfExportModels = 8;
  const size_t up = links.up.size(), all = up + links.down.size();
  if (links.down.empty()) return up;
  if (links.to_switch) {
    const std::string name = gpu.Text(NVML(nvmlDeviceGetName));
    const bool has_fewer = name.find("A800") != name.npos || name.find("H800") != name.npos;
    if (!has_fewer) return all;
    return std::clamp(kOfExportModels, up, all);
  }
  const bool is_direct = up > 0 && !gpu.InVirtualMachine();
  // Both ends of a direct link lose it, but boards and bridges join GPUs by even numbers of links.
  size_t expected = is_direct && up > 1 ? up + up % 2 : up;
  for (const Links& other : LinksOfSiblings(gpu)) {
    if (is_direct || other.to_switch) expected = std::max(expected, other.up.size());
  }
  return expected;
}

class NvLink final : public Inspector {
 public:
  NvLink(const NvmlDevice& gpu, const std::string& uuid)
      : Inspector("nvlink", uuid), gpu_(gpu), before_(ReadLinks(gpu)) {
    for (const unsigned link : before_.up) errors_before_[link] = ReadErrors(gpu, link);
  }

 private:
  static constexpr double kDamagedPerMinute = 1000;
  static constexpr const char* kRemedy =
      "; reset the GPUs with nvidia-smi -r, and if it happens again, have the GPU or its bridge "
      "reseated";

  std::optional<Findings> Examine(double seconds) override {
    if (gpu_.IsDivided()) return std::nullopt;  // MIG switches the links off.
    if (before_.status == kSuccess && before_.up.empty() && before_.down.empty())
      return std::nullopt;
    const Links after = ReadLinks(gpu_);
    if (const int status = std::max(before_.status, after.status); status != kSuccess)
      return Findings{.unread = {CannotRead(gpu_, "the state of its NVLinks", status)}};
    const size_t expected = std::max(before_.up.size(), ExpectedLinks(gpu_, after));
    if (expected == 0) return std::nullopt;
    Findings found{.value = after.up.size(), .reference = expected, .unit = "links"};
    if (after.up.size() < expected) {
      found.faults.push_back(
          Concat(after.up.size(), " of its ", expected, " NVLinks are up",
                 before_.up.size() > after.up.size()
                     ? Concat(", and ", before_.up.size(), " were before the run")
                     : "",
                 " (down: ", Join(after.down, ", "), ")", kRemedy));
    }
    JudgeErrors(after, seconds, found);
    return found;
  }

  void JudgeErrors(const Links& links, double seconds, Findings& found) const {
    Words sick;
    for (const auto& [link, before] : errors_before_) {
      if (!links.up.contains(link)) continue;
      const Reading<Errors> after = before.value ? ReadErrors(gpu_, link) : before;
      if (!after.value) {
        found.unread = {after.problem};
        continue;
      }
      const uint64_t recoveries = Growth(before.value->recoveries, after.value->recoveries);
      const uint64_t damaged = Growth(before.value->damaged, after.value->damaged);
      if (recoveries > 0) {
        sick.push_back(Concat("NVLink ", link, " had to recover ", Counted(recoveries, "time")));
      } else if (IsFlood(damaged, seconds, kDamagedPerMinute)) {
        sick.push_back(Concat("NVLink ", link, " had ", damaged, " CRC errors and replays"));
      }
    }
    if (!sick.empty()) found.faults.push_back(Concat(Join(sick, ", "), " in this run", kRemedy));
  }

  NvmlDevice gpu_;
  Links before_;
  std::map<unsigned, Reading<Errors>> errors_before_;
};

}  // namespace

std::unique_ptr<Inspector> InspectNvLink(const NvmlDevice& gpu, const std::string& uuid) {
  return std::make_unique<NvLink>(gpu, uuid);
}

}  // namespace trainbench::telemetry
