#include "coordinator/client/check/contract_file.h"

#include <absl/strings/str_replace.h>

#include <cmath>

#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/yaml.h"
#include "coordinator/client/request/campaign_file.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::check {
namespace {

using namespace analysis;
using catalog::Yaml;

// Calls one of the parsers of quantities.h, and names the line if it fails.
double Parsed(const Yaml& value, double (*parse)(const std::string&, const std::string&)) {
  const std::string& text = value.Text();
  try {
    return parse(value.Key(), text);
  } catch (const InputError& error) {
    throw value.Problem(error.what());
  }
}

// Takes a prefix with or without its unit, as in "50T", "50 TFLOP/s", "2.5 TB/s" and "512 GiB".
double ParseWithUnit(const std::string& what, const std::string& text) {
  if (text.ends_with("b/s") || text.ends_with("bps") || text.ends_with("bit/s"))
    throw InputError(what + " is in bytes/s, and '" + text + "' reads as bits",
                     "divide it by 8, and write B/s");
  for (const std::string_view unit : {"FLOP/s", "FLOPS", "FLOPs", "iB/s", "B/s", "iB", "B"}) {
    if (!text.ends_with(unit)) continue;
    const std::string number = text.substr(0, text.size() - unit.size());
    const double amount = ParseAmount(what, number);
    const size_t power = unit[0] == 'i' ? std::string_view("KMGT").find(number.back()) + 1 : 0;
    return amount * std::pow(1.024, power);
  }
  return ParseAmount(what, text);
}

// Every device would pass a figure whose prefix was forgotten.
double Large(const Yaml& value, const std::string& unit) {
  const double amount = Parsed(value, ParseWithUnit);
  const std::string& text = value.Text();
  if (amount < 1e6) {
    throw value.Problem(Concat(value.Key(), " is in ", unit, ", so ", text, " is too small"),
                        ParseNumber<double>(text) ? "write it as " + text + "G or " + text + "T"
                                                  : "give at least 1M");
  }
  return amount;
}

double Rate(const Yaml& value) { return Large(value, "FLOP/s or bytes/s"); }

void ReadCeilings(const Yaml& tests, Device device, Expectation& wanted) {
  const std::string matmul = Name(Work::kMatmul);
  Words names = {matmul, Name(Work::kMemory)};
  if (run::IsGpu(device)) names.emplace_back(Name(Work::kTransfer));
  tests.AllowOnly("test", names);
  for (const Yaml& test : tests.Entries()) {
    if (test.Key() != matmul || !test.IsMap()) {
      wanted.rates[{device, test.Key()}] = Rate(test);
      continue;
    }
    test.AllowOnly("precision", AllNames<run::Precision>());
    for (const Yaml& one : test.Entries()) {
      const bool is_default = one.Key() == Name(run::Precision::kFp32);
      wanted.rates[{device, is_default ? matmul : matmul + ' ' + one.Key()}] = Rate(one);
    }
  }
}

std::map<std::string, std::string> ReadVersions(const Yaml& map) {
  map.AllowOnly("version", KeysOf(VersionsOf({})));
  std::map<std::string, std::string> versions;
  for (const Yaml& value : map.Entries()) {
    const std::string text = absl::StrReplaceAll(Trim(value.Text()), {{"≥", ">="}});
    const std::string_view named =
        Trim(std::string_view(text).substr(text.starts_with(">=") ? 2 : 0));
    if (named.empty() || std::isalnum(static_cast<unsigned char>(named[0])) == 0 ||
        named.find_first_of("<>=*") != std::string::npos || named.ends_with('+')) {
      throw value.Problem(value.Key() + " cannot be '" + text + "'",
                          "give its start, such as 550, or the least one, such as '>= 550.54'");
    }
    versions[value.Key()] = text;
  }
  return versions;
}

// Returns the one setting of the clause's request.
scheduler::Setting SettingOf(const Yaml& entry, v1::CampaignRequest request) {
  for (const char* key : {"on", "repeat", "name", "wait", "cases", "sample", "trace"}) {
    if (const Yaml* value = entry.Find(key))
      throw value->Problem(Concat("a contract's workload takes no ", key), "leave it out");
  }
  request.set_id("check");
  const auto settings = scheduler::ExpandSweeps(scheduler::Completed(request));
  if (settings.size() != 1 || request.sweeps_size() != 1)
    throw entry.Problem("a floor is for one setting", "give each value of a list its own item");
  const std::string& workload = settings[0].spec.workload();
  if (scheduler::IsBuiltIn(workload) && workload != Name(Work::kStorage)) {
    throw entry.Problem(workload + " has no rate in samples",
                        "give the floors of ceilings under cpu or cuda, and of links as link");
  }
  return settings[0];
}

WorkloadClause ReadWorkload(const Yaml& entry, const std::filesystem::path& folder) {
  const Words rates = {"samples_per_s", "tokens_per_s", "bytes_per_s"};
  Words floors = rates;
  floors.emplace_back("scaling_efficiency");
  WorkloadClause clause{.request = cli::RequestOfEntry(entry, folder, floors)};
  const scheduler::Setting setting = SettingOf(entry, clause.request);
  const v1::RunSpec& spec = setting.spec;
  clause.nodes = spec.nodes();
  clause.device = DeviceOf(spec);
  clause.test = cli::SettingText(clause.request.sweeps(0));
  for (const std::string& key : rates) {
    const Yaml* floor = entry.Find(key);
    if (floor == nullptr) continue;
    if (clause.rate) throw floor->Problem("it has two rates", "keep one");
    const bool in_bytes = key == rates[2];
    if (in_bytes != spec.has_ceiling()) {
      throw floor->Problem(spec.workload() + " has no " + key,
                           "give " + (in_bytes ? rates[0] + " or " + rates[1] : rates[2]));
    }
    // The samples of a ceiling are millions of bytes.
    clause.rate = in_bytes ? Rate(*floor) / 1e6 : Parsed(*floor, ParseAmount);
    if (key == rates[1]) clause.test += kInTokens;
  }
  if (const Yaml* floor = entry.Find(floors.back())) {
    clause.efficiency = Parsed(*floor, ParseAccuracy);
    if (RankCount(spec) == 1 && !setting.per_gpu)
      throw floor->Problem("one rank does not scale", "add ranks_per_node or nodes");
  }
  if (!clause.rate && !clause.efficiency)
    throw entry.Problem("this workload has no floor", "add one of " + Join(floors, ", "));
  return clause;
}

Expectation ReadEntry(const Yaml& entry, const std::filesystem::path& folder) {
  const char *cpu = Name(Device::kCpu), *gpu = Name(Device::kCuda);
  entry.AllowOnly("key", {"hardware", "partition", "gpus", "memory_size", "gpu_memory_size",
                          "versions", cpu, gpu, "link", "spread", "workloads"});
  Expectation wanted;
  for (const Yaml& value : entry.Entries()) {
    const std::string& key = value.Key();
    if (key == "hardware") wanted.hardware = value.Text();
    if (key == "partition") wanted.partition = value.Text();
    if (key == "memory_size") wanted.memory_size = Large(value, "bytes");
    if (key == "gpu_memory_size") wanted.gpu_memory_size = Large(value, "bytes");
    if (key == "versions") wanted.versions = ReadVersions(value);
    if (key == "link") wanted.link = Rate(value);
    if (key == "spread") wanted.spread = Parsed(value, ParseShare);
    if (key == "gpus") wanted.gpus = ParseNumber<uint16_t>(value.Text());
    if (key == "gpus" && !wanted.gpus) {
      throw value.Problem("gpus cannot be '" + value.Text() + "'", "give a whole number");
    }
    if (key == "workloads") {
      wanted.workloads = Mapped(value.IsMap() ? std::vector{value} : value.Items(),
                                [&](const Yaml& item) { return ReadWorkload(item, folder); });
    }
    if (const std::optional<Device> device = FromName<Device>(key))
      ReadCeilings(value, *device, wanted);
  }
  if (!wanted.gpus && !wanted.memory_size && !wanted.gpu_memory_size && wanted.versions.empty() &&
      !wanted.link && !wanted.spread && wanted.rates.empty() && wanted.workloads.empty()) {
    throw entry.Problem("this entry expects nothing",
                        Concat("add a clause such as gpus, ", cpu, ", ", gpu, " or link"));
  }
  return wanted;
}

}  // namespace

Contract ReadContract(const std::filesystem::path& file) {
  const Yaml root = Yaml::Parse(file.string(), catalog::ReadYamlFile(file));
  if (root.IsList() && root.Items().empty())
    throw root.Problem("the list expects nothing", "add an entry");
  return Mapped(root.IsList() ? root.Items() : std::vector{root},
                [&](const Yaml& entry) { return ReadEntry(entry, file.parent_path()); });
}

}  // namespace trainbench::check
