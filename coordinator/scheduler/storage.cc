#include "coordinator/scheduler/storage.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/protocol/json.h"

namespace trainbench::scheduler {
namespace {

bool IsStorage(const std::string& workload) { return workload == Name(run::Work::kStorage); }

// The units are those of dd: G and GiB are binary, and GB is decimal.
uint64_t ParseSize(const std::string& text) {
  std::map<std::string, double> units = {{"", 1}, {"b", 1}};
  for (int power = 1; const std::string prefix : {"k", "m", "g", "t"}) {
    units[prefix] = units[prefix + "ib"] = std::pow(1024, power);
    units[prefix + "b"] = std::pow(1000, power++);
  }
  const size_t end = text.find_last_of("0123456789.") + 1;
  const double bytes = ParseNumber<double>(text.substr(0, end)).value_or(0) *
                       units[Lowercase(Trim(text.substr(end)))];
  if (bytes >= 1e6 && bytes <= 0x1p50) return std::llround(bytes);
  throw InputError("--set bytes cannot be '" + text + "'",
                   "give the size of a checkpoint, from 1MB to 1024T, such as 512M or 16G");
}

}  // namespace

void MakeStorage(std::vector<Setting>& settings, const v1::Sweep& sweep) {
  const std::string cpu = Name(run::Device::kCpu);
  // Beside other work, --device applies to that alone.
  if (!sweep.devices().empty() && std::ranges::count(sweep.devices(), cpu) == 0 &&
      std::ranges::all_of(sweep.workloads(), IsStorage))
    throw InputError("storage runs on the CPU", "leave --device out");
  for (Setting& setting : settings) {
    v1::RunSpec& spec = setting.spec;
    spec.set_device(cpu);
    if (sweep.threads().empty()) spec.set_threads(1);
    auto& given = *spec.mutable_settings();
    given.insert(kStorageParameters.begin(), kStorageParameters.end());
    if (!given["path"].starts_with('/'))
      throw InputError("--set path cannot be '" + given["path"] + "'", "give an absolute folder");
    v1::CeilingWork& work = *spec.mutable_ceiling();
    work.set_kind(spec.workload());
    work.set_path(given["path"]);
    work.set_bytes(ParseSize(given["bytes"]));
    if (work.bytes() < RankCount(spec) * 1e6) {
      throw InputError(
          Concat("--set bytes=", given["bytes"], " is too small for ", RankCount(spec), " ranks"),
          "give at least 1MB for each, since it is the size of all their parts");
    }
  }
  std::set<std::string> seen;
  std::erase_if(settings, [&](const Setting& setting) {
    return !seen.insert(Concat(setting.on, '\n', MessageKey(setting.spec))).second;
  });
}

std::string AbsoluteFolder(std::string path, const std::filesystem::path& base) {
  // A shell leaves the ~ of path=~/x alone.
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, Environment("HOME").value_or("~"));
  const std::string folder =
      std::filesystem::absolute(base / (path + "/")).lexically_normal().parent_path();
  if (folder != ValidUtf8(folder))
    throw InputError("the path " + ValidUtf8(folder) + " is not UTF-8", "rename it");
  return folder;
}

void ResolveStoragePaths(v1::Sweep& sweep, const std::filesystem::path& base) {
  if (std::ranges::none_of(sweep.workloads(), IsStorage)) return;
  v1::Values& paths = (*sweep.mutable_settings())["path"];
  if (paths.values().empty()) paths.add_values(AbsoluteFolder(kStorageParameters.at("path")));
  for (std::string& path : *paths.mutable_values()) path = AbsoluteFolder(path, base);
}

}  // namespace trainbench::scheduler
