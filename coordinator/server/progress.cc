#include "coordinator/server/progress.h"

#include <algorithm>

namespace trainbench::server {
namespace {

void AddMeasurements(const scheduler::ActiveRun& run, v1::RunProgress& progress) {
  progress.set_node(run.participants.front().node);
  const v1::Window& done = run.measured;
  if (done.seconds() <= 0) return;
  if (done.samples() > 0) {
    progress.set_samples_per_s(done.samples() * DataParallelCount(run.spec) / done.seconds());
  }
  if (run.planned_steps > 0) {
    progress.set_fraction(static_cast<double>(done.steps()) / run.planned_steps);
  } else if (run.spec.length().seconds() > 0) {
    progress.set_fraction(std::min(1.0, done.seconds() / run.spec.length().seconds()));
  }
}

}  // namespace

v1::WatchResponse ProgressOf(const scheduler::Campaign& campaign, const scheduler::State& state) {
  constexpr int kMostListed = 20;
  v1::WatchResponse progress;
  const auto list = [&](const scheduler::Run& run, run::State run_state, const std::string& text) {
    v1::RunProgress* listed = progress.add_runs();
    listed->set_run_id(run.id);
    listed->set_case_id(campaign.cases[run.case_index].id);
    listed->set_workload(campaign.cases[run.case_index].spec.workload());
    listed->set_state(Name(run_state));
    listed->set_activity(text);
    return listed;
  };
  for (const auto& [id, run] : state.runs) {
    if (run.campaign_id != campaign.request.id() || run.final) continue;
    if (progress.runs_size() >= kMostListed) break;
    AddMeasurements(run, *list(run.run, run::State::kRunning, run.activity));
  }
  uint64_t ended = campaign.run_count;
  for (const auto& [key, lane] : campaign.lanes) {
    ended -= lane.queue.size() + (lane.running ? 1 : 0);
    if (lane.running || lane.queue.empty() || progress.runs_size() >= kMostListed) continue;
    list(lane.queue.front(), run::State::kQueued, lane.queue.front().waiting_detail);
  }
  uint64_t expected = 0;
  for (const scheduler::Case& run_case : campaign.cases) {
    if (!run_case.closed) expected += campaign.request.repeat() - run_case.succeeded;
  }
  progress.set_state(Name(scheduler::CampaignState::kOpen));
  progress.set_ended_runs(ended);
  progress.set_planned_runs(ended + expected);
  return progress;
}

}  // namespace trainbench::server
