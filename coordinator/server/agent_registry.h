#pragma once

#include "coordinator/server/context.h"

namespace trainbench::server {

// Keeps the agents that are up: their names, their leases, and how far their events are stored.
// An agent is identified by its incarnation, which is new for each process.
class AgentRegistry {
 public:
  using Agents = std::map<std::string, scheduler::Agent>;

  // Gives each of `agents` a fresh lease. From then on only the registry may change them.
  AgentRegistry(Context& context, Agents& agents, double now);

  // Returns null if the agent is not up.
  const scheduler::Agent* Find(const std::string& incarnation) const;
  const scheduler::Agent& At(const std::string& incarnation) const {
    return agents_.at(incarnation);
  }
  scheduler::AgentList Sorted() const;
  std::vector<std::string> InJob(const scheduler::JobKey& job) const;

  // Returns the other agent that has this name, or null. Throws InputError for a bad hello, and
  // once that agent has proved to be alive.
  const scheduler::Agent* RequestName(const v1::Hello& hello, double now);
  void Connect(const v1::Hello& hello, double now);
  void Disconnect(const std::string& incarnation);
  void RenewLease(const std::string& incarnation, const v1::SessionRequest& request, double now);
  // Returns the agents whose lease has run out, and why. Leases stood still for `paused_s`.
  std::map<std::string, std::string> Expired(double now, double paused_s);
  void Remove(const std::string& incarnation, scheduler::AgentState state);

  // An empty `run_id` makes the agent idle.
  void Assign(const std::string& incarnation, const std::string& run_id);
  // Tells these agents to stay, and all others that they may leave when idle.
  void SetWanted(const std::set<const scheduler::Agent*>& wanted);

  // These also serve agents that are no longer up. One that never joined has no sequence.
  std::optional<uint64_t> LastSequence(const std::string& incarnation) const;
  void SetLastSequence(const std::string& incarnation, uint64_t sequence);
  // Returns the agents that are not connected, and whose spool has changed since the last call.
  std::vector<std::string> WithChangedSpools();
  void RemoveSpool(const std::string& incarnation);

 private:
  Context& context_;
  Agents& agents_;
  // When each incarnation first asked for a name that a connected agent holds.
  std::map<std::string, double> name_requested_at_;
  std::map<std::string, uintmax_t> spool_sizes_;
};

}  // namespace trainbench::server
