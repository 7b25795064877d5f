#include "coordinator/slurm/cluster.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/core/error.h"
#include "common/core/process.h"
#include "common/core/text.h"
#include "coordinator/slurm/notation.h"

namespace trainbench::slurm {
namespace {

namespace fs = std::filesystem;

// A busy controller can take this long, and sbatch retries by itself.
constexpr double kPatienceSeconds = 180;

std::optional<fs::path> FindSbatch() {
  for (const std::string& folder : Split(Environment("PATH").value_or(""), ':')) {
    fs::path program = fs::path(folder) / "sbatch";
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

// The user's defaults would hide jobs or nodes from us, and a surrounding job's variables would
// pass for those of the new one.
bool Disturbs(const std::string& variable) {
  for (const char* prefix : {"SQUEUE_", "SINFO_", "SCANCEL_", "SRUN_", "SLURM_CLUSTERS",
                             "SBATCH_CLUSTERS", "SBATCH_ARRAY_INX", "SBATCH_WAIT"}) {
    if (variable.starts_with(prefix)) return true;
  }
  return variable == "SLURM_TIME_FORMAT" ||
         (Environment("SLURM_JOB_ID") && variable.starts_with("SLURM_") &&
          !variable.starts_with("SLURM_CONF") && variable != "SLURM_JWT");
}

Captured Call(const Words& arguments, double patience_s = kPatienceSeconds) {
  if (!IsInstalled()) {
    throw InputError("Slurm's commands are not on PATH",
                     "run this on a cluster's login node, or load its slurm module");
  }
  Words line = {"/usr/bin/env"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = Split(*entry, '=').front();
    if (Disturbs(variable)) line.push_back("--unset=" + variable);
  }
  line.insert(line.end(), arguments.begin(), arguments.end());
  return Capture({line}, patience_s);
}

std::string WordsOf(const Captured& call) {
  return call.error.empty() ? call.exit.Describe() : ValidUtf8(Trim(call.error));
}

std::string Output(const Words& arguments) {
  const Captured call = Call(arguments);
  if (!call.exit.Good()) throw Error(arguments[0] + " failed: " + WordsOf(call), "");
  return ValidUtf8(call.out);
}

// The lines with that many fields, of which only the last may hold the separator.
std::vector<Words> Records(const std::string& text, size_t fields) {
  std::vector<Words> records;
  for (const std::string& line : Split(text, '\n')) {
    Words parts = Split(line, '|');
    if (parts.size() < fields) continue;
    parts[fields - 1] = Join(Words(parts.begin() + fields - 1, parts.end()), "|");
    records.push_back(std::move(parts));
  }
  return records;
}

bool IsUsable(const std::string& state) {
  return !state.ends_with('*') &&
         std::ranges::none_of(Words{"down", "drain", "drng", "fail", "futr", "inval", "unk"},
                              [&](const std::string& bad) { return state.starts_with(bad); });
}

std::string Meaning(const std::string& reason) {
  const std::pair<const char*, const char*> meanings[] = {
      {"Resources", "the nodes are busy"},
      {"Priority", "other jobs come first"},
      {"BeginTime", "its time to start has not come"},
      {"JobHeld", "it is held until `scontrol release`"},
      {"Dependency", "it waits for another job"},
      {"ReqNodeNotAvail", "a node that it needs is down or reserved"},
      {"PartitionTimeLimit", "it will not start unless --time is lower"},
      {"PartitionNodeLimit", "it will not start with this number of nodes"},
      {"PartitionConfig", "it will not start, since it asks for more than the partition allows"},
      {"PartitionDown", "the partition is closed for now"},
      {"QOS", "a limit of your QOS holds it back"},
      {"Assoc", "a limit of your account holds it back"}};
  for (const auto& [start, meaning] : meanings) {
    if (reason.starts_with(start)) return reason + ": " + meaning;
  }
  return reason;
}

Captured Sbatch(const std::string& mode, Words arguments) {
  arguments.insert(arguments.begin(), {"sbatch", mode});
  Captured call = Call(arguments);
  if (!call.exit.Good()) throw InputError(WordsOf(call), "");
  return call;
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

std::vector<Node> ReadNodes() {
  std::vector<Node> nodes;
  const std::string listed =
      Output({"sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%c|%m|%G|%t|%B|%l"});
  for (Words& field : Records(listed, 8)) {
    const bool is_default = field[1].ends_with('*');
    if (is_default) field[1].pop_back();
    nodes.push_back({.name = field[0],
                     .partition = field[1],
                     .cpus = ParseNumber<uint32_t>(field[2]).value_or(1),
                     .memory_mib = ParseNumber<uint64_t>(field[3]).value_or(0),
                     .gpus = ParseGpus(field[4]),
                     .usable = IsUsable(field[5]),
                     .most_cpus = ParseNumber<uint32_t>(field[6]),
                     .most_minutes = ParseMinutes(field[7]),
                     .in_default_partition = is_default});
  }
  return nodes;
}

Words ExpandHostList(const std::string& list) {
  const Captured call = Call({"scontrol", "show", "hostnames", "--", list});
  if (!call.exit.Good() || Trim(call.out).empty()) {
    throw InputError("'" + list + "' is no list of nodes", "write it as in gpu[01-04],fat1");
  }
  return Split(Trim(call.out), '\n');
}

bool QueuedJob::HasEnded() const {
  static const std::set<std::string> kEnded = {
      "BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
      "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED",  "TIMEOUT"};
  return kEnded.contains(state);
}

std::string QueuedJob::Describe() const {
  if (state == "RUNNING") return "running on " + node_list;
  return Lowercase(state) + (reason.empty() ? "" : " (" + Meaning(reason) + ")");
}

Queue ReadQueue() {
  Queue queue;
  const std::string listed = Output({"squeue", "--all", "--states=all", Concat("--user=", getuid()),
                                     "--noheader", "--format=%i|%P|%T|%r|%D|%N|%b|%L|%S|%o"});
  for (const Words& field : Records(listed, 10)) {
    queue[field[0]] = {.id = field[0],
                       .partition = field[1],
                       .state = field[2],
                       .reason = field[3] == "None" ? "" : field[3],
                       .nodes = ParseNumber<uint32_t>(field[4]).value_or(1),
                       .node_list = field[5],
                       .gpus = ParseGpus(field[6]),
                       .time_left = field[7],
                       .start = field[8] == "N/A" ? "" : field[8],
                       .script = field[9]};
  }
  return queue;
}

std::string SubmitScript(const fs::path& script, const Words& arguments) {
  Words line = arguments;
  line.push_back(script);
  const Captured call = Sbatch("--parsable", line);
  // A site's wrapper may print more before it.
  std::string id = Split(Split(Trim(call.out), '\n').back(), ';').front();
  if (!ParseNumber<uint64_t>(id)) {
    throw Error("sbatch printed '" + ValidUtf8(Trim(call.out)) + "' instead of a job's id",
                "see `trainbench slurm status` for a job that it may have queued");
  }
  return id;
}

void TryArguments(const Words& arguments) {
  Words line = arguments;
  line.emplace_back("--wrap=true");
  Sbatch("--test-only", line);
}

void Cancel(const Words& ids) {
  if (ids.empty()) return;
  Words line = {"scancel", "--quiet"};
  line.insert(line.end(), ids.begin(), ids.end());
  Output(line);
}

void Signal(const Words& ids, const std::string& signal) {
  constexpr double kSeconds = 10;  // It would retry for minutes on a job that was just requeued.
  if (ids.empty()) return;
  Words line = {"scancel", "--quiet", "--signal=" + signal};
  line.insert(line.end(), ids.begin(), ids.end());
  Call(line, kSeconds);
}

}  // namespace trainbench::slurm
