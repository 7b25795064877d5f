#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "coordinator/client/connection/client.h"
#include "coordinator/client/slurm/queue.h"
#include "coordinator/client/slurm/script.h"
#include "coordinator/store/job_queries.h"

// The jobs that were submitted for a home. Slurm remembers the path of each job's script, and ours
// lie in the home, so neither a job's name nor a reused id can pass another job off as ours.
namespace trainbench::slurm {

namespace fs = std::filesystem;

// Throws InputError for --connect.
void RequireOwnHome(const cli::Place& place);

inline fs::path SlurmFolder(const fs::path& home) { return home / "slurm"; }

// Returns the folder for the scripts and logs of this cluster's jobs. Ids repeat between clusters,
// so only the home's first cluster uses SlurmFolder itself, and the others get folders in it.
fs::path JobFolder(const fs::path& home);

inline fs::path LogFile(const fs::path& home, const std::string& job_id) {
  return JobFolder(home) / (job_id + ".log");
}
// The script of our step in the user's own job gives itself the second name when it ends.
inline fs::path StepFile(const fs::path& home, const std::string& id) {
  return JobFolder(home) / ("step-" + id + ".sh");
}
inline fs::path EndedStepFile(const fs::path& home, const std::string& id) {
  return StepFile(home, id).replace_extension("ended");
}

// Makes the JobFolder, since sbatch would not. Throws Error if that fails or the disk is full.
Paths PrepareHome(const cli::Place& place);

// Returns the job as a campaign names it.
v1::SlurmJob JobOf(const std::string& id, const JobShape& shape);

// Returns the job's id. Throws InputError if Slurm refuses it.
std::string SubmitJob(const JobShape& job, const Paths& paths, Purpose purpose);
// Returns why Slurm would refuse the job, if it would.
std::optional<std::string> RefusalOf(const JobShape& job, const fs::path& home);

// Returns nothing for a job that is not ours.
std::optional<Purpose> PurposeOf(const fs::path& home, const QueuedJob& job);

// Returns false if the home surely has no pool. It asks no controller.
bool MayHavePool(const fs::path& home);

// Returns our jobs that have not ended, and removes the scripts of those that Slurm has forgotten.
Queue ReadOwnJobs(const fs::path& home, std::optional<Purpose> only = std::nullopt);

// Signals the running jobs and returns their ids. It cancels the others.
Words SignalOrCancel(const Queue& jobs, const std::string& signal);

// Lets the jobs' agents report and leave, cancels what is left, and waits up to 20 seconds for the
// queue to clear. Then it tells the home `why`, and returns their ids.
Words End(const fs::path& home, const Queue& jobs, const std::string& why);

// Ends the job's step, if it has one, and waits briefly for that. The job goes on.
void EndStep(const fs::path& home, const std::string& job_id);

// Returns whether jobs were ever submitted for this home, and Slurm's commands are installed.
bool MayHaveJobs(const cli::Place& place);

// Returns the jobs that this user's open campaigns count on. Slurm may hide those of others.
store::CampaignJobs OpenJobs(cli::Client& client);

std::string LabelOf(const store::CampaignJob& job);

// Returns the ids of the jobs that are on this cluster.
Words ReachableIds(const store::CampaignJobs& jobs);

// Returns the queue, after telling the home of each of these jobs that is over.
Queue NoteEndedJobs(const fs::path& home, const store::CampaignJobs& open);

}  // namespace trainbench::slurm
