#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/scheduler/state.h"
#include "coordinator/scheduler/verdict.h"
#include "coordinator/store/merger.h"

namespace trainbench::store {

class Database;

// "3 s", "100 steps", "1 epoch", "until accuracy 0.9 (50 epochs)".
std::string LengthText(const v1::Length& length);

// The coordinator's state and all results, on disk. Writes gather in one transaction until
// Commit(). Any call may throw; the caller must then Rollback() and Load() again.
class Store {
 public:
  Store(const std::filesystem::path& file, bool serving);
  ~Store();

  void Commit();
  void Rollback();

  // All unfinished work. The campaigns lack their settings, which follow from their requests.
  scheduler::State Load();

  struct CampaignSummary {
    std::string state;
    uint64_t runs = 0;
  };
  std::optional<CampaignSummary> FindCampaign(const std::string& id);
  std::optional<v1::CampaignRequest> FindRequest(const std::string& id);
  // The last stored event of an agent that may be lost or gone; nothing if it never joined.
  std::optional<uint64_t> LastSequence(const std::string& incarnation);
  // The row of a run in which that agent had a seat.
  std::optional<int64_t> FindRun(const std::string& run_id, const std::string& incarnation);

  void SaveAgent(const scheduler::Agent& agent);
  void SetAgentState(const std::string& incarnation, const std::string& state);
  void SetLastSequence(const std::string& incarnation, uint64_t sequence);

  void AddCampaign(const v1::CampaignRequest& request);
  // Its placed settings and its jobs.
  void SaveGrowth(const scheduler::Campaign& campaign);
  void CloseCampaign(const std::string& id, const std::string& state);

  void AddCase(const scheduler::Campaign& campaign, size_t index);
  void SaveCaseProgress(const scheduler::Case& of);

  // Returns its row.
  int64_t QueueRun(const std::string& run_id, const scheduler::Case& of, uint32_t round);
  void SetWaiting(int64_t run, const std::string& reason, const std::string& detail);
  void StartRun(const scheduler::ActiveRun& run);
  void SaveSeats(const scheduler::ActiveRun& run);
  // Stores what the event reports, without judging it.
  void Record(int64_t run, const v1::RunEvent& event);
  void EndRun(int64_t run, const scheduler::Verdict& verdict);
  // Sums up the ranks of a run that succeeded, and renews its case's interval. Returns its samples
  // per second; for a collective, its steps.
  double SaveResult(const scheduler::ActiveRun& run, const std::string& case_id);

  // Adds the next part of its runs.
  void Merge(Merger& merger);

 private:
  void RecordWorker(int64_t run, uint32_t rank, const v1::WorkerEvent& event);
  void RecordPrepared(int64_t run, uint32_t rank, const v1::Prepared& prepared);
  void RecordMetric(int64_t run, uint32_t rank, const std::string& name,
                    std::optional<double> value, const std::string& unit,
                    const std::string& missing_reason);
  void AddWarning(int64_t run, const std::string& warning);
  void StoreWarningsOfCases(const std::string& campaign_id);
  void WarnOfStraggler(const scheduler::ActiveRun& run);
  void RenewInterval(const std::string& case_id);

  std::unique_ptr<Database> db_;
};

}  // namespace trainbench::store
