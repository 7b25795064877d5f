// The tests "ecc" and "remapped rows".
#include "agent/telemetry/nvml/inspectors.h"

namespace trainbench::telemetry {
namespace {

using nvml_abi::kSuccess;

class Ecc final : public Inspector {
 public:
  Ecc(const NvmlDevice& gpu, const std::string& uuid) : Inspector("ecc", uuid), gpu_(gpu) {
    int pending = 0;
    mode_status_ = gpu(NVML(nvmlDeviceGetEccMode), &mode_, &pending);
    before_ = Read();
  }

 private:
  static constexpr double kCorrectedPerMinute = 1000;

  struct Counts {
    int status = kSuccess;
    unsigned long long corrected = 0, uncorrected = 0;
  };

  // The counts of the GPU's whole life would include errors whose memory has long been remapped.
  Counts Read() const {
    Counts counts;
    const auto read = [&](int kind, unsigned long long* count) {
      return gpu_(NVML(nvmlDeviceGetTotalEccErrors), kind, nvml_abi::kSinceDriverLoad, count);
    };
    counts.status = read(nvml_abi::kUncorrected, &counts.uncorrected);
    if (counts.status == kSuccess) counts.status = read(nvml_abi::kCorrected, &counts.corrected);
    return counts;
  }

  std::optional<Findings> Examine(double seconds) override {
    if (Lacks(mode_status_)) return std::nullopt;
    if (mode_status_ == kSuccess && mode_ != nvml_abi::kEnabled) return WhileSwitchedOff();
    const Counts after = Read();
    const bool both_read = before_.status == kSuccess && after.status == kSuccess;
    Findings found{.reference = 0, .unit = "errors"};
    if (!both_read) {
      const int status = after.status == kSuccess ? before_.status : after.status;
      found.unread.push_back(CannotRead(gpu_, "the counts of ECC errors", status));
      if (before_.status != kSuccess && after.status != kSuccess) return found;
    }
    const uint64_t errors = (after.status == kSuccess ? after : before_).uncorrected;
    found.value = errors;
    if (errors > 0) {
      const uint64_t fresh = both_read ? Growth(before_.uncorrected, after.uncorrected) : 0;
      found.faults.push_back(
          Concat("its memory has had ", Counted(errors, "uncorrectable ECC error"),
                 " since the driver was loaded",
                 fresh > 0 ? Concat(", ", fresh, " of them in this run") : "",
                 "; reset the GPU with nvidia-smi -r, and have it replaced if they return"));
    }
    const uint64_t corrected = both_read ? Growth(before_.corrected, after.corrected) : 0;
    if (IsFlood(corrected, seconds, kCorrectedPerMinute)) {
      if (errors == 0) found.value = corrected;
      found.faults.push_back(Concat("ECC corrected ", corrected,
                                    " errors in this run, so its memory is failing; reset the GPU "
                                    "with nvidia-smi -r, and have it replaced if that goes on"));
    }
    return found;
  }

  // Cards for workstations are sold with ECC off.
  std::optional<Findings> WhileSwitchedOff() const {
    int usual = 0;
    if (gpu_(NVML(nvmlDeviceGetDefaultEccMode), &usual) == kSuccess && usual != nvml_abi::kEnabled)
      return std::nullopt;
    return Findings{.unread = {"ECC is switched off, so errors of its memory go unnoticed; switch "
                               "it on with nvidia-smi -e 1, and reboot"}};
  }

  NvmlDevice gpu_;
  int mode_status_ = kSuccess;
  int mode_ = 0;
  Counts before_;
};

// All of this state lasts, so only that after the run is read.
class RemappedRows final : public Inspector {
 public:
  RemappedRows(const NvmlDevice& gpu, const std::string& uuid)
      : Inspector("remapped rows", uuid), gpu_(gpu) {}

 private:
  // NVIDIA replaces a GPU from here on, since its table has room for about 64.
  static constexpr unsigned kTooManyPages = 60;

  std::optional<Findings> Examine(double /*seconds*/) override {
    unsigned corrected = 0, uncorrected = 0, pending = 0, failed = 0;
    const int status =
        gpu_(NVML(nvmlDeviceGetRemappedRows), &corrected, &uncorrected, &pending, &failed);
    if (Lacks(status)) return gpu_.IsDivided() ? WhileDivided() : RetiredPages();
    if (status != kSuccess) return Findings{.unread = {CannotRead(gpu_, "remapped rows", status)}};
    Findings found{.value = corrected + uncorrected, .unit = "rows"};
    if (failed != 0) {
      found.faults.emplace_back(
          "a faulty row of its memory could not be remapped; have the GPU replaced");
    }
    if (pending != 0) {
      found.faults.emplace_back(
          "the remapping of a faulty row of its memory is pending; reset the GPU with "
          "nvidia-smi -r, or reboot");
    }
    return found;
  }

  static std::optional<Findings> WhileDivided() {
    return Findings{.unread = {"NVML does not show remapped rows while MIG divides the GPU; check "
                               "it once without MIG"}};
  }

  // GPUs before Ampere retire whole pages.
  std::optional<Findings> RetiredPages() const {
    int pending = 0;
    int status = gpu_(NVML(nvmlDeviceGetRetiredPagesPendingStatus), &pending);
    if (Lacks(status)) return std::nullopt;
    unsigned pages = 0;
    for (const int cause : {nvml_abi::kRetiredForSingleBits, nvml_abi::kRetiredForDoubleBit}) {
      if (status != kSuccess) break;
      unsigned count = 0;  // With no room for addresses, it only counts them.
      unsigned long long address = 0;
      status = gpu_(NVML(nvmlDeviceGetRetiredPages), cause, &count, &address);
      if (status == nvml_abi::kInsufficientSize) status = kSuccess;
      pages += count;
    }
    if (status != kSuccess) return Findings{.unread = {CannotRead(gpu_, "retired pages", status)}};
    Findings found{.value = pages, .unit = "pages"};
    if (pages >= kTooManyPages) {
      found.faults.push_back(Concat("it has retired ", pages,
                                    " faulty pages of its memory, which is about as many as it "
                                    "can; have the GPU replaced"));
    }
    if (pending == nvml_abi::kEnabled) {
      found.faults.emplace_back(
          "the retirement of a faulty page of its memory is pending; reset the GPU with "
          "nvidia-smi -r, or reboot");
    }
    return found;
  }

  NvmlDevice gpu_;
};

}  // namespace

std::unique_ptr<Inspector> InspectEcc(const NvmlDevice& gpu, const std::string& uuid) {
  return std::make_unique<Ecc>(gpu, uuid);
}

std::unique_ptr<Inspector> InspectRemappedRows(const NvmlDevice& gpu, const std::string& uuid) {
  return std::make_unique<RemappedRows>(gpu, uuid);
}

}  // namespace trainbench::telemetry
