#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "common/base/text.h"
#include "coordinator/client/slurm/notation.h"

// The cluster's jobs. These functions throw Error in Slurm's words.
namespace trainbench::slurm {

struct QueuedJob {
  std::string id;
  std::string partition;
  std::string state;  // "PENDING", "RUNNING", "TIMEOUT", ...
  std::string reason;
  uint32_t nodes = 0;
  std::string node_list;
  GpuCounts gpus;
  std::string time_left;
  // This is when it started or is expected to start, and empty if Slurm cannot tell.
  std::string start;
  std::filesystem::path script;

  bool HasEnded() const;
  // Returns words such as "pending (Resources: the nodes are busy)" or "running on n[1-2]".
  std::string Describe() const;
};

// All of this user's jobs by their id, with those that ended in the last minutes.
using Queue = std::map<std::string, QueuedJob>;
// Asks a second time if the answer fails, is empty or lacks one of `expected`. Such a job is then
// missing only if the controller denies knowing it.
Queue ReadQueue(const Words& expected = {});

// Returns the job's id. Throws InputError if Slurm refuses the job.
std::string SubmitScript(const std::filesystem::path& script, const Words& arguments);
// Throws InputError if Slurm would refuse a job with these arguments.
void TryArguments(const Words& arguments);

// Queues a job again that has ended. Returns false only if Slurm refuses.
bool Requeue(const std::string& id);

// A job that has ended meanwhile is no error.
void Cancel(const Words& ids);
// Reaches the jobs' agents and workers, but not their scripts and coordinators. Never throws,
// since Slurm refuses it for jobs that are starting or ending.
void Signal(const Words& ids, const std::string& signal);

}  // namespace trainbench::slurm
