#include "coordinator/client/analysis/job_advice.h"

#include <cmath>

namespace trainbench::analysis {
namespace {

using run::Engine, run::Tuning;

// --repeat auto has done what it can.
bool TookTurns(const Candidate& candidate) {
  return !candidate.runs.empty() && candidate.runs[0]->pairing;
}

// LibTorch's stock loop is what a plain PyTorch script does.
Variant StockOf(const CaseRow& row) {
  return Variant(row)
      .With(Axis::kTuning, CellOf(Tuning::kStock))
      .With(Axis::kEngine, CellOf(Engine::kLibTorch));
}

}  // namespace

JobAdvice::JobAdvice(Advisor& advisor, const std::vector<Ranking>& rankings) : advisor_(advisor) {
  for (const Ranking& ranking : rankings) {
    if (ranking[0].has_time) timed_works_.insert(ranking[0].row->work_hash);
    workloads_.insert(ranking[0].row->workload);
    for (const Candidate& it : ranking) one_size_ &= it.row->ranks == rankings[0][0].row->ranks;
  }
}

bool JobAdvice::HasTimeFor(const Ranking& ranking) const {
  return timed_works_.contains(ranking[0].row->work_hash);
}

Advice JobAdvice::For(const Ranking& ranking, const Candidate& candidate) {
  if (candidate.has_time) return ToDecide(candidate);
  return &candidate == ranking.data() && !HasTimeFor(ranking) ? Stock(ranking) : Advice();
}

std::vector<Advice> JobAdvice::For(const Ranking& ranking) {
  std::vector<Advice> all;
  std::set<std::string> said;
  const auto add = [&](const Advice& advice) {
    if (advice && said.insert(advice.Text()).second) all.push_back(advice);
  };
  for (const Candidate& candidate : ranking) add(For(ranking, candidate));
  const Candidate& first = ranking[0];
  if (first.verdict == Rating::kMissesDeadline ||
      (all.empty() && first.has_time && first.IsRanked() && one_size_)) {
    add(MoreNodes(*first.row));
  }
  return all;
}

Advice JobAdvice::ToDecide(const Candidate& candidate) {
  const CaseRow& row = *candidate.row;
  switch (candidate.verdict) {
    case Rating::kNoClearDifference:
    case Rating::kNoInterval:
      return MoreRounds(candidate);
    case Rating::kMayMissDeadline:
      return TookTurns(candidate) ? Advice() : advisor_.Repeat(row, {{"repeat", "auto"}});
    case Rating::kSharedNode:
      if (!row.in_job || row.exclusive) return {};
      return advisor_.Repeat(row, {{"sbatch", "--exclusive"}});
    case Rating::kUnknownEnergy:
      if (!(row.train_s < 2) || SettingOf(row, Axis::kLength) == "10 s") return {};
      return advisor_.Repeat(row, {{"seconds", "10"}});
    default:
      return {};
  }
}

Advice JobAdvice::MoreRounds(const Candidate& candidate) {
  if (TookTurns(candidate)) return {};
  const CaseRow& row = *candidate.row;
  const Changes changes = {{"repeat", "auto"}};
  const auto [whole, is_new] = more_rounds_.try_emplace(row.campaign_id);
  if (is_new) whole->second = advisor_.RepeatCampaign(row.campaign_id, changes, RunsModel);
  return whole->second ? whole->second : advisor_.Repeat(row, changes);
}

// The stock loop may rank the cases otherwise, so it takes the whole campaign if it can.
Advice JobAdvice::Stock(const Ranking& ranking) {
  const auto changes_for = [](const CaseRow& row) {
    Changes changes = {{"tuning", Name(Tuning::kStock)}};
    if (row.runs < 2) changes.emplace_back("repeat", "3");
    return changes;
  };
  const CaseRow& first = *ranking[0].row;
  const auto [whole, is_new] = stock_.try_emplace(first.campaign_id);
  if (is_new) {
    whole->second =
        advisor_.RepeatCampaign(first.campaign_id, changes_for(first), [&](const CaseRow& row) {
          return workloads_.contains(row.workload) && row.engine == Engine::kLibTorch &&
                 advisor_.IsNew(StockOf(row)) && advisor_.CanRun(StockOf(row));
        });
  }
  if (whole->second) return whole->second;
  for (const Candidate& candidate : ranking) {
    const CaseRow& row = *candidate.row;
    Changes changes = changes_for(row);
    if (row.engine != Engine::kLibTorch) changes.emplace_back("engine", Name(Engine::kLibTorch));
    const Variant stock = StockOf(row);
    if (Advice advice = advisor_.Offer(stock, changes)) return advice;
    // It needs more memory, and smaller micro-batches keep the step as it is.
    int64_t count = stock.Configuration().accumulate;
    constexpr int64_t kMostCount = 1024;
    for (int64_t batch = stock.MicroBatch(); batch > 0 && batch % 2 == 0 && count < kMostCount;) {
      batch /= 2;
      count *= 2;
      Changes smaller = changes;
      smaller.insert(smaller.end(), {{"batch", Concat(batch)}, {"accumulate", Concat(count)}});
      const Variant variant = stock.With(Axis::kAccumulate, count).WithMicroBatch(batch);
      if (Advice advice = advisor_.Offer(variant, smaller)) return advice;
    }
  }
  return {};
}

Advice JobAdvice::ForOverheads(const Candidate& candidate) {
  const CaseRow& row = *candidate.row;
  const JobTime& time = candidate.job_time;
  const bool ended_an_epoch =
      time.SecondsOfOne(Overhead::kBetweenEpochs) ||
      TextOf(SettingOf(row, Axis::kLength)).find("epoch") != std::string::npos;
  if (time.KnowsEpochs() && !ended_an_epoch)
    return advisor_.Repeat(row, {{"repeat", "1"}, {"epochs", "1"}});
  constexpr double kLeastSeconds = 600;
  const std::string seconds =
      FormatFixed(std::max(kLeastSeconds, std::ceil(4 * row.train_s.value_or(0))), 0);
  // The script ended before that time.
  if (TextOf(SettingOf(row, Axis::kLength)) == seconds + " s") return {};
  return advisor_.Repeat(row, {{"repeat", "1"}, {"seconds", seconds}});
}

// The global batch stays, so that the job learns the same.
Advice JobAdvice::MoreNodes(const CaseRow& row) {
  if (!MayHaveMoreRanks(row)) return {};
  Variant variant =
      Variant(row).With(Axis::kNodes, 2 * row.node_count).With(Axis::kRanks, 2 * row.ranks);
  Changes changes = {{"nodes", Concat(row.node_count, ',', 2 * row.node_count)}};
  if (const auto batch = row.work == Work::kScript ? row.given_global_batch : row.global_batch) {
    variant = variant.With(Axis::kBatch, *batch);
    changes.emplace_back("global-batch", Concat(*batch));
  }
  return advisor_.Offer(variant, changes);
}

}  // namespace trainbench::analysis
