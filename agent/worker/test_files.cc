#include "agent/worker/test_files.h"

#include <algorithm>
#include <filesystem>

#include "common/base/text.h"

namespace trainbench::worker {

std::optional<Array> TestFiles::Read(const std::string& name) const {
  const std::string path = Concat(options_.directory, "/given/", name, ".npy");
  if (options_.directory.empty() || !std::filesystem::exists(path)) return std::nullopt;
  return MapNpy(path);
}

bool TestFiles::Wants(const std::string& kind) const {
  return std::ranges::find(options_.record, kind) != options_.record.end();
}

void TestFiles::Write(const std::string& kind, const std::string& name, const Array& array) const {
  WriteNpy(Concat(options_.directory, "/rank", rank_, "/", kind, "/", name, ".npy"), array);
}

}  // namespace trainbench::worker
