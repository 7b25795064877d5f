// The options of `recommend` and `plan` that describe the user's training job.
#pragma once

#include "common/base/program.h"
#include "coordinator/client/analysis/recommendation.h"
#include "coordinator/client/connection/client.h"
#include "coordinator/client/slurm/prices.h"

namespace trainbench::cli {

struct JobArguments {
  std::string goal = "time";
  std::string epochs;
  std::string samples;
  std::string tokens;
  std::string deadline;
  std::string checkpoint_every;
  std::string checkpoint_path;

  // `goals` says in words which there are.
  void Declare(Options command, const std::string& goals);
  // Returns how many of the options that give a size are set.
  int64_t Sizes() const;
  // Throws InputError.
  analysis::TrainingJob Parsed(const slurm::Prices& site) const;
};

// For a job with checkpoints, adds the results of `storage` in the site's export before its others.
void AddStorageOfSite(const Place& place, analysis::Checkpoints& checkpoints);

}  // namespace trainbench::cli
