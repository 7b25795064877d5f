#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/state.h"
#include "coordinator/scheduler/verdict.h"

// How a campaign grows: which cases it gains, and which runs come next.
namespace trainbench::scheduler {

struct NewCase {
  v1::RunSpec spec;
  v1::Target target;
  // It is set if no agent can run the case, which then fails at once.
  std::optional<Verdict> failure;
};

struct CasePlan {
  std::vector<NewCase> cases;
  std::vector<bool> placed;
  std::vector<Job> jobs;
};

// Returns the cases that the campaign lacks, given these agents.
CasePlan PlanCases(const Campaign& campaign, const AgentList& agents);

// Returns the cases of the lane's next round, in order. Rounds alternate in direction (ABBA), so
// that steady drift favours no case.
std::vector<size_t> PlanRound(const Campaign& campaign, const Lane& lane);

// Returns whether a lane whose round has ended has enough runs for --repeat auto.
bool HasEnoughRounds(const Campaign& campaign, const Lane& lane);

// Returns the case once one of its runs has ended; `failure` is empty if it succeeded.
Case AfterRun(Case run_case, const std::string& failure, uint32_t repeat);

bool IsComplete(const Campaign& campaign);

// Returns what the agents are given for the case's next run.
v1::RunSpec CompleteSpec(const Campaign& campaign, const Case& the_case);

// Guesses how long that run takes, from start to end.
double ExpectedSeconds(const Case& the_case);

}  // namespace trainbench::scheduler
