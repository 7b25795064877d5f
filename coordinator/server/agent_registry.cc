#include "coordinator/server/agent_registry.h"

#include <cctype>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/protocol/spool.h"
#include "coordinator/scheduler/targets.h"

namespace trainbench::server {
namespace {

using scheduler::Agent;

void CheckHello(const v1::Hello& hello) {
  if (hello.protocol_version() != kProtocolVersion) {
    throw InputError(Concat("the agent speaks protocol version ", hello.protocol_version(),
                            " and the coordinator ", kProtocolVersion),
                     "install the same release of trainbench on both");
  }
  const std::string& id = hello.incarnation();  // It becomes part of a file name.
  const bool plain = std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0; });
  if (id.empty() || id.size() > 64 || !plain || hello.name().empty() || hello.name().size() > 200) {
    throw InputError("the agent's name or incarnation is not valid",
                     "use a name of 1 to 200 bytes");
  }
}

}  // namespace

AgentRegistry::AgentRegistry(Context& context, Agents& agents, double now)
    : context_(context), agents_(agents) {
  for (auto& [id, agent] : agents_) {
    agent.heard_at = now;
    agent.awaited = true;
  }
}

const Agent* AgentRegistry::Find(const std::string& incarnation) const {
  const auto found = agents_.find(incarnation);
  return found == agents_.end() ? nullptr : &found->second;
}

scheduler::AgentList AgentRegistry::Sorted() const {
  scheduler::AgentList sorted;
  for (const auto& [id, agent] : agents_) sorted.push_back(&agent);
  std::ranges::sort(sorted, {}, [](const Agent* agent) -> auto& { return agent->hello.name(); });
  return sorted;
}

std::vector<std::string> AgentRegistry::InJob(const scheduler::JobKey& job) const {
  std::vector<std::string> incarnations;
  for (const auto& [id, agent] : agents_) {
    if (!job.id.empty() && agent.Job().Matches(job)) incarnations.push_back(id);
  }
  return incarnations;
}

const Agent* AgentRegistry::RequestName(const v1::Hello& hello, double now) {
  CheckHello(hello);
  for (const auto& [id, holder] : agents_) {
    if (id == hello.incarnation() || holder.hello.name() != hello.name() ||
        holder.hello.command_id() != hello.command_id() ||
        holder.hello.allocation().cluster() != hello.allocation().cluster()) {
      continue;
    }
    if (!holder.connected) return &holder;
    // The connection of a node that crashed stays open, so only a later message proves life.
    const double since = name_requested_at_.try_emplace(hello.incarnation(), now).first->second;
    if (holder.heard_at < since + context_.timeouts.HeartbeatSeconds() / 2) return &holder;
    name_requested_at_.erase(hello.incarnation());
    throw InputError(Concat("the name '", hello.name(), "' is in use by a live agent on ",
                            holder.hello.node().host()),
                     "stop that one, or choose another --name");
  }
  return nullptr;
}

void AgentRegistry::Connect(const v1::Hello& hello, double now) {
  const std::string& id = hello.incarnation();
  name_requested_at_.erase(id);
  if (!agents_.contains(id)) {
    Agent added{hello, scheduler::HardwareKind(hello.node()), LastSequence(id).value_or(0)};
    context_.store.SaveAgent(added, scheduler::AgentState::kUp);
    agents_.emplace(id, std::move(added));
  }
  Agent& agent = agents_.at(id);
  agent.connected = agent.just_joined = true;
  agent.awaited = false;
  agent.heard_at = now;
  if (hello.allocation().has_remaining_s()) agent.ends_at = now + hello.allocation().remaining_s();
  context_.changes.agents.insert(id);
}

void AgentRegistry::Disconnect(const std::string& incarnation) {
  if (agents_.contains(incarnation)) agents_.at(incarnation).connected = false;
}

void AgentRegistry::RenewLease(const std::string& incarnation, const v1::SessionRequest& request,
                               double now) {
  Agent& agent = agents_.at(incarnation);
  agent.heard_at = now;
  if (!request.has_hello()) agent.just_joined = false;
}

std::map<std::string, std::string> AgentRegistry::Expired(double now, double paused_s) {
  // A pause moves `heard_at`, which must not count as proof that a name's holder lives.
  if (paused_s > 0) name_requested_at_.clear();
  const double lease_s = context_.timeouts.lease_s;
  // A command's agent is on this machine, so only its death keeps it from connecting again.
  const double local_s = 4 * context_.timeouts.HeartbeatSeconds();
  std::map<std::string, std::string> expired;
  for (auto& [id, agent] : agents_) {
    agent.heard_at = std::min(now, agent.heard_at + paused_s);
    if (now - agent.heard_at > lease_s) {
      expired[id] = Concat("was silent for ", lease_s, " s");
    } else if (!agent.hello.command_id().empty() && !agent.connected && !agent.awaited &&
               now - agent.heard_at > local_s) {
      expired[id] = "has ended";
    }
  }
  return expired;
}

void AgentRegistry::Remove(const std::string& incarnation, scheduler::AgentState state) {
  context_.store.SaveAgent(At(incarnation), state);
  context_.changes.removed[incarnation] = At(incarnation).last_sequence;
  context_.changes.agents.insert(incarnation);
  agents_.erase(incarnation);
}

void AgentRegistry::Assign(const std::string& incarnation, const std::string& run_id) {
  agents_.at(incarnation).run_id = run_id;
  context_.changes.agents.insert(incarnation);
}

void AgentRegistry::SetWanted(const std::set<const Agent*>& wanted) {
  for (auto& [id, agent] : agents_) {
    const bool is_wanted = wanted.contains(&agent);
    if (std::exchange(agent.wanted, is_wanted) != is_wanted) context_.changes.agents.insert(id);
  }
}

std::optional<uint64_t> AgentRegistry::LastSequence(const std::string& incarnation) const {
  const Agent* agent = Find(incarnation);
  return agent != nullptr ? agent->last_sequence : context_.store.LastSequence(incarnation);
}

void AgentRegistry::SetLastSequence(const std::string& incarnation, uint64_t sequence) {
  if (const auto agent = agents_.find(incarnation); agent != agents_.end()) {
    context_.changes.agents.insert(incarnation);  // Even a heartbeat gets an answer.
    if (std::exchange(agent->second.last_sequence, sequence) == sequence) return;
  } else {
    context_.changes.removed[incarnation] = sequence;
  }
  context_.store.SetLastSequence(incarnation, sequence);
}

std::vector<std::string> AgentRegistry::WithChangedSpools() {
  std::vector<std::string> incarnations;
  for (const auto& [id, size] : ListSpools(context_.home)) {
    if (agents_.contains(id) && At(id).connected) continue;
    if (std::exchange(spool_sizes_[id], size) != size) incarnations.push_back(id);
  }
  return incarnations;
}

void AgentRegistry::RemoveSpool(const std::string& incarnation) {
  spool_sizes_.erase(incarnation);
  std::error_code ignored;
  std::filesystem::remove(SpoolFile(context_.home, incarnation), ignored);
}

}  // namespace trainbench::server
