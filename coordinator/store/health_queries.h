// The rows from which `check` judges, and the verdicts that it has stored.
#pragma once

#include "coordinator/store/queries.h"

namespace trainbench::store {

// The verdict on one test. A suspect is cleared if further runs show that it is not slow.
enum class Health : uint8_t {
  kOk,
  kCleared,
  kSlow,
  kWrong,
  kFailed,
  kUntested,
  kInconclusive,
  kDrained
};
inline constexpr std::array kHealthNames = {"ok",     "cleared",  "slow",         "wrong",
                                            "failed", "untested", "inconclusive", "drained"};
constexpr NameList Names(Health /*any*/) { return kHealthNames; }

constexpr bool IsPass(Health verdict) {
  return verdict == Health::kOk || verdict == Health::kCleared;
}
constexpr bool IsFault(Health verdict) {
  return verdict == Health::kSlow || verdict == Health::kWrong || verdict == Health::kFailed;
}

enum class NodeState : uint8_t { kHealthy, kBad, kUntested, kInconclusive, kDrained };
inline constexpr std::array kNodeStateNames = {"healthy", "bad", "untested", "inconclusive",
                                               "drained"};
constexpr NameList Names(NodeState /*any*/) { return kNodeStateNames; }

// A row of the view `health`; v1::Diagnosis explains the fields.
struct HealthRow {
  Text node, test;
  std::optional<run::Device> device;
  Health verdict = {};
  Text detail, device_uuid, serial, hardware, unit, against, clause;
  std::optional<double> value, value_low, value_high, reference;
  Text campaign_id, site, checked_at;
  TRAINBENCH_COLUMNS(node, test, device, verdict, detail, device_uuid, serial, hardware, unit,
                     against, clause, value, value_low, value_high, reference, campaign_id, site,
                     checked_at)
};

struct NodeHealthRow {
  Text node;
  NodeState state = {};
  Text reason, hardware, serial, campaign_id, site, checked_at;
  double checked_s = 0;  // It counts from 1970.
  TRAINBENCH_COLUMNS(node, state, reason, hardware, serial, campaign_id, site, checked_at,
                     checked_s)
};

// The checks of some campaigns, or of all for an empty list, that are at most so old.
struct CheckScope {
  Ids campaigns;
  std::optional<double> age_s;
};

// These two list the oldest first.
RowQuery<HealthRow> Diagnoses(const CheckScope& scope);
RowQuery<NodeHealthRow> NodeStates(const CheckScope& scope);

// An entry of a check's contract that should have matched some node, and matched none.
struct UnmetEntryRow {
  Text selectors, campaign_id;
  TRAINBENCH_COLUMNS(selectors, campaign_id)
};
RowQuery<UnmetEntryRow> UnmetEntries(const CheckScope& scope);

// Lists this site's tests that were found slow, and have not passed since.
RowQuery<HealthRow> Convictions(const CheckScope& scope);

// A stored check, and one of the campaigns that it rests on or itself.
struct CheckPartRow {
  Text check_id, campaign_id;
  TRAINBENCH_COLUMNS(check_id, campaign_id)
};
RowQuery<CheckPartRow> CheckParts();

// The rate of a device in a ceiling, of a link, or of a contract's workload, in one run.
struct FigureRow {
  Text campaign_id, test, hardware, device_name, device_uuid;
  Text node;            // Several names are joined by '+'.
  Text tag, work_hash;  // Only a contract's workload has these. Its tag names its test and nodes.
  run::Device device = {};
  bool is_sustained = false;  // It ran long enough to heat a GPU.
  int64_t ranks = 1;
  std::optional<int64_t> threads;
  double value = 0;
  std::optional<double> tokens_per_s;
  TRAINBENCH_COLUMNS(campaign_id, test, hardware, device_name, device_uuid, node, tag, work_hash,
                     device, is_sustained, ranks, threads, value, tokens_per_s)
};
RowQuery<FigureRow> Figures(const CheckScope& scope);

// The verdict of each inspection, over all runs of the campaigns. One fault outweighs all else.
RowQuery<HealthRow> Inspections(const Ids& campaigns);

struct ChecksumRow {
  Text node;
  double weights_checksum = 0;
  TRAINBENCH_COLUMNS(node, weights_checksum)
};
// Lists each node's sums in its last test of arithmetic that did the same work as in `campaign`,
// with the same LibTorch.
RowQuery<ChecksumRow> LastChecksums(const std::string& campaign, std::optional<double> age_s);

struct AgentHelloRow {
  Text agent, hello;
  TRAINBENCH_COLUMNS(agent, hello)
};
// Finds the v1::Hello of this site's latest agent of each of these names.
RowQuery<AgentHelloRow> LatestHellos(const Words& agents);

}  // namespace trainbench::store
