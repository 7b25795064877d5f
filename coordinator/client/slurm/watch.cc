#include "coordinator/client/slurm/watch.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/protocol/connection.h"
#include "coordinator/client/slurm/allocation.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/server/inbox.h"
#include "coordinator/store/job_queries.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;
using analysis::Record;
using analysis::Records;
using analysis::RecordsOf;

void PostEnd(const fs::path& home, const std::string& job_id, const std::string& detail) {
  v1::Notice notice;
  notice.mutable_job_ended()->set_job_id(job_id);
  notice.mutable_job_ended()->set_cluster(slurm::ClusterName());
  notice.mutable_job_ended()->set_detail(ValidUtf8(detail));
  server::PostNotice(home, notice);
}

// All commands on a home share the time of the last poll, as that of this file.
fs::path PollStamp(const fs::path& home) { return slurm::SlurmFolder(home) / "polled"; }

// A slip in the site file must not end the wait for jobs that are already queued.
uint32_t PollSeconds(const fs::path& home) {
  try {
    return slurm::ReadSiteFile(home).poll_s;
  } catch (const InputError&) {
    return slurm::SiteFile().poll_s;
  }
}

slurm::Queue PollSlurm(const fs::path& home, const Table& open_jobs) {
  std::ofstream(PollStamp(home)) << '\n';
  return NoteEndedJobs(home, open_jobs);
}

// Empty while the job may still bring agents.
std::string WhyOver(const fs::path& home, const std::string& id, const slurm::Queue& queue) {
  if (!queue.contains(id)) return "it is gone from the queue";
  const slurm::QueuedJob& job = queue.at(id);
  const bool ours = slurm::PurposeOf(home, job).has_value();
  // Its script does this too, unless it was killed first.
  if (ours && job.state == "PREEMPTED" && slurm::Requeue(id)) return "";
  if (job.HasEnded()) return "Slurm says " + job.state;
  return !ours && slurm::StepHasEnded(home, id) ? "the step with its agents is over" : "";
}

// Only the log tells why a job that has run is pending again.
bool WasPreempted(const fs::path& home, const std::string& id) {
  const std::string log = ReadFile(slurm::LogFile(home, id)).value_or("");
  return log.find("was preempted") != std::string::npos ||
         log.find("DUE TO PREEMPTION") != std::string::npos;
}

}  // namespace

bool MayHaveJobs(const fs::path& home) {
  return !home.empty() && access(slurm::SlurmFolder(home).c_str(), W_OK) == 0 &&
         slurm::IsInstalled();
}

std::string LabelOf(const Record& job) {
  return slurm::JobShape{.partition = job.Text("partition"),
                         .gpu_type = job.Text("gpu_type"),
                         .settings = {.constraint = job.Text("node_constraint")}}
      .Label();
}

JobWatcher::JobWatcher(Client& client, std::string campaign_id)
    : client_(client), campaign_id_(std::move(campaign_id)), has_jobs_(MayHaveJobs(client.Home())) {
  if (has_jobs_) longest_interval_s_ = PollSeconds(client.Home());
  due_at_ = MonotonicSeconds() + interval_s_;
}

std::vector<std::string> JobWatcher::News() {
  if (!has_jobs_ || MonotonicSeconds() < due_at_) return {};
  std::vector<std::string> lines = Poll();
  interval_s_ = std::min(2 * interval_s_, longest_interval_s_);
  due_at_ = MonotonicSeconds() + interval_s_;
  return lines;
}

std::vector<std::string> JobWatcher::Poll() {
  const Table open = client_.Query(store::OpenJobs());
  const Records own = analysis::Where(RecordsOf(open), "campaign_id", campaign_id_);
  has_jobs_ = all_pending_ = !own.empty();
  if (!has_jobs_) return {};
  slurm::Queue queue;
  try {
    queue = PollSlurm(client_.Home(), open);
  } catch (const Error& error) {
    // A controller that does not answer says nothing about the jobs.
    all_pending_ = false;
    if (std::exchange(said_[""], error.what()) == error.what()) return {};
    return {Concat("warning: ", error.what(), "; trying again")};
  }
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> changed;
  for (const Record& of : own) {
    const std::string id = of.Text("job_id"), cluster = of.Text("cluster");
    const bool reachable = slurm::IsReachable(cluster);
    const auto job = reachable ? queue.find(id) : queue.end();
    std::string news = !reachable           ? "on cluster " + cluster + ", which is not asked"
                       : job == queue.end() ? "gone from the queue"
                                            : job->second.Describe();
    const bool pending = job != queue.end() && job->second.state == "PENDING";
    all_pending_ &= pending;
    if (std::exchange(said_[id], news) == news) continue;
    if (pending && WasPreempted(client_.Home(), id)) news.insert(0, "preempted, and now ");
    if (pending && !job->second.start.empty()) news += ", expected at " + job->second.start;
    changed[{LabelOf(of), news}].push_back(id);
  }
  std::vector<std::string> lines;
  lines.reserve(changed.size());
  for (const auto& [what, ids] : changed) {
    lines.push_back(ids.size() == 1
                        ? Concat("Slurm job ", ids[0], " for ", what.first, ": ", what.second)
                        : Concat(ids.size(), " Slurm jobs for ", what.first, ": ", what.second));
  }
  return lines;
}

void JobWatcher::Doze() const {
  constexpr int kLongestSeconds = 5;
  for (int second = 0; second < kLongestSeconds; ++second) {
    if (!all_pending_ || MonotonicSeconds() + 1 >= due_at_) return;
    if (fs::exists(ConnectionFile(client_.Home())) || usleep(999'999) != 0) return;
  }
}

void CatchUpWithSlurm(const Place& place) {
  constexpr double kCatchUpSeconds = 5;
  try {
    const fs::path home = place.connect.empty() ? HomeDirectory(place.home) : fs::path();
    if (!MayHaveJobs(home)) return;
    std::error_code never;
    const auto polled_at = fs::last_write_time(PollStamp(home), never);
    const std::chrono::seconds interval(PollSeconds(home));
    if (!never && fs::file_time_type::clock::now() - polled_at < interval) return;
    const Table open = Client(place).Query(store::OpenJobs());
    const slurm::Deadline deadline(kCatchUpSeconds);
    if (!open.rows.empty()) PollSlurm(home, open);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The command reports what concerns it, and results must be readable while Slurm is down.
  }
}

slurm::Queue NoteEndedJobs(const fs::path& home, const Table& open_jobs) {
  Words ids;
  for (const Record& job : RecordsOf(open_jobs)) {
    if (slurm::IsReachable(job.Text("cluster"))) ids.push_back(job.Text("job_id"));
  }
  slurm::Queue queue = slurm::ReadQueue(ids);
  for (const std::string& id : ids) {
    const std::string why = WhyOver(home, id, queue);
    if (!why.empty()) PostEnd(home, id, why + "; " + slurm::LastWords(home, id));
  }
  return queue;
}

void EndJobs(const fs::path& home, const slurm::Queue& jobs, const std::string& why) {
  slurm::End(jobs);
  for (const auto& [id, job] : jobs) PostEnd(home, id, why);
}

}  // namespace trainbench::cli
