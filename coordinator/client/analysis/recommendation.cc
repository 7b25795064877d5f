#include "coordinator/client/analysis/recommendation.h"

#include <cmath>
#include <set>

#include "coordinator/client/analysis/goals.h"

namespace trainbench::analysis {
namespace {

Row RankingKey(const CaseRow& row) { return {row.work_hash, CellOf(row.tuning), HasTime(row)}; }

LogSample Scaled(LogSample sample, double factor) {
  sample.mean += std::log(factor);
  return sample;
}

// A figure of only some runs, or of only the GPUs beside one of whole nodes, would mislead.
std::optional<LogSample> JoulesPerSample(const Candidate& candidate, bool with_cpu) {
  std::vector<double> values;
  for (const RunRow* run : candidate.runs) {
    const auto gpu = OnGpu(*candidate.row) ? run->gpu_energy_j : 0.0;
    const auto cpu = with_cpu ? run->cpu_energy_j : 0.0;
    // The counters of a shared node's processors include other jobs.
    if (with_cpu && run->shared) return std::nullopt;
    if (!gpu || !cpu || *gpu + *cpu <= 0 || !run->samples) return std::nullopt;
    values.push_back((*gpu + *cpu) / *run->samples);
  }
  return values.empty() ? std::nullopt : std::optional(SummariseLogs(values));
}

// Gives the candidate its value. Returns why it cannot be ranked, or else kWorse.
Rating Assess(Candidate& candidate, const TrainingJob& job, const std::vector<Overhead>& shared) {
  const CaseRow& row = *candidate.row;
  if (SkipsWork(row)) return Rating::kSkipsWork;
  if (job.goal == Goal::kEnergy) {
    const auto joules = JoulesPerSample(candidate, candidate.with_cpu_energy);
    const bool needs_cpu = candidate.with_cpu_energy || !OnGpu(row);
    if (!joules) return row.shared && needs_cpu ? Rating::kSharedNode : Rating::kUnknownEnergy;
    candidate.value = candidate.ranked_value = Scaled(*joules, candidate.samples / 3.6e6);
  } else {
    const auto second = ValueOfSecond(job, row, OnGpu(row));
    if (const auto* why_not = std::get_if<Rating>(&second)) return *why_not;
    candidate.value = Scaled(candidate.time_s, std::get<double>(second));
    candidate.ranked_value = Scaled(candidate.job_time.With(shared), std::get<double>(second));
  }
  if (!job.deadline_s || !candidate.has_time) return Rating::kWorse;
  return Lateness(job, Level(candidate.time_s)).value_or(Rating::kWorse);
}

void Rank(Ranking& ranking, const TrainingJob& job) {
  const bool with_cpu = std::ranges::any_of(
      ranking, [](const Candidate& it) { return JoulesPerSample(it, true).has_value(); });
  const std::vector<Overhead> shared = SharedOverheads(ranking);
  for (Candidate& candidate : ranking) {
    candidate.with_cpu_energy = with_cpu;
    candidate.verdict = Assess(candidate, job, shared);
  }
  std::ranges::stable_sort(ranking, {}, [](const Candidate& it) {
    return std::tuple(!it.IsRanked(), !it.value, it.ranked_value.value_or(it.time_s).mean);
  });
  if (!ranking[0].IsRanked()) return;
  bool is_clear = true;
  for (size_t i = 1; i < ranking.size() && ranking[i].IsRanked(); ++i) {
    const auto interval = Ratio(*ranking[i].ranked_value, *ranking[0].ranked_value).interval;
    if (!interval) ranking[i].verdict = Rating::kNoInterval;
    if (interval && interval->low <= 1) ranking[i].verdict = Rating::kNoClearDifference;
    is_clear &= ranking[i].verdict == Rating::kWorse;
  }
  ranking[0].verdict = !Level(*ranking[0].ranked_value).interval ? Rating::kNoInterval
                       : is_clear                                ? Rating::kBest
                                                                 : Rating::kLeads;
}

Row LineOf(const CaseRow& row, std::optional<int64_t> CaseRow::* batch) {
  Row key = ScalingFamily(row);
  key.insert(key.end(), {batch == kScalingBatches[0], CellOf(row.*batch)});
  return key;
}

double SamplesOf(const TrainingJob& job, const CaseRow& row, std::optional<double> epoch_samples) {
  if (job.samples > 0) return job.samples;
  if (job.tokens > 0 && row.sequence_length > 0) return job.tokens / *row.sequence_length;
  if (job.epochs > 0 && epoch_samples > 0) return job.epochs * *epoch_samples;
  throw InputError(job.tokens > 0 ? "no tokens were counted in " + *row.case_id
                                  : "the size of an epoch of " + *row.case_id + " is unknown",
                   "give --samples instead");
}

}  // namespace

bool HasTime(const CaseRow& row) {
  return row.tuning != run::Tuning::kTuned || (row.engine && TraitsOf(*row.engine).in_python);
}

std::vector<Overhead> SharedOverheads(const Ranking& ranking) {
  std::vector<Overhead> shared = AllValues<Overhead>();
  for (const Candidate& it : ranking)
    std::erase_if(shared, [&](Overhead overhead) { return !it.job_time.Seconds(overhead); });
  return shared;
}

std::vector<Ranking> Recommend(const CaseList& measured, const RunList& runs,
                               const std::vector<store::MetricRow>& metrics, const TrainingJob& job,
                               const std::vector<store::RunMetricRow>& overheads) {
  const RunMetrics by_run = IndexBy(RefsTo(overheads), &store::RunMetricRow::run_id);
  auto runs_by_case = IndexBy(runs, &RunRow::case_id);
  std::map<Text, std::optional<double>> epoch_samples;
  for (const store::MetricRow& metric : metrics) {
    if (*metric.name == "epoch_samples" && metric.value)
      epoch_samples[metric.case_id] = metric.value;
  }
  std::vector<Ranking> rankings;
  for (const CaseList& rivals : GroupBy(measured, RankingKey)) {
    Ranking& ranking = rankings.emplace_back();
    for (const CaseRow* row : rivals) {
      const double samples = SamplesOf(job, *row, epoch_samples[row->case_id]);
      RunList& own = runs_by_case[row->case_id];
      const JobTime time(*row, own, by_run, samples, epoch_samples[row->case_id], job.checkpoints);
      ranking.push_back({row, std::move(own), samples, HasTime(*row), time, time.Whole()});
    }
    Rank(ranking, job);
  }
  std::ranges::stable_partition(rankings, [](const Ranking& it) { return it[0].has_time; });
  return rankings;
}

ScalingIndex::ScalingIndex(const std::vector<Ranking>& rankings) {
  for (const Ranking& ranking : rankings) {
    for (const Candidate& candidate : ranking) {
      for (const auto batch : kScalingBatches)
        places_[LineOf(*candidate.row, batch)].push_back(all_.size());
      all_.push_back(&candidate);
    }
  }
}

Refs<Candidate> ScalingIndex::For(const CaseRow& row) const {
  std::set<size_t> places;
  for (const auto batch : kScalingBatches) {
    const std::vector<size_t>& line = places_.at(LineOf(row, batch));
    places.insert(line.begin(), line.end());
  }
  Refs<Candidate> family;
  for (const size_t place : places) family.push_back(all_[place]);
  std::ranges::stable_sort(family, {}, [](const Candidate* it) { return Units(*it->row); });
  return family;
}

}  // namespace trainbench::analysis
