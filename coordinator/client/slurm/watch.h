#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "coordinator/client/analysis/record.h"
#include "coordinator/client/connection/client.h"
#include "coordinator/client/slurm/queue.h"

// Only Slurm knows that a job has ended without a word. Clients ask it, and tell the home.
namespace trainbench::cli {

// Whether jobs were ever submitted for this home, and Slurm's commands are at hand.
bool MayHaveJobs(const std::filesystem::path& home);

// As JobShape::Label, for a row of the view `jobs`.
std::string LabelOf(const analysis::Record& job);

// Follows the jobs of one campaign, with one call to Slurm for all of them, at growing intervals.
class JobWatcher {
 public:
  JobWatcher(Client& client, std::string campaign_id);

  // Lines on what has changed since the last call.
  std::vector<std::string> News();
  // While no job runs, sleeps a few seconds or until a signal, to spare the login node.
  void Doze() const;

 private:
  std::vector<std::string> Poll();

  Client& client_;
  std::string campaign_id_;
  bool has_jobs_;
  bool all_pending_ = false;
  double longest_interval_s_ = 0;
  double interval_s_ = 1;
  double due_at_ = 0;
  std::map<std::string, std::string> said_;  // By job.
};

// For any command: notes the jobs that have ended while nobody watched, unless Slurm was asked a
// moment ago. It waits only a few seconds for Slurm, and never throws.
void CatchUpWithSlurm(const Place& place);

// Reads the queue, and notes the end of each of this cluster's store::OpenJobs that is over.
slurm::Queue NoteEndedJobs(const std::filesystem::path& home, const Table& open_jobs);

// Ends the jobs, and gives `why` as the cause to the campaigns that still counted on them.
void EndJobs(const std::filesystem::path& home, const slurm::Queue& jobs, const std::string& why);

}  // namespace trainbench::cli
