#pragma once

#include <set>
#include <string>
#include <vector>

#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

struct Plan {
  struct Decision {
    AgentList agents;                               // The run gets all that it needs, or none.
    run::Reason reason = run::Reason::kAgentsBusy;  // Or kNoAgent, or kTimeLimit.
  };
  // Each queued run has one.
  std::vector<Decision> decisions;
  // The agents that a waiting run could use.
  std::set<const Agent*> wanted;
};

// The key is equal for cases whose next runs can use the same agents.
std::string NeedKey(const Case& wanted);

// Each case's next run, oldest first, gets all its agents or a reason to wait. A run that will fit
// later holds the free ones, so small runs cannot starve it. Two runs never share a host's cores.
Plan PlanFirstFit(const std::vector<const Case*>& queue, const AgentList& agents, double now);

}  // namespace trainbench::scheduler
