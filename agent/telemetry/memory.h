#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "agent/telemetry/system.h"

namespace trainbench::telemetry {

// Measures the memory of one rank's processes. A page that they share, with each other or with the
// node's other ranks, counts once.
class MemoryGauge {
 public:
  MemoryGauge(System system, int ranks_on_node)
      : system_(std::move(system)), ranks_on_node_(ranks_on_node) {}

  // Takes the processes' folders in /proc, the rank's own first. Telling shared pages apart walks
  // the page tables, so a large rank is read less often than asked, unless `at_once`.
  void Read(const std::vector<std::filesystem::path>& processes, bool at_once);
  // Takes the peak of resident memory that the kernel counted for the rank's own process.
  void NoteOwnPeak(uint64_t resident_bytes);
  void Reset() { *this = MemoryGauge(system_, ranks_on_node_); }

  std::optional<uint64_t> Bytes() const { return bytes_; }
  std::optional<uint64_t> PeakBytes() const { return peak_bytes_; }

 private:
  System system_;
  int ranks_on_node_;
  double due_at_ = 0;
  size_t most_processes_ = 0;
  // At the last reading, this much of the rank's own process counted for other ranks.
  uint64_t others_bytes_ = 0;
  std::optional<uint64_t> bytes_;
  std::optional<uint64_t> peak_bytes_;
};

}  // namespace trainbench::telemetry
