#include "coordinator/client/slurm/own_jobs.h"

#include <fcntl.h>

#include <algorithm>

#include "common/base/error.h"
#include "coordinator/client/slurm/cluster.h"

namespace trainbench::slurm {
namespace {

namespace fs = std::filesystem;

std::string Prefix(Purpose purpose) { return purpose == Purpose::kPool ? "pool-" : "campaign-"; }

fs::path FirstClusterFile(const fs::path& home) { return SlurmFolder(home) / "first-cluster"; }

void MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return;
  throw Error("cannot make " + folder.string() + ": " + error.message(), "choose another --home");
}

std::vector<fs::path> Scripts(const fs::path& folder) {
  std::vector<fs::path> scripts;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".sbatch") && (name.starts_with(Prefix(Purpose::kPool)) ||
                                      name.starts_with(Prefix(Purpose::kCampaign)))) {
      scripts.push_back(entry.path());
    }
  }
  return scripts;
}

Words Ids(const Queue& jobs, const auto& wanted) {
  Words ids;
  for (const auto& [id, job] : jobs) {
    if (wanted(job)) ids.push_back(id);
  }
  return ids;
}

void AwaitEnd(Queue& jobs, std::initializer_list<double> pauses_s) {
  for (const double pause_s : pauses_s) {
    if (jobs.empty()) return;
    SleepSeconds(pause_s);
    const Queue queue = ReadQueue();
    std::erase_if(jobs, [&](const auto& entry) {
      return !queue.contains(entry.first) || queue.at(entry.first).HasEnded();
    });
  }
}

}  // namespace

fs::path JobFolder(const fs::path& home) {
  const std::string first = ReadFile(FirstClusterFile(home)).value_or("");
  const std::string cluster = first.empty() ? "" : ClusterName();
  return cluster.empty() || cluster == first ? SlurmFolder(home) : SlurmFolder(home) / cluster;
}

fs::path PrepareHome(const fs::path& home) {
  constexpr uint64_t kLeastBytes = 16 << 20;
  MakeFolder(SlurmFolder(home));
  if (const uint64_t free = fs::space(home).available; free < kLeastBytes) {
    throw Error("only " + FormatBytes(free) + " are free in " + home.string(),
                "free some space, or choose another --home");
  }
  if (const std::string cluster = ClusterName(); !cluster.empty()) {
    const Descriptor first(
        open(FirstClusterFile(home).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    if (first) WriteAll(first.Get(), cluster);
  }
  fs::path folder = JobFolder(home);
  MakeFolder(folder);
  return folder;
}

std::string SubmitJob(const JobShape& job, const Paths& paths, Purpose purpose) {
  const fs::path script = paths.jobs / (Prefix(purpose) + RandomHex(12) + ".sbatch");
  WriteFileAtomically(script, BatchScript(job, paths, purpose));
  Words arguments = SbatchArguments(job, paths.jobs);
  try {
    return SubmitScript(script, arguments);
  } catch (const InputError& error) {
    fs::remove(script);
    std::erase_if(arguments, [](const std::string& one) { return OptionName(one) == "--output"; });
    throw InputError(
        Concat("Slurm refused the job for ", job.Label(), ":\n", error.what(), "\nIt asked for ",
               Join(arguments, " "), "\n--cpus, --mem, --time and --sbatch change that, and ",
               SitePath(paths.home).string(), " holds account and QOS."),
        "");
  }
}

std::optional<Purpose> PurposeOf(const fs::path& home, const QueuedJob& job) {
  std::error_code ignored;
  for (const Purpose purpose : {Purpose::kCampaign, Purpose::kPool}) {
    if (job.script.filename().string().starts_with(Prefix(purpose)) &&
        fs::equivalent(job.script.parent_path(), JobFolder(home), ignored)) {
      return purpose;
    }
  }
  return std::nullopt;
}

bool MayHavePool(const fs::path& home) {
  std::error_code ignored;
  return std::ranges::any_of(
      fs::recursive_directory_iterator(SlurmFolder(home), ignored), [](const auto& entry) {
        return entry.path().filename().string().starts_with(Prefix(Purpose::kPool));
      });
}

void RemoveOldScripts(const fs::path& home, const Queue& queue) {
  // A newer one may be on its way to sbatch.
  const auto old = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code ignored;
  for (const fs::path& script : Scripts(JobFolder(home))) {
    const bool queued = std::ranges::any_of(queue, [&](const auto& entry) {
      return entry.second.script.filename() == script.filename();
    });
    if (!queued && fs::last_write_time(script, ignored) < old) fs::remove(script, ignored);
  }
}

std::string LastWords(const fs::path& home, const std::string& job_id) {
  constexpr size_t kLines = 8;
  constexpr size_t kBytes = 2000;
  const std::string file = LogFile(home, job_id);
  const auto log = ReadFile(file);
  if (!log) {
    return "it left no " + file + ", so it never started, or the node does not share the home";
  }
  const std::string_view text = Trim(*log);
  if (text.empty()) return file + " is empty";
  Words lines = Split(text.substr(text.size() - std::min(text.size(), kBytes)), '\n');
  lines.erase(lines.begin(), lines.end() - std::min(lines.size(), kLines));
  return file + " ends with:\n  " + Join(lines, "\n  ");
}

void End(Queue jobs) {
  const auto runs = [](const QueuedJob& job) { return job.state == "RUNNING"; };
  const Words running = Ids(jobs, runs);
  Cancel(Ids(jobs, std::not_fn(runs)));
  if (!running.empty()) {
    Signal(running, "TERM");
    AwaitEnd(jobs, {0.5, 1, 2});
    Cancel(Ids(jobs, runs));
  }
  AwaitEnd(jobs, {0.2, 1, 2, 4, 8});
}

}  // namespace trainbench::slurm
