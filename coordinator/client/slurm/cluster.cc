#include "coordinator/client/slurm/cluster.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/error.h"

namespace trainbench::slurm {
namespace {

namespace fs = std::filesystem;

double deadline = HUGE_VAL;

std::optional<fs::path> FindSbatch() {
  for (const std::string& folder : Split(Environment("PATH").value_or(""), ':')) {
    fs::path program = fs::path(folder) / "sbatch";
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

// The user's defaults would change our jobs or hide them from us, and a surrounding job's variables
// would pass for those of a new one. Only those that lead to the controller stay.
bool MustUnset(const std::string& variable) {
  const auto starts = [&](const char* prefix) { return variable.starts_with(prefix); };
  return std::ranges::any_of(std::array{"SLURM_", "SBATCH_", "SRUN_", "SQUEUE_", "SINFO_",
                                        "SCANCEL_", "SCONTROL_", "TRAINBENCH_JOB_"},
                             starts) &&
         std::ranges::none_of(std::array{"SLURM_CONF", "SLURM_JWT", "SLURM_SACK"}, starts);
}

Captured Run(const Command& command, double patience_s = kPatienceSeconds) {
  return Capture(command, std::clamp(deadline - MonotonicSeconds(), 0.0, patience_s));
}

// An empty `cluster` stands for this machine's.
Command CommandFor(const std::string& cluster, const Words& arguments) {
  if (!IsInstalled()) {
    throw InputError("Slurm's commands are not on PATH",
                     "run this on a cluster's login node, or load its slurm module");
  }
  Words line = {"/usr/bin/env"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = Split(*entry, '=').front();
    if (MustUnset(variable)) line.push_back("--unset=" + variable);
  }
  if (!cluster.empty()) line.push_back("SLURM_CLUSTERS=" + cluster);
  return {Chain(line, arguments)};
}

Fields ConfigurationOf(const std::string& cluster) {
  static std::map<std::string, Fields> known;
  Fields& fields = known[cluster];
  for (int attempt = 0; attempt < 2 && fields.empty(); ++attempt) {
    const Captured call = Run(CommandFor(cluster, {"scontrol", "show", "config"}));
    for (const std::string& line : Split(ValidUtf8(call.out), '\n')) {
      const size_t sign = line.find('=');
      if (sign == std::string::npos) continue;
      fields.emplace(Trim(line.substr(0, sign)), Trim(line.substr(sign + 1)));
    }
  }
  return fields;
}

// Returns "" for this machine's, which Slurm can reach by name only through an accounting database.
std::string ChosenCluster() {
  const char* variable = Environment("SLURM_CLUSTERS") ? "SLURM_CLUSTERS" : "SBATCH_CLUSTERS";
  const auto chosen = Environment(variable);
  if (!chosen) return "";
  const Words names = Split(Lowercase(*chosen), ',');
  if (names == Words{"all"} || std::ranges::count(names, ConfigurationOf("")["ClusterName"]) > 0) {
    return "";
  }
  if (names.size() == 1) return names[0];
  throw InputError(Concat(variable, " names several clusters, and a job is shaped for one"),
                   "name one, and give a command for each");
}

}  // namespace

bool IsInstalled() { return FindSbatch().has_value(); }

bool IsSetUp() {
  const auto sbatch = FindSbatch();
  if (!sbatch) return false;
  std::error_code ignored;
  const fs::path prefix = fs::canonical(*sbatch, ignored).parent_path().parent_path();
  const std::vector<fs::path> folders = {"/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf",
                                         prefix / "etc"};
  return Environment("SLURM_CONF") || Environment("SLURM_CONF_SERVER") ||
         std::ranges::any_of(folders, [&](const fs::path& folder) {
           return fs::exists(folder / "slurm.conf", ignored);
         });
}

std::string ClusterName() {
  const std::string chosen = ChosenCluster();
  return chosen.empty() ? ConfigurationOf("")["ClusterName"] : chosen;
}

bool IsReachable(const std::string& cluster) { return cluster.empty() || cluster == ClusterName(); }

std::optional<std::string> ClusterOption() {
  // A federation would offer the job to all its members.
  if (ChosenCluster().empty() &&
      !Call({"scontrol", "show", "federation"}).out.starts_with("Federation:")) {
    return std::nullopt;
  }
  return "--clusters=" + ClusterName();
}

Fields Configuration() { return ConfigurationOf(ChosenCluster()); }

std::map<std::string, Fields> Show(const Words& what) {
  const Captured call = Call(Chain({"scontrol", "--all", "--oneliner", "show"}, what));
  std::map<std::string, Fields> records;
  for (const std::string& record : Split(ValidUtf8(call.out), '\n')) {
    Fields* fields = nullptr;
    for (const std::string& word : Split(record, ' ')) {
      const size_t sign = word.find('=');
      if (sign == std::string::npos) continue;
      if (fields == nullptr) fields = &records[word.substr(sign + 1)];
      fields->emplace(word.substr(0, sign), word.substr(sign + 1));
    }
  }
  return records;
}

Words Chain(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Command SlurmCommand(const Words& arguments) { return CommandFor(ChosenCluster(), arguments); }

Captured Call(const Words& arguments, double patience_s) {
  return Run(SlurmCommand(arguments), patience_s);
}

std::string FailureText(const Captured& call) {
  return call.error.empty() ? call.exit.Describe() : ValidUtf8(Trim(call.error));
}

std::string Output(const Words& arguments, const Words& variables) {
  const Captured call = Call(Chain(variables, arguments));
  // With several clusters, a listing that has timed out still exits with 0.
  if (!call.exit.Good() || call.error.find("slurm_load_") != std::string::npos) {
    throw Error(arguments[0] + " failed: " + FailureText(call), "");
  }
  return ValidUtf8(call.out);
}

std::vector<Words> SplitListing(const std::string& text, size_t fields, size_t least) {
  std::vector<Words> records;
  for (const std::string& line : Split(text, '\n')) {
    Words parts = Split(line, '|');
    if (parts.size() < least) continue;
    parts.resize(std::max(parts.size(), fields));
    parts[fields - 1] = Join(Words(parts.begin() + fields - 1, parts.end()), "|");
    records.push_back(std::move(parts));
  }
  return records;
}

Deadline::Deadline(double seconds) { deadline = MonotonicSeconds() + seconds; }
Deadline::~Deadline() { deadline = HUGE_VAL; }

}  // namespace trainbench::slurm
