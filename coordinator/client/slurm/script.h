#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "coordinator/client/slurm/shapes.h"

// The scripts of jobs and steps, from the templates in deploy/slurm.
namespace trainbench::slurm {

// All absolute, and the same on the compute nodes.
struct Paths {
  std::filesystem::path programs;
  std::filesystem::path home;
  std::filesystem::path cache;
  // Holds the scripts and logs of the home's jobs on this cluster.
  std::filesystem::path jobs;
};

enum class Purpose { kCampaign, kPool };

// The script holds these too. Throws InputError for a folder of logs that Slurm cannot name.
std::vector<std::string> SbatchArguments(const JobShape& job, const std::filesystem::path& logs);

std::string BatchScript(const JobShape& job, const Paths& paths, Purpose purpose);

// What agents are told about their job, as variables.
using JobFacts = std::map<std::string, std::string>;

// Starts agents in a job that is running. The options say in which, and on how many nodes.
std::string StepScript(const std::vector<std::string>& srun_options, const JobSettings& settings,
                       const JobFacts& facts, const Paths& paths);

}  // namespace trainbench::slurm
