#include "coordinator/client/analysis/contract.h"

#include <absl/strings/str_split.h>

#include <cstring>

namespace trainbench::analysis {
namespace {

using enum Health;

constexpr const char* kInventory = "inventory";

HealthRow RowOf(const CheckedNode& node, const std::string& test, Health verdict,
                const std::string& detail = "") {
  return {.node = node.Name(), .test = test, .verdict = verdict, .detail = detail};
}

HealthRow GpuCount(const CheckedNode& node, int64_t wanted) {
  const int64_t count = node.agent.gpu_count;
  HealthRow row = RowOf(node, kInventory, kOk);
  if (count < wanted)
    row = RowOf(node, kInventory, kFailed,
                Concat("it has ", count, " of the ", wanted, " GPUs expected"));
  row.clause = "at least " + Counted(wanted, "GPU");
  row.value = count;
  row.reference = wanted;
  row.unit = std::string("GPUs");
  return row;
}

HealthRow Size(const CheckedNode& node, const std::string& test, uint64_t bytes, double wanted) {
  const auto text = [](double size) { return FormatNumber(Giga(size)) + " GB"; };
  HealthRow row =
      bytes == 0 ? RowOf(node, test, kUntested, "the node does not report it")
      : bytes >= wanted
          ? RowOf(node, test, kOk)
          : RowOf(node, test, kFailed,
                  Concat("it has ", text(bytes), " of the ", text(wanted), " expected"));
  row.clause = "at least " + text(wanted);
  if (bytes > 0) row.value = Giga(bytes);
  row.reference = Giga(wanted);
  row.unit = std::string("GB");
  return row;
}

HealthRow Version(const CheckedNode& node, const std::string& name, const std::string& wanted) {
  const std::string version = VersionsOf(node.hello)[name];
  const std::string test = name + " version";
  HealthRow row =
      version.empty() ? RowOf(node, test, kUntested, "the node does not report it")
      : VersionFits(version, wanted)
          ? RowOf(node, test, kOk, "it is " + version)
          : RowOf(node, test, kFailed, Concat("it is ", version, ", and should be ", wanted));
  row.clause = wanted;
  return row;
}

}  // namespace

std::string Expectation::Selectors() const {
  Words selectors;
  if (!hardware.empty()) selectors.push_back("hardware " + hardware);
  if (!partition.empty()) selectors.push_back("partition " + partition);
  return selectors.empty() ? "each node" : Join(selectors, ", ");
}

bool Expectation::Fits(const CheckedNode& node) const {
  return Lowercase(*node.agent.hardware).find(Lowercase(hardware)) != std::string::npos &&
         (partition.empty() || partition == *node.agent.partition);
}

std::map<std::pair<std::optional<Device>, std::string>, double> Expectation::Floors(
    const CheckedNode& node) const {
  std::map<std::pair<std::optional<Device>, std::string>, double> floors(rates.begin(),
                                                                         rates.end());
  const auto raise = [&](std::optional<Device> device, const std::string& test,
                         std::optional<double> floor) {
    if (floor) floors[{device, test}] = std::max(floors[{device, test}], *floor);
  };
  raise(std::nullopt, kLinkTest, link);
  for (const WorkloadClause& clause : workloads) {
    const Device device = clause.device.value_or(node.MainDevice());
    raise(device, clause.test, clause.rate);
    raise(device, Concat(kScalingOf, clause.test), clause.efficiency);
  }
  return floors;
}

std::map<std::string, std::string> VersionsOf(const v1::Hello& hello) {
  std::map<std::string, std::string> versions = {
      {"driver", hello.node().driver_version()},
      {"kernel", hello.node().kernel()},
      {"libtorch", Split(hello.worker().framework_version(), ' ').back()},
      {"trainbench", hello.version()}};
  const auto& firmware = hello.node().firmware();
  for (const char* name : {"bios", "microcode", "governor", "vbios", "infiniband_firmware"})
    versions[name] = firmware.contains(name) ? firmware.at(name) : "";
  return versions;
}

bool VersionFits(const std::string& version, const std::string& wanted) {
  const bool is_least = wanted.starts_with(">=");
  const std::string named(Trim(std::string_view(wanted).substr(is_least ? 2 : 0)));
  const auto fits = [&](const std::string& one) {
    if (is_least) return strverscmp(one.c_str(), named.c_str()) >= 0;
    // 5.1 admits 5.1.2, and not 5.14.
    return one.starts_with(named) &&
           std::isalnum(static_cast<unsigned char>(one[named.size()])) == 0;
  };
  // A node's devices may differ.
  return version == wanted || std::ranges::all_of(Words(absl::StrSplit(version, " and ")), fits);
}

std::vector<HealthRow> Inventory(const CheckedNode& node, const Contract& contract) {
  std::vector<HealthRow> rows;
  if (node.agent.problem) rows.push_back(RowOf(node, kInventory, kFailed, *node.agent.problem));
  const auto fits = [&](const Expectation& wanted) { return wanted.Fits(node); };
  if (!contract.empty() && std::ranges::none_of(contract, fits)) {
    rows.push_back(RowOf(node, kInventory, kUntested,
                         "no entry of --expect fits " + *node.agent.hardware +
                             "; it may have lost its GPUs, or need an entry"));
  }
  for (const Expectation& wanted : contract) {
    if (!fits(wanted)) continue;
    if (wanted.gpus) rows.push_back(GpuCount(node, *wanted.gpus));
    const v1::Node& machine = node.hello.node();
    if (wanted.memory_size)
      rows.push_back(
          Size(node, "memory size", machine.machine_memory_bytes(), *wanted.memory_size));
    if (wanted.gpu_memory_size) {
      constexpr const char* kTest = "GPU memory size";
      for (const v1::Gpu& gpu : machine.gpus()) {
        rows.push_back(Size(node, kTest, gpu.memory_bytes(), *wanted.gpu_memory_size));
        rows.back().device_uuid = gpu.uuid();
      }
      if (machine.gpus().empty()) {
        rows.push_back(Size(node, kTest, 0, *wanted.gpu_memory_size));
        rows.back().detail = std::string("it has no GPU");
      }
    }
    for (const auto& [name, version] : wanted.versions)
      rows.push_back(Version(node, name, version));
  }
  return rows;
}

}  // namespace trainbench::analysis
