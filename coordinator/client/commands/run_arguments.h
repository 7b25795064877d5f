// The options that `run`, `submit` and `plan` share.
#pragma once

#include "coordinator/client/commands/invocation.h"
#include "coordinator/client/request/run_options.h"
#include "coordinator/client/slurm/options.h"

namespace trainbench::cli {

struct RunArguments {
  Choices values;
  std::map<std::string, bool> flags;
  slurm::SlurmOptions slurm;

  // Declares the options of the option table and of Slurm. `changed` has another help for some of
  // the former, or an empty one for those that the command lacks.
  void Declare(Options command, const std::map<std::string, std::string>& changed = {});
  Choices Given() const;
};

// Throws InputError for a path that is not there, unless a running coordinator's agents may see it.
void CheckLocalData(const Invocation& invocation, const v1::CampaignRequest& request);

}  // namespace trainbench::cli
