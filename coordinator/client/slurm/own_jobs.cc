#include "coordinator/client/slurm/own_jobs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "coordinator/client/connection/sharing.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/server/inbox.h"

namespace trainbench::slurm {
namespace {

std::optional<Purpose> PurposeOfScript(const fs::path& script) {
  if (script.extension() != ".sbatch") return std::nullopt;
  return FromName<Purpose>(Split(script.filename().string(), '-').front());
}

fs::path FirstClusterFile(const fs::path& home) { return SlurmFolder(home) / "first-cluster"; }

void MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) return;
  throw Error("cannot make " + folder.string() + ": " + error.message(), "choose another --home");
}

void RemoveOldScripts(const fs::path& home, const Queue& queue) {
  // A newer one may be on its way to sbatch.
  const auto old = fs::file_time_type::clock::now() - std::chrono::minutes(10);
  std::set<fs::path> queued;
  for (const auto& [id, job] : queue) queued.insert(job.script.filename());
  std::error_code ignored;
  for (const fs::path& script : fs::directory_iterator(JobFolder(home), ignored)) {
    if (!PurposeOfScript(script) || queued.contains(script.filename())) continue;
    if (fs::last_write_time(script, ignored) < old) fs::remove(script, ignored);
  }
}

bool IsRunning(const Queue::value_type& entry) { return entry.second.state == "RUNNING"; }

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

void PostEnd(const fs::path& home, const std::string& job_id, const std::string& why) {
  v1::Notice notice;
  notice.mutable_job_ended()->set_job_id(job_id);
  notice.mutable_job_ended()->set_cluster(ClusterName());
  notice.mutable_job_ended()->set_detail(ValidUtf8(why));
  server::PostNotice(home, notice);
}

// Returns the end of the job's log, or why there is none.
std::string LogTail(const fs::path& home, const std::string& job_id) {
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

// Returns "" while the job may still bring agents.
std::string WhyOver(const fs::path& home, const std::string& id, const Queue& queue) {
  if (!queue.contains(id)) return "it is gone from the queue";
  const QueuedJob& job = queue.at(id);
  const bool ours = PurposeOf(home, job).has_value();
  // Its script does this too, unless it was killed first.
  if (ours && job.state == "PREEMPTED" && Requeue(id)) return "";
  if (job.HasEnded()) return "Slurm says " + job.state;
  return !ours && fs::exists(EndedStepFile(home, id)) ? "the step with its agents is over" : "";
}

}  // namespace

void RequireOwnHome(const cli::Place& place) {
  if (place.connect.empty()) return;
  throw InputError("Slurm jobs meet in the home, and cannot use --connect",
                   "give a --home that the compute nodes share");
}

fs::path JobFolder(const fs::path& home) {
  const std::string first = ReadFile(FirstClusterFile(home)).value_or("");
  const std::string cluster = first.empty() ? "" : ClusterName();
  return cluster.empty() || cluster == first ? SlurmFolder(home) : SlurmFolder(home) / cluster;
}

