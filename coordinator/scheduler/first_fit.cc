#include "coordinator/scheduler/first_fit.h"

#include <algorithm>
#include <unordered_map>

#include "common/base/text.h"
#include "common/protocol/json.h"
#include "coordinator/scheduler/obstacle.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/targets.h"

namespace trainbench::scheduler {
namespace {

bool Overlap(const v1::Node& a, const v1::Node& b) {
  const auto same_gpu = [](const v1::Gpu& x, const v1::Gpu& y) { return x.uuid() == y.uuid(); };
  return std::ranges::find_first_of(a.cpus(), b.cpus()) != a.cpus().end() ||
         std::ranges::find_first_of(a.cpus(), b.sibling_cpus()) != a.cpus().end() ||
         std::ranges::find_first_of(a.gpus(), b.gpus(), same_gpu) != a.gpus().end();
}

// Tracks which agents are free. Taking one also takes those that share its cores.
class Occupancy {
 public:
  explicit Occupancy(const AgentList& agents) : agents_(agents), taken_(agents.size()) {
    for (size_t i = 0; i < agents.size(); ++i) hosts_[Node(i).boot_id()].push_back(i);
    for (size_t i = 0; i < agents.size(); ++i) {
      if (!agents[i]->run_id.empty()) Take(i);
    }
  }

  bool Free(size_t index) const { return !taken_[index] && agents_[index]->connected; }

  void Take(size_t index) {
    taken_[index] = true;
    for (const size_t other : hosts_.at(Node(index).boot_id())) {
      if (!taken_[other] && Overlap(Node(index), Node(other))) taken_[other] = true;
    }
  }

 private:
  const v1::Node& Node(size_t index) const { return agents_[index]->hello.node(); }

  const AgentList& agents_;
  std::vector<bool> taken_;
  std::unordered_map<std::string, std::vector<size_t>> hosts_;
};

// The agents that can serve all runs of one need.
struct Candidates {
  std::vector<size_t> able;
  size_t short_of_time = 0;
  // A run of this need waits already, so later ones do too.
  bool exhausted = false;
};

Candidates FindCandidates(const Case& wanted, const AgentList& agents, double now) {
  Candidates found;
  for (size_t i = 0; i < agents.size(); ++i) {
    const Agent& agent = *agents[i];
    if (!Fits(agent, wanted.target) || !Obstacle(agent, wanted.spec).empty()) continue;
    if (agent.ends_at && now + ExpectedSeconds(wanted) > *agent.ends_at) {
      ++found.short_of_time;
    } else {
      found.able.push_back(i);
    }
  }
  return found;
}

}  // namespace

std::string NeedKey(const Case& wanted) {
  return Concat(ObstacleKey(wanted.spec), " ", static_cast<uint32_t>(ExpectedSeconds(wanted)), " ",
                MessageKey(wanted.target));
}

Plan PlanFirstFit(const std::vector<const Case*>& queue, const AgentList& agents, double now) {
  Plan plan;
  plan.decisions.reserve(queue.size());
  Occupancy occupancy(agents);
  std::unordered_map<std::string, Candidates> needs;
  for (const Case* wanted : queue) {
    const auto [entry, is_new] = needs.try_emplace(NeedKey(*wanted));
    Candidates& candidates = entry->second;
    if (is_new) candidates = FindCandidates(*wanted, agents, now);
    const size_t nodes = wanted->spec.nodes();
    const bool could_fit = candidates.able.size() >= nodes;

    Plan::Decision& decision = plan.decisions.emplace_back();
    if (!could_fit) {
      decision.reason = candidates.able.size() + candidates.short_of_time >= nodes
                            ? run::Reason::kTimeLimit
                            : run::Reason::kNoAgent;
    }
    if (candidates.exhausted) continue;
    std::vector<size_t> free;
    for (const size_t index : candidates.able) {
      if (could_fit && free.size() < nodes && occupancy.Free(index)) free.push_back(index);
    }
    for (const size_t index : free) occupancy.Take(index);
    if (free.size() == nodes) {
      for (const size_t index : free) decision.agents.push_back(agents[index]);
    } else {
      candidates.exhausted = true;
      for (const size_t index : candidates.able) plan.wanted.insert(agents[index]);
    }
  }
  return plan;
}

}  // namespace trainbench::scheduler
