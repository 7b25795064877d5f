#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/client/connection/client.h"

// What `doctor` finds out about Slurm.
namespace trainbench::cli {

struct SlurmFinding {
  const char* status;
  std::string finding;
  std::string remedy;
};

// Asks Slurm whether it would take the jobs of `run`, in each partition that the user is offered or
// the site file names. Throws InputError for a bad site file.
std::vector<SlurmFinding> ExamineSlurm(const Place& place);

// On a node of a job, the variables that tell an agent what Slurm gave the job.
std::map<std::string, std::string> FactsOfOwnJob();

}  // namespace trainbench::cli
