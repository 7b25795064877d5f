#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "common/base/enum_names.h"
#include "coordinator/client/slurm/shapes.h"

// The scripts of jobs and steps, from the templates in deploy/slurm.
namespace trainbench::slurm {

// These are absolute, and the same on the compute nodes.
struct Paths {
  std::filesystem::path programs;
  std::filesystem::path home;
  std::filesystem::path cache;
  // This holds the scripts and logs of the home's jobs on this cluster.
  std::filesystem::path jobs;
};

enum class Purpose { kCampaign, kPool };
inline constexpr std::array kPurposeNames = {"campaign", "pool"};
constexpr NameList Names(Purpose /*any*/) { return kPurposeNames; }

// The script repeats these. Throws InputError for a folder of logs that Slurm cannot name.
Words SbatchArguments(const JobShape& job, const std::filesystem::path& logs);

std::string BatchScript(const JobShape& job, const Paths& paths, Purpose purpose);

// Environment variables that tell an agent what Slurm gave its job.
using JobVariables = std::map<std::string, std::string>;
JobVariables VariablesOf(const JobShape& job, uint32_t gpus);

// Returns a script that starts agents in a running job. The options name the job and its nodes.
std::string StepScript(const Words& srun_options, const JobSettings& settings,
                       const JobVariables& variables, const Paths& paths);

}  // namespace trainbench::slurm
