// Only Slurm knows that a job has ended without a message, so clients ask it and tell the home.
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/protocol/connection.h"
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/own_jobs.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::slurm {
namespace {

// The time of this file is that of the last poll, which all commands on a home share.
fs::path PollStamp(const fs::path& home) { return SlurmFolder(home) / "polled"; }

// A mistake in the site file must not end the wait for jobs that are already queued.
uint32_t PollSeconds(const fs::path& home) {
  try {
    return ReadSiteFile(home).poll_s;
  } catch (const InputError&) {
    return SiteFile().poll_s;
  }
}

Queue PollSlurm(const fs::path& home, const store::CampaignJobs& open) {
  std::ofstream(PollStamp(home)) << '\n';
  return NoteEndedJobs(home, open);
}

// Only the log tells why a job that has run is pending again.
bool WasPreempted(const fs::path& home, const std::string& id) {
  const std::string log = ReadFile(LogFile(home, id)).value_or("");
  return log.find("was preempted") != std::string::npos ||
         log.find("DUE TO PREEMPTION") != std::string::npos;
}

}  // namespace

Slurm::Watcher::Watcher(cli::Client& client, std::string campaign_id)
    : client_(client),
      campaign_id_(std::move(campaign_id)),
      has_jobs_(MayHaveJobs(client.GetPlace())) {
  if (has_jobs_) longest_interval_s_ = PollSeconds(client.Home());
  due_at_ = MonotonicSeconds() + interval_s_;
}

Words Slurm::Watcher::News() {
  if (!has_jobs_ || MonotonicSeconds() < due_at_) return {};
  Words lines = Poll();
  interval_s_ = std::min(2 * interval_s_, longest_interval_s_);
  due_at_ = MonotonicSeconds() + interval_s_;
  return lines;
}

Words Slurm::Watcher::Poll() {
  const store::CampaignJobs open = OpenJobs(client_);
  const auto own = Filtered(open, [&](const auto& job) { return job.campaign_id == campaign_id_; });
  has_jobs_ = all_pending_ = !own.empty();
  if (!has_jobs_) return {};
  Queue queue;
  try {
    queue = PollSlurm(client_.Home(), open);
  } catch (const Error& error) {
    // A controller that does not answer says nothing about the jobs.
    all_pending_ = false;
    if (std::exchange(last_news_[""], error.what()) == error.what()) return {};
    return {Concat("warning: ", error.what(), "; trying again")};
  }
  std::map<std::pair<std::string, std::string>, Words> changed;
  for (const store::CampaignJob& stored : own) {
    const std::string &id = stored.id, &cluster = stored.cluster;
    const bool reachable = IsReachable(cluster);
    const auto job = reachable ? queue.find(id) : queue.end();
    std::string news = !reachable           ? "on cluster " + cluster + ", which is not asked"
                       : job == queue.end() ? "gone from the queue"
                                            : job->second.Describe();
    const bool pending = job != queue.end() && job->second.state == "PENDING";
    all_pending_ &= pending;
    if (std::exchange(last_news_[id], news) == news) continue;
    if (pending && WasPreempted(client_.Home(), id)) news.insert(0, "preempted, and now ");
    if (pending && !job->second.start.empty()) news += ", expected at " + job->second.start;
    changed[{LabelOf(stored), news}].push_back(id);
  }
  return Mapped(changed, [](const auto& entry) {
    const auto& [what, ids] = entry;
    const std::string jobs =
        ids.size() == 1 ? "Slurm job " + ids[0] : Concat(ids.size(), " Slurm jobs");
    return Concat(jobs, " for ", what.first, ": ", what.second);
  });
}

void Slurm::Watcher::SleepWhilePending() const {
  constexpr int kLongestSeconds = 5;
  for (int second = 0; second < kLongestSeconds; ++second) {
    if (!all_pending_ || MonotonicSeconds() + 1 >= due_at_) return;
    if (fs::exists(ConnectionFile(client_.Home())) || usleep(999'999) != 0) return;
  }
}

void Slurm::CatchUp() {
  constexpr double kCatchUpSeconds = 5;
  try {
    if (!MayHaveJobs(place_)) return;
    const fs::path home = Home();
    std::error_code never;
    const auto polled_at = fs::last_write_time(PollStamp(home), never);
    const std::chrono::seconds interval(PollSeconds(home));
    if (!never && fs::file_time_type::clock::now() - polled_at < interval) return;
    const store::CampaignJobs open = OpenJobs(Results());
    const Deadline deadline(kCatchUpSeconds);
    if (!open.empty()) PollSlurm(home, open);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The command reports what concerns it, and results must be readable while Slurm is down.
  }
}

}  // namespace trainbench::slurm
