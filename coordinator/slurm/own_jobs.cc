#include "coordinator/slurm/own_jobs.h"

#include <algorithm>

#include "common/core/error.h"
#include "common/core/process.h"
#include "common/core/text.h"

namespace trainbench::slurm {
namespace {

namespace fs = std::filesystem;

std::string Prefix(Purpose purpose) { return purpose == Purpose::kPool ? "pool-" : "campaign-"; }

std::vector<fs::path> Scripts(const fs::path& home) {
  std::vector<fs::path> scripts;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(JobFolder(home), ignored)) {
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

void PrepareHome(const fs::path& home) {
  constexpr uint64_t kLeastBytes = 16 << 20;
  std::error_code error;
  fs::create_directories(JobFolder(home), error);
  if (error) {
    throw Error("cannot make " + JobFolder(home).string() + ": " + error.message(),
                "choose another --home");
  }
  if (const uint64_t free = fs::space(home).available; free < kLeastBytes) {
    throw Error("only " + FormatBytes(free) + " are free in " + home.string(),
                "free some space, or choose another --home");
  }
}

std::string SubmitJob(const JobShape& job, const Paths& paths, Purpose purpose) {
  const fs::path script = JobFolder(paths.home) / (Prefix(purpose) + RandomHex(12) + ".sbatch");
  WriteFileAtomically(script, BatchScript(job, paths, purpose));
  try {
    return SubmitScript(script, SbatchArguments(job, paths.home));
  } catch (const InputError& error) {
    fs::remove(script);
    throw InputError("Slurm refused the job for " + job.Label() + ":\n" + error.what() +
                         "\nSee what was asked with --dry-run. --cpus, --mem, --time and --sbatch "
                         "change it, and " +
                         SitePath(paths.home).string() + " holds account and QOS.",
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
  return std::ranges::any_of(Scripts(home), [](const fs::path& script) {
    return script.filename().string().starts_with(Prefix(Purpose::kPool));
  });
}

void RemoveOldScripts(const fs::path& home, const Queue& queue) {
  // A newer one may be on its way to sbatch.
  const auto old = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::error_code ignored;
  for (const fs::path& script : Scripts(home)) {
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
