#include "common/protocol/traces.h"

#include <zlib.h>

#include "common/base/error.h"

namespace trainbench {
namespace {

namespace fs = std::filesystem;

// Traces can have gigabytes, and only a short description of the devices precedes their events.
bool IsTrace(const fs::path& file) {
  std::string start(1 << 16, '\0');
  gzFile input = gzopen(file.c_str(), "rbe");  // It reads plain files too.
  if (input == nullptr) return false;
  gzread(input, start.data(), start.size());
  gzclose(input);
  return start.find("\"traceEvents\"") != std::string::npos;
}

}  // namespace

void CheckTraceFile(const fs::path& file) {
  if ((file.extension() == ".gz" ? file.stem() : file).extension() != ".json") {
    throw InputError("--trace cannot be " + file.string(),
                     "give a file whose name ends in .json or .json.gz");
  }
  std::error_code ignored;
  if (!fs::is_directory(file.parent_path(), ignored)) {
    throw InputError("there is no folder " + file.parent_path().string() + " for the trace",
                     "create it, or give --trace another path");
  }
  const fs::file_status status = fs::symlink_status(file, ignored);
  if (fs::exists(status) && !(fs::is_regular_file(status) && IsTrace(file))) {
    throw InputError(file.string() + " exists and is no trace",
                     "remove it, or give --trace another path");
  }
}

}  // namespace trainbench
