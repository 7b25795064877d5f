#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

// The cluster's jobs. These functions throw Error in Slurm's words.
namespace trainbench::slurm {

struct QueuedJob {
  std::string id;
  std::string partition;
  std::string state;  // "PENDING", "RUNNING", "TIMEOUT", ...
  std::string reason;
  uint32_t nodes = 0;
  std::string node_list;
  std::map<std::string, uint32_t> gpus;  // On each node, by type.
  std::string time_left;
  // When it started, or is expected to. Empty if Slurm cannot tell.
  std::string start;
  std::filesystem::path script;

  bool HasEnded() const;
  // "pending (Resources: the nodes are busy)", "running on n[1-2]".
  std::string Describe() const;
};

// All of this user's jobs by their id, with those that ended in the last minutes.
using Queue = std::map<std::string, QueuedJob>;
// An answer that fails, is empty or lacks one of `expected` is asked for again, and such a job is
// missing only if the controller denies knowing it.
Queue ReadQueue(const std::vector<std::string>& expected = {});

// Returns the job's id. Throws InputError if Slurm refuses the job.
std::string SubmitScript(const std::filesystem::path& script,
                         const std::vector<std::string>& arguments);
// Throws InputError if Slurm would refuse a job with these arguments.
void TryArguments(const std::vector<std::string>& arguments);

// Queues a job again that has ended. False only if Slurm refuses.
bool Requeue(const std::string& id);

// A job that has ended meanwhile is no error.
void Cancel(const std::vector<std::string>& ids);
// Reaches the jobs' agents and workers, but not their scripts and coordinators. Never throws,
// since Slurm refuses it for jobs that are starting or ending.
void Signal(const std::vector<std::string>& ids, const std::string& signal);

}  // namespace trainbench::slurm
