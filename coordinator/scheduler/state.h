#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/run_spec.h"
#include "trainbench/v1/agent.pb.h"
#include "trainbench/v1/campaign.pb.h"

// What the coordinator knows of unfinished work. Times are monotonic seconds.
namespace trainbench::scheduler {

// Identifies a Slurm job. Clusters that share a home may give the same id.
struct JobKey {
  std::string id;
  std::string cluster;  // Empty if unknown.

  bool Matches(const JobKey& other) const {
    return id == other.id && (cluster.empty() || other.cluster.empty() || cluster == other.cluster);
  }
};

enum class AgentState : uint8_t { kUp, kLeft, kLost };
inline constexpr std::array kAgentStateNames = {"up", "left", "lost"};
constexpr NameList Names(AgentState /*any*/) { return kAgentStateNames; }

// An imported campaign can also be "partial", which no coordinator acts on.
enum class CampaignState : uint8_t { kOpen, kComplete, kCancelled };
inline constexpr std::array kCampaignStateNames = {"open", "complete", "cancelled"};
constexpr NameList Names(CampaignState /*any*/) { return kCampaignStateNames; }
inline bool IsOpen(std::string_view state) { return state == Name(CampaignState::kOpen); }

struct Agent {
  v1::Hello hello;
  std::string kind;
  uint64_t last_sequence = 0;
  // The run that owns it, until the agent has released it.
  std::string run_id;

  // The rest is not stored, and begins anew with each coordinator.
  bool connected = false;
  // It was up when this coordinator started, and has not connected since.
  bool awaited = false;
  bool just_joined = false;  // It has yet to report what happened while it was away.
  bool wanted = false;
  double heard_at = 0;
  std::optional<double> ends_at;

  // The id is empty outside Slurm.
  const std::string& JobId() const { return hello.allocation().job_id(); }
  JobKey Job() const { return {JobId(), hello.allocation().cluster()}; }
};

// The agents are in the order of their names.
using AgentList = std::vector<const Agent*>;

// One point of a sweep, before it meets any hardware. The spec's device may be empty, and its
// threads 0, for "all there are". It lacks the workload's description, which the request holds.
struct Setting {
  v1::RunSpec spec;
  // One selector, or none.
  std::string on;
  bool each = false;
  // Each GPU of a node gets a rank. The spec is that for one, and unless `fixed_batch` its batch
  // grows with them.
  bool per_gpu = false;
  bool fixed_batch = false;
};

struct Case {
  std::string id;
  v1::RunSpec spec;
  v1::Target target;
  uint32_t succeeded = 0;
  // Runs of the current repeat that were lost to the infrastructure.
  uint32_t losses = 0;
  // It needs no more runs.
  bool closed = false;
  // What the first run found for --batch max.
  uint32_t found_batch = 0;
  // What its runs agreed on, and the data and node that first showed it.
  std::string work_hash;
  std::string work_origin;
  // How long its last good run took, from start to end.
  double last_duration_s = 0;
  // The throughput of its good runs, by their lane's round.
  std::map<uint32_t, double> rates;
};

struct Run {
  int64_t row = 0;  // Rows are in the order of queueing.
  std::string id;
  size_t case_index = 0;
  std::string waiting_detail;
};

// A campaign's cases on one target. They take turns, in rounds.
struct Lane {
  std::vector<size_t> cases;
  uint32_t rounds = 0;
  std::deque<Run> queue;
  bool running = false;
  // The time since which no agent could take its next run.
  std::optional<double> orphaned_at;
};

struct Job {
  v1::SlurmJob slurm;
  bool arrived = false;  // All of its nodes have been seen.
  bool ended = false;
  std::string detail;

  JobKey Key() const { return {slurm.id(), slurm.cluster()}; }
  bool Pending() const { return !arrived && !ended; }
};

struct Campaign {
  v1::CampaignRequest request;
  std::vector<Setting> settings;
  // Whether each setting has a case.
  std::vector<bool> placed;
  std::vector<Case> cases;
  std::map<std::string, Lane> lanes;  // By the target's MessageKey.
  std::vector<Job> jobs;
  uint64_t run_count = 0;
};

// An agent in a run. The participants hold the run's ranks in order.
struct Participant {
  std::string incarnation;
  std::string node;
  bool prepared = false;
  bool released = false;
};

// A run that has agents. It stays, once final, until they have all released it.
struct ActiveRun {
  Run run;
  std::string campaign_id;
  v1::RunSpec spec;  // Unlike a case's, it has the workload's description.
  std::vector<Participant> participants;
  std::map<uint32_t, v1::RankEnded> ended;
  std::string store_host;
  uint32_t store_port = 0;
  uint32_t started_batch = 0;
  bool final = false;

  // The rest is not stored.
  std::optional<double> started_at;
  std::string activity;
  v1::Window measured;  // Rank 0's windows, summed.
  uint64_t planned_steps = 0;
  // When a rank first reported only the echo of another's failure.
  std::optional<double> echo_at;

  const Participant& OwnerOf(uint32_t rank) const {
    return participants[rank / spec.ranks_per_node()];
  }
};

struct State {
  std::map<std::string, Agent> agents;  // Those that are up, by incarnation.
  std::map<std::string, Campaign> campaigns;
  std::map<std::string, ActiveRun> runs;
};

// Agents are what users know as nodes: outside Slurm an agent's name is its node's.
inline const std::string& NodeName(const v1::Hello& hello) {
  return hello.allocation().node_name().empty() ? hello.name() : hello.allocation().node_name();
}

}  // namespace trainbench::scheduler
