#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "coordinator/client/slurm/queue.h"
#include "coordinator/client/slurm/script.h"

// The jobs that were submitted for a home. Slurm remembers the path of each job's script, and ours
// lie in the home, so neither a job's name nor a reused id can pass another job off as ours.
namespace trainbench::slurm {

// Holds all that the home keeps for Slurm.
inline std::filesystem::path SlurmFolder(const std::filesystem::path& home) {
  return home / "slurm";
}

// Holds the scripts and logs of this cluster's jobs. Ids repeat from one cluster to another, so
// only the first that uses the home has SlurmFolder itself, and the others have folders in it.
std::filesystem::path JobFolder(const std::filesystem::path& home);

inline std::filesystem::path LogFile(const std::filesystem::path& home, const std::string& job_id) {
  return JobFolder(home) / (job_id + ".log");
}

// Makes the JobFolder, and returns it. Throws Error if that fails, or the disk is nearly full.
std::filesystem::path PrepareHome(const std::filesystem::path& home);

// Returns the job's id. Throws InputError if Slurm refuses it.
std::string SubmitJob(const JobShape& job, const Paths& paths, Purpose purpose);

// Nothing for a job that is not ours.
std::optional<Purpose> PurposeOf(const std::filesystem::path& home, const QueuedJob& job);

// False if the home surely has no pool. It asks no controller.
bool MayHavePool(const std::filesystem::path& home);

void RemoveOldScripts(const std::filesystem::path& home, const Queue& queue);

// The end of the job's log, or why there is none.
std::string LastWords(const std::filesystem::path& home, const std::string& job_id);

// Lets the jobs' agents report and leave, cancels what is left, and waits for the queue to clear,
// for about 20 seconds at most.
void End(Queue jobs);

}  // namespace trainbench::slurm
