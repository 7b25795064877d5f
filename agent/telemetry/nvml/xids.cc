// The test "xid". The driver reports each error of a GPU as an event with a number, its Xid.
#include <algorithm>
#include <set>

#include "agent/telemetry/nvml/inspectors.h"

namespace trainbench::telemetry {
namespace {

using nvml_abi::kSuccess;

constexpr const char* kReset =
    "reset the GPU with nvidia-smi -r, and have it replaced if that happens again";
constexpr const char* kReseat = "restart the node, and have the GPU's seating and power checked";

struct Fault {
  unsigned long long first, last;
  const char* meaning;
  const char* remedy = kReset;
};

constexpr Fault kFaults[] = {
    {48, 48, "an uncorrectable ECC error"},
    {61, 62, "its microcontroller stopped"},
    {63, 63, "faulty memory must be remapped"},
    {64, 64, "faulty memory could not be remapped", "have the GPU replaced"},
    {74, 74, "an NVLink error"},
    {79, 79, "it fell off the bus", kReseat},
    {92, 92, "a flood of corrected ECC errors"},
    {94, 95, "an uncorrectable error of its memory"},
    {110, 110, "a security fault"},
    {119, 120, "its system processor failed"},
    {140, 140, "an ECC error from which it did not recover"},
    {143, 143, "it failed to initialise"},
    {155, 155, "an NVLink went down"}};

// A program causes these, by a bad access or by being killed; it may be another user's.
constexpr unsigned long long kOfPrograms[] = {8, 11, 13, 25, 31, 43, 45, 68, 69};

class Xids final : public Inspector {
 public:
  Xids(const NvmlDevice& gpu, const std::string& uuid) : Inspector("xid", uuid), gpu_(gpu) {
    status_ = gpu.nvml(NVML(nvmlEventSetCreate), &set_);
    if (status_ != kSuccess) set_ = nullptr;
    if (set_) status_ = gpu(NVML(nvmlDeviceRegisterEvents), nvml_abi::kXidEvent, set_);
  }
  ~Xids() override {
    if (set_) gpu_.nvml(NVML(nvmlEventSetFree), set_);
  }

  void SampleUnderLoad() override { Collect(); }

 private:
  void Collect() {
    constexpr int kMostAtOnce = 1000;  // A broken GPU can send them without end.
    for (int i = 0; i < kMostAtOnce && status_ == kSuccess; ++i) {
      nvml_abi::Event event{};
      const int status = gpu_.nvml(NVML(nvmlEventSetWait_v2), set_, &event, 0);
      if (status == nvml_abi::kTimeout) return;
      status_ = status;
      if (status == kSuccess && event.type == nvml_abi::kXidEvent) seen_.insert(event.data);
    }
  }

  // A lost GPU may have had no time to send its Xid.
  bool IsLost() const {
    nvml_abi::Memory memory{};
    return status_ == nvml_abi::kGpuIsLost ||
           gpu_(NVML(nvmlDeviceGetMemoryInfo), &memory) == nvml_abi::kGpuIsLost;
  }

  std::optional<Findings> Examine(double /*seconds*/) override {
    Collect();
    Findings found{.reference = 0, .unit = "errors"};
    Words harmless;
    for (const unsigned long long xid : seen_) {
      const auto* const fault = std::ranges::find_if(
          kFaults, [&](const Fault& it) { return it.first <= xid && xid <= it.last; });
      if (fault != std::end(kFaults)) {
        found.faults.push_back(Concat("it reported Xid ", xid, " in this run (", fault->meaning,
                                      "); ", fault->remedy));
      } else if (std::ranges::count(kOfPrograms, xid) > 0) {
        harmless.push_back(Concat(xid));
      } else {
        found.unread.push_back(Concat("it reported Xid ", xid,
                                      " in this run, whose number does not tell whether the "
                                      "hardware is at fault; see dmesg on that node, and NVIDIA's "
                                      "catalog of Xids"));
      }
    }
    if (!seen_.contains(79) && IsLost())
      found.faults.push_back(Concat("the driver has lost the GPU; ", kReseat));
    if (status_ != kSuccess) {
      found.unread.push_back(Concat("its Xid errors cannot be caught (",
                                    ExplainStatus(gpu_.nvml, status_),
                                    "); look for them with dmesg on that node"));
    }
    if (!found.faults.empty() || found.unread.empty()) found.value = found.faults.size();
    if (!harmless.empty())
      found.remark = Concat("a program, and not the hardware, caused Xid ", Join(harmless, ", "));
    return found;
  }

  NvmlDevice gpu_;
  void* set_ = nullptr;
  int status_ = kSuccess;
  std::set<unsigned long long> seen_;
};

}  // namespace

std::unique_ptr<Inspector> InspectXids(const NvmlDevice& gpu, const std::string& uuid) {
  return std::make_unique<Xids>(gpu, uuid);
}

}  // namespace trainbench::telemetry
