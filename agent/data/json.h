#pragma once

#include <optional>
#include <string>

#include "agent/data/files/file.h"
#include "agent/data/prepared.h"

namespace trainbench::data {

// Returns the JSON that the cache keeps of a data set.
std::string ToRecord(const Prepared& prepared);
// Returns nothing if the record is missing or damaged.
std::optional<Prepared> ReadRecord(const fs::path& path);

// These return the lines of `prepare --events`, each a DataEvent of events.proto.
std::string ProgressEvent(const std::string& text);
std::string PreparedEvent(const Prepared& prepared, const fs::path& folder);
std::string FailureEvent(const std::string& detail);

}  // namespace trainbench::data
