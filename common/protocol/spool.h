#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/base/files.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench {

// An agent's events on disk, until the coordinator has stored them. A coordinator that shares the
// home reads them there if the agent is gone.
//
// The file is the line "trainbench spool 1", then records: length and CRC-32 (four bytes each,
// little-endian) and a RunEvent.
inline std::filesystem::path SpoolFile(const std::filesystem::path& home,
                                       const std::string& incarnation) {
  return home / "spool" / (incarnation + ".spool");
}

// Returns the size of each spool in the home, by incarnation.
std::map<std::string, uintmax_t> ListSpools(const std::filesystem::path& home);

class SpoolWriter {
 public:
  explicit SpoolWriter(std::filesystem::path file) : path_(std::move(file)) {}

  // With `durable`, returns once all events so far would survive a crash of the node. Throws
  // Error, after which later events are not readable until Clear().
  void Append(const v1::RunEvent& event, bool durable);

  // Removes the file.
  void Clear();
  // A coordinator that took the agent for lost has removed the file.
  bool Removed() const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

// Returns the events up to the first torn record, and none if the file is missing or no spool.
std::vector<v1::RunEvent> ReadSpool(const std::filesystem::path& file);

}  // namespace trainbench
