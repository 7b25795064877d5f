// The options that ask Slurm for the kind of node that a job had.
#pragma once

#include "common/base/text.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::cli {

// Returns "PARTITION" or "PARTITION:GPU_TYPE", as --slurm takes it.
inline std::string PartitionWord(const v1::SlurmJob& job) {
  const bool typed = !job.gpu_type().empty() && job.gpu_type() != "any";
  return job.partition() + (typed ? ":" + job.gpu_type() : "");
}

// Returns options for sbatch. The later of two holds, so they narrow any that come before them.
inline Words KindOptions(const v1::SlurmJob& job) {
  Words options;
  if (!job.constraint().empty()) options.push_back("--constraint=" + job.constraint());
  if (!job.exclude().empty()) options.push_back("--exclude=" + job.exclude());
  return options;
}

}  // namespace trainbench::cli
