// The test "pcie".
#include <algorithm>

#include "agent/telemetry/kernel_files.h"
#include "agent/telemetry/nvml/inspectors.h"

namespace trainbench::telemetry {
namespace {

using nvml_abi::kSuccess;

struct Link {
  unsigned generation = 0, lanes = 0;

  bool Reaches(const Link& other) const {
    return generation >= other.generation && lanes >= other.lanes;
  }
  std::string Text() const { return Concat("generation ", generation, " x", lanes); }
};

// Takes a speed such as "16.0 GT/s PCIe". Each generation from the third on doubles it.
std::optional<unsigned> GenerationOf(const std::string& speed) {
  const auto gigatransfers = ParseNumber<double>(speed.substr(0, speed.find(' ')));
  if (!gigatransfers) return std::nullopt;
  unsigned generation = 1;
  for (const double least : {5, 8, 16, 32, 64, 128}) generation += *gigatransfers >= least;
  return generation;
}

class Pcie final : public Inspector {
 public:
  Pcie(const NvmlDevice& gpu, const std::string& uuid, const std::filesystem::path& slot)
      : Inspector("pcie", uuid), gpu_(gpu), is_guest_(gpu.InVirtualMachine()) {
    status_ = gpu(NVML(nvmlDeviceGetMaxPcieLinkGeneration), &allowed_.generation);
    if (status_ == kSuccess) status_ = gpu(NVML(nvmlDeviceGetMaxPcieLinkWidth), &allowed_.lanes);
    // The data of a GPU that is joined to its processor's chip does not pass over PCIe.
    nvml_abi::ChipToChip joined{};
    is_absent_ = Lacks(status_) ||
                 (gpu(NVML(nvmlDeviceGetC2cModeInfoV), &joined) == kSuccess && joined.enabled != 0);
    if (!is_guest_) LimitToSlot(slot);  // A guest's slot is made up.
    replays_status_ = gpu(NVML(nvmlDeviceGetPcieReplayCounter), &replays_before_);
    link_ = ReadLink();
  }

  // An idle GPU slows its link to save power, and the run may have ended by the time of this call.
  void SampleUnderLoad() override {
    const auto works = [&] {
      int state = 0;
      const int status = gpu_(NVML(nvmlDeviceGetPerformanceState), &state);
      return Lacks(status) || (status == kSuccess && state <= nvml_abi::kComputeState);
    };
    if (is_absent_ || !works()) return;
    const std::optional<Link> now = ReadLink();
    if (!now || !works()) return;
    link_ = now;  // The latest counts, since errors under load can make a link fall back.
    saw_load_ = true;
  }

 private:
  static constexpr double kReplaysPerMinute = 80;

  // NVML's greatest width can be the GPU's own, though its slot has fewer lanes.
  void LimitToSlot(const std::filesystem::path& slot) {
    const uint64_t lanes = ReadNumber(slot / "max_link_width").value_or(0);
    if (lanes > 0) allowed_.lanes = std::min<uint64_t>(allowed_.lanes, lanes);
    if (const auto generation = GenerationOf(ReadTrimmed(slot / "max_link_speed")))
      allowed_.generation = std::min(allowed_.generation, *generation);
  }

  std::optional<Link> ReadLink() {
    Link now;
    link_status_ = gpu_(NVML(nvmlDeviceGetCurrPcieLinkGeneration), &now.generation);
    if (link_status_ == kSuccess)
      link_status_ = gpu_(NVML(nvmlDeviceGetCurrPcieLinkWidth), &now.lanes);
    return link_status_ == kSuccess ? std::optional(now) : std::nullopt;
  }

  std::optional<Findings> Examine(double seconds) override {
    if (is_absent_) return std::nullopt;
    Findings found;
    if (status_ != kSuccess || !link_) {
      found.unread.push_back(
          CannotRead(gpu_, "its PCIe link", status_ == kSuccess ? link_status_ : status_));
      return found;
    }
    JudgeLink(found);
    unsigned replays = 0;
    const int status = replays_status_ != kSuccess
                           ? replays_status_
                           : gpu_(NVML(nvmlDeviceGetPcieReplayCounter), &replays);
    if (status != kSuccess) {
      if (!Lacks(status)) found.unread.push_back(CannotRead(gpu_, "its PCIe replays", status));
    } else if (const uint64_t fresh = Growth(replays_before_, replays);
               IsFlood(fresh, seconds, kReplaysPerMinute)) {
      found.faults.push_back(Concat("its PCIe link had to replay ", fresh,
                                    " damaged packets in this run; reseat the GPU and its riser"));
    }
    return found;
  }

  void JudgeLink(Findings& found) const {
    const bool only_slower = link_->lanes >= allowed_.lanes && !link_->Reaches(allowed_);
    found.value = only_slower ? link_->generation : link_->lanes;
    found.reference = only_slower ? allowed_.generation : allowed_.lanes;
    found.unit = only_slower ? "generation" : "lanes";
    found.remark = link_->Text();
    if (link_->Reaches(allowed_)) return;
    const std::string ran = "its PCIe link ran at " + link_->Text();
    if (!saw_load_) {
      found.unread.push_back(Concat(ran, " and not ", allowed_.Text(),
                                    ", but the GPU was never seen at work, and an idle one saves "
                                    "power so; run it for longer"));
    } else if (is_guest_) {
      found.unread.push_back(Concat(ran, " and not ", allowed_.Text(),
                                    ", but a virtual machine cannot see what the slot allows; "
                                    "compare with lspci -vv on its host"));
    } else {
      found.faults.push_back(Concat(ran, " under load, where GPU and slot allow ", allowed_.Text(),
                                    "; reseat the GPU and its riser, and check the slot's settings "
                                    "in the BIOS"));
    }
  }

  NvmlDevice gpu_;
  bool is_guest_;
  bool is_absent_ = false;
  bool saw_load_ = false;
  int status_ = kSuccess, link_status_ = kSuccess, replays_status_ = kSuccess;
  Link allowed_;
  std::optional<Link> link_;
  unsigned replays_before_ = 0;
};

}  // namespace

std::unique_ptr<Inspector> InspectPcie(const NvmlDevice& gpu, const std::string& uuid,
                                       const std::filesystem::path& slot) {
  return std::make_unique<Pcie>(gpu, uuid, slot);
}

}  // namespace trainbench::telemetry
