#include "agent/telemetry/memory.h"

#include <algorithm>

#include "agent/telemetry/kernel_files.h"

namespace trainbench::telemetry {

void MemoryGauge::Read(const std::vector<std::filesystem::path>& processes, bool at_once) {
  // The share of a core that the readings of all ranks together may take.
  constexpr double kBudget = 0.003;
  const bool shares = processes.size() > 1 || ranks_on_node_ > 1;
  const double start = system_.now();
  if (shares && !at_once && start < due_at_ && processes.size() <= most_processes_) return;
  most_processes_ = std::max(most_processes_, processes.size());
  uint64_t sum = 0;
  for (const std::filesystem::path& process : processes) {
    const std::string status = ReadTrimmed(process / "status");
    const uint64_t resident = NumberField(status, "VmRSS").value_or(0);
    if (resident == 0) continue;  // It is a zombie.
    // The proportional size divides each page among the processes that have it.
    std::optional<uint64_t> proportional;
    if (shares) proportional = NumberField(ReadTrimmed(process / "smaps_rollup"), "Pss");
    // A fork that is ending, or that hides its pages, has mostly its parent's.
    const bool is_own = &process == processes.data();
    const uint64_t own = std::min(resident, proportional.value_or(is_own ? resident : 0));
    sum += own;
    if (!is_own) continue;
    if (ranks_on_node_ > 1 && proportional > 0U) others_bytes_ = resident - own;
    NoteOwnPeak(NumberField(status, "VmHWM").value_or(0));
  }
  bytes_ = sum > 0 ? std::optional(sum) : std::nullopt;
  peak_bytes_ = std::max(peak_bytes_, bytes_);
  if (shares) due_at_ = start + (system_.now() - start) * ranks_on_node_ / kBudget;
}

void MemoryGauge::NoteOwnPeak(uint64_t resident_bytes) {
  if (resident_bytes <= others_bytes_) return;
  peak_bytes_ = std::max(peak_bytes_.value_or(0), resident_bytes - others_bytes_);
}

}  // namespace trainbench::telemetry
