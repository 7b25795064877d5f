#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/state.h"

// How a campaign grows: which cases it gains, and which runs come next.
namespace trainbench::scheduler {

struct NewCase {
  v1::RunSpec spec;
  v1::Target target;
  // Set if no agent can meet it, so that it fails at once.
  std::optional<v1::Failure> failure;
};

struct Growth {
  std::vector<NewCase> cases;
  std::vector<bool> placed;
  std::vector<Job> jobs;
};

// The cases that the campaign lacks, given these agents.
Growth PlanCases(const Campaign& campaign, const AgentList& agents);

// The cases of the lane's next round, in order. Rounds alternate in direction (ABBA), so that
// steady drift favours no case.
std::vector<size_t> PlanRound(const Campaign& campaign, const Lane& lane);

// Whether --repeat auto is content with a lane whose round has ended.
bool HasEnoughRounds(const Campaign& campaign, const Lane& lane);

// The case once one of its runs has ended; `failure` is empty if it succeeded.
Case AfterRun(Case before, const std::string& failure, uint32_t repeat);

bool IsComplete(const Campaign& campaign);

// What the agents are given for the case's next run.
v1::RunSpec CompleteSpec(const Campaign& campaign, const Case& of);

// A guess at how long that run takes, from start to end.
double ExpectedSeconds(const Case& of);

}  // namespace trainbench::scheduler
