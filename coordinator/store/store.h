#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/scheduler/state.h"
#include "coordinator/scheduler/verdict.h"
#include "coordinator/store/merger.h"
#include "trainbench/v1/control.pb.h"

namespace trainbench::store {

class Database;

// Returns "3 s", "100 steps", "1 epoch" or "until accuracy 0.9 (50 epochs)".
std::string LengthText(const v1::Length& length);

// Keeps the coordinator's state and all results. Writes gather in one transaction until
// Commit(). Any call may throw; the caller must then Rollback() and Load() again.
class Store {
 public:
  // Creates or migrates the file. A store that is `serving` lets others read while it writes.
  Store(const std::filesystem::path& file, bool serving);
  ~Store();

  void Commit();
  void Rollback();

  // Returns all unfinished work. Campaigns lack their settings, which follow from their requests.
  scheduler::State Load();
  // Returns the state of a campaign that has ended, and how many runs it had.
  std::optional<v1::WatchResponse> Summarize(const std::string& id);
  std::optional<v1::CampaignRequest> FindRequest(const std::string& id);
  // Returns the last stored event of an agent, also of a lost one, or nothing if it never joined.
  std::optional<uint64_t> LastSequence(const std::string& incarnation);
  // Returns the row of the run, if that agent took part in it.
  std::optional<int64_t> FindRun(const std::string& run_id, const std::string& incarnation);

  // Adds the agent, or changes only its state if it is known.
  void SaveAgent(const scheduler::Agent& agent, scheduler::AgentState state);
  void SetLastSequence(const std::string& incarnation, uint64_t sequence);

  // Adds an open campaign. The request's secrets must have been removed.
  void AddCampaign(const v1::CampaignRequest& request);
  // Saves which settings have cases, and which Slurm jobs have arrived or ended.
  void SavePlacement(const scheduler::Campaign& campaign);
  // Also stores the warnings that need all of the campaign's runs.
  void CloseCampaign(const std::string& id, scheduler::CampaignState state);

  // Adds campaign.cases[index], with a column for each of its settings.
  void AddCase(const scheduler::Campaign& campaign, size_t index);
  // Saves what the case's runs change: its counts, its work, and whether it is closed.
  void SaveCaseProgress(const scheduler::Case& run_case);

  // Adds a queued run, and returns its row, by which the calls below know it.
  int64_t QueueRun(const std::string& run_id, const scheduler::Case& run_case, uint32_t round);
  void SetWaiting(int64_t run, run::Reason reason, const std::string& detail);
  // Marks the run as running, and adds its participants and ranks.
  void StartRun(const scheduler::ActiveRun& run);
  // Saves whether run.participants[index] has prepared the run, and has released it.
  void SaveParticipant(const scheduler::ActiveRun& run, size_t index);
  // Stores what the event reports, without judging it.
  void Record(int64_t run, const v1::RunEvent& event);
  void EndRun(int64_t run, const scheduler::Verdict& verdict);
  // Sums up the ranks of a run that succeeded, and renews its case's interval. Returns its samples
  // per second, or for a collective its steps per second, or nothing if it was unsteady.
  std::optional<double> SaveResult(const scheduler::ActiveRun& run, const std::string& case_id,
                                   const scheduler::Verdict& verdict);

  // The modules with which a case first starts become its own. Returns whether these are they.
  bool PinModules(const scheduler::Case& run_case, const std::string& modules_hash);
  std::optional<uint32_t> RankWithOtherModules(int64_t run, const std::string& modules_hash);

  // Adds the next part of the runs that are being imported.
  void Merge(Merger& merger);

 private:
  void RecordWorker(int64_t run, uint32_t rank, const v1::WorkerEvent& event);
  void RecordPhase(int64_t run, uint32_t rank, const std::string& phase);
  void RecordModules(int64_t run, const std::string& modules_hash);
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