Paths PrepareHome(const cli::Place& place) {
  constexpr uint64_t kLeastBytes = 16 << 20;
  const fs::path home = HomeDirectory(place.home);
  MakeFolder(SlurmFolder(home));
  if (const uint64_t free = fs::space(home).available; free < kLeastBytes) {
    throw Error("only " + FormatBytes(free) + " are free in " + home.string(),
                "free some space, or choose another --home");
  }
  if (const std::string cluster = ClusterName(); !cluster.empty()) {
    const Descriptor first(
        open(FirstClusterFile(home).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (first) WriteAll(first.Get(), cluster);
  }
  MakeFolder(JobFolder(home));
  return {SiblingProgram("").parent_path(), home, CacheDirectory(place.cache), JobFolder(home)};
}

v1::SlurmJob JobOf(const std::string& id, const JobShape& shape) {
  v1::SlurmJob job;
  job.set_id(id);
  job.set_cluster(ClusterName());
  job.set_partition(shape.partition);
  job.set_gpu_type(shape.gpu_type);
  job.set_gpus(shape.gpus);
  job.set_nodes(shape.nodes);
  job.set_constraint(shape.settings.constraint);
  job.set_exclude(shape.exclude);
  job.set_node(shape.node);
  return job;
}

std::string SubmitJob(const JobShape& job, const Paths& paths, Purpose purpose) {
  const fs::path script = paths.jobs / Concat(Name(purpose), '-', RandomHex(12), ".sbatch");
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

std::optional<std::string> RefusalOf(const JobShape& job, const fs::path& home) {
  try {
    TryArguments(SbatchArguments(job, JobFolder(home)));
    return std::nullopt;
  } catch (const InputError& error) {
    return error.what();
  }
}

std::optional<Purpose> PurposeOf(const fs::path& home, const QueuedJob& job) {
  std::error_code ignored;
  const auto purpose = PurposeOfScript(job.script);
  if (purpose && fs::equivalent(job.script.parent_path(), JobFolder(home), ignored)) return purpose;
  return std::nullopt;
}

bool MayHavePool(const fs::path& home) {
  std::error_code ignored;
  return std::ranges::any_of(
      fs::recursive_directory_iterator(SlurmFolder(home), ignored),
      [](const fs::path& file) { return PurposeOfScript(file) == Purpose::kPool; });
}

Queue ReadOwnJobs(const fs::path& home, std::optional<Purpose> only) {
  Queue jobs = ReadQueue();
  RemoveOldScripts(home, jobs);
  std::erase_if(jobs, [&](const auto& entry) {
    const auto purpose = PurposeOf(home, entry.second);
    return entry.second.HasEnded() || !purpose || (only && purpose != only);
  });
  return jobs;
}

Words SignalOrCancel(const Queue& jobs, const std::string& signal) {
  Cancel(KeysOf(Filtered(jobs, std::not_fn(IsRunning))));
  Words running = KeysOf(Filtered(jobs, IsRunning));
  Signal(running, signal);
  return running;
}

Words End(const fs::path& home, const Queue& jobs, const std::string& why) {
  Queue left = jobs;
  if (!SignalOrCancel(left, "TERM").empty()) {
    AwaitEnd(left, {0.5, 1, 2});
    Cancel(KeysOf(Filtered(left, IsRunning)));
  }
  AwaitEnd(left, {0.2, 1, 2, 4, 8});
  for (const auto& [id, job] : jobs) PostEnd(home, id, why);
  return KeysOf(jobs);
}

void EndStep(const fs::path& home, const std::string& job_id) {
  constexpr double kSecondsForEachSignal = 4;
  const fs::path script = StepFile(home, job_id);
  // The first signal lets agents leave while their coordinator listens.
  for (const char* signal : {"URG", "TERM", "KILL"}) {
    if (!fs::exists(script)) return;
    Words steps;
    const std::string listed =
        Output({"squeue", "--steps", "--noheader", "--jobs=" + job_id, "--format=%i|%j"});
    for (const Words& field : SplitListing(listed, 2, 2)) {
      if (field[1] == "trainbench") steps.push_back(field[0]);
    }
    Signal(steps, signal);
    const double until = MonotonicSeconds() + kSecondsForEachSignal;
    while (fs::exists(script) && MonotonicSeconds() < until) SleepSeconds(0.05);
  }
}

bool MayHaveJobs(const cli::Place& place) {
  return place.connect.empty() &&
         access(SlurmFolder(HomeDirectory(place.home)).c_str(), W_OK) == 0 && IsInstalled();
}

store::CampaignJobs OpenJobs(cli::Client& client) {
  return store::OpenJobs(client, cli::UserName());
}

std::string LabelOf(const store::CampaignJob& job) {
  return JobShape{.partition = job.partition,
                  .gpu_type = job.gpu_type,
                  .settings = {.constraint = job.node_constraint}}
      .Label();
}

Words ReachableIds(const store::CampaignJobs& jobs) {
  const auto is_reachable = [](const store::CampaignJob& job) { return IsReachable(job.cluster); };
  return Mapped(Filtered(jobs, is_reachable), &store::CampaignJob::id);
}

Queue NoteEndedJobs(const fs::path& home, const store::CampaignJobs& open) {
  const Words ids = ReachableIds(open);
  Queue queue = ReadQueue(ids);
  for (const std::string& id : ids) {
    const std::string why = WhyOver(home, id, queue);
    if (!why.empty()) PostEnd(home, id, why + "; " + LogTail(home, id));
  }
  return queue;
}

}  // namespace trainbench::slurm
