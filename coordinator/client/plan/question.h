// What a plan is asked about: one model, and the choices among which it decides.
#pragma once

#include "coordinator/client/plan/cuts.h"
#include "coordinator/client/request/run_options.h"
#include "coordinator/scheduler/state.h"

namespace trainbench::plan {

struct Question {
  std::string target;  // It is the workload as the user typed it.
  // It is completed, and its one sweep lacks the lists of `open`.
  v1::CampaignRequest request;
  // These are the settings of that sweep, each for one rank.
  std::vector<scheduler::Setting> settings;
  Subject subject;
  // It has the lists that the plan crosses itself, since `run` would refuse all of them for one
  // combination that cannot be. An empty list is left to the plan.
  v1::Sweep open;
  // Without --repeat, probes have a number of their own.
  std::optional<uint32_t> repeat;
};

// `choices` are options of `run`. Throws InputError.
Question Ask(const std::string& target, cli::Choices choices);

}  // namespace trainbench::plan
