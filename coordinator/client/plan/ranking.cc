#include "coordinator/client/plan/ranking.h"

#include "common/base/error.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/analysis/goals.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/plan/measurements.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/scheduler/lowered_models.h"

namespace trainbench::plan {
namespace {

using analysis::Estimate, analysis::Rating, analysis::TrainingJob;

int64_t TokensInSample(const model::Model& model) {
  return model::IsTokens(model.data.kind) ? model.data.shape[0] : 0;
}

Estimate Times(Estimate estimate, double factor) {
  estimate.value *= factor;
  if (auto& it = estimate.interval) it = {it->low * factor, it->high * factor};
  return estimate;
}

void Store(const Estimate& estimate, v1::Predicted& stored) {
  stored.set_value(estimate.value);
  if (!estimate.interval) return;
  stored.set_low(estimate.interval->low);
  stored.set_high(estimate.interval->high);
}

// Returns 0 for a job without a size.
double SamplesOf(const Question& question, const TrainingJob& job, const Forecast& forecast) {
  if (job.tokens > 0) return job.tokens / TokensInSample(question.subject.whole);
  if (job.epochs == 0) return job.samples;
  if (forecast.deepest->epoch_samples > 0) return job.epochs * *forecast.deepest->epoch_samples;
  throw InputError("the size of an epoch is unknown", "give --samples or --tokens instead");
}

std::string CommandToCheck(const Question& question, const Candidate& candidate) {
  v1::CampaignRequest request = RequestToCheck(question, candidate);
  request.mutable_sweeps(0)->set_workloads(0, question.target);
  if (const std::optional<slurm::Offer>& offer = candidate.hardware->offer) {
    *request.add_jobs() = offer->job;
    offer->options.StoreIn(request);
  }
  ConcealSecrets(request);
  return cli::CommandsOf(request).front();
}

v1::Prediction SettingsOf(const Question& question, const Candidate& candidate) {
  const v1::RunSpec& spec = candidate.spec;
  v1::Prediction it;
  it.set_hardware(candidate.hardware->kind);
  if (candidate.hardware->offer) it.set_partition(candidate.hardware->offer->options.partitions[0]);
  it.set_device(spec.device());
  it.set_engine(spec.engine());
  it.set_tuning(spec.tuning());
  it.set_precision(spec.precision());
  it.set_shard(spec.model().shard());
  it.set_tensor_parallel(TensorParallelCount(spec));
  it.set_recompute(spec.model().recompute());
  it.set_nodes(spec.nodes());
  it.set_ranks_per_node(spec.ranks_per_node());
  it.set_threads(spec.threads());
  if (spec.model().global_batch() > 0) {
    it.set_batch(scheduler::MicroBatch(spec));
    it.set_accumulate(MicroBatchCount(spec));
  }
  it.set_global_batch(spec.model().global_batch());
  it.set_sequence_length(TokensInSample(question.subject.whole));
  it.set_peak_bytes(candidate.estimated_bytes);
  it.set_room_bytes(candidate.room_bytes);
  it.set_fits(candidate.fits);
  it.set_verdict(candidate.why_not);
  return it;
}

// Returns where the candidate would run, and on how many ranks.
store::CaseRow PlaceOf(const Candidate& candidate, const std::optional<Forecast>& forecast) {
  store::CaseRow row;
  if (forecast) {
    row = forecast->deepest->row;
  } else {
    const Hardware& hardware = *candidate.hardware;
    row.hardware = hardware.kind;
    row.in_job = hardware.offer.has_value();
    row.by_command = hardware.on.empty();
    if (hardware.offer) row.partition = hardware.offer->job.partition();
  }
  row.node_count = candidate.spec.nodes();
  row.ranks = RankCount(candidate.spec);
  return row;
}

// Adds to a step its share of a checkpoint. The interval's ends take those of both.
Estimate WithCheckpoints(Estimate step_s, const store::CaseRow& row, const TrainingJob& job) {
  const auto measured = job.checkpoints.SecondsOfOne(row);
  if (!measured || !job.checkpoints.AreAsked()) return step_s;
  const auto [one_s, range] = analysis::Level(*measured);
  const auto add = [&](double& step, double checkpoint) {
    step += job.checkpoints.Count(step, 1) * checkpoint;
  };
  add(step_s.value, one_s);
  if (step_s.interval) {
    add(step_s.interval->low, range ? range->low : one_s);
    add(step_s.interval->high, range ? range->high : one_s);
  }
  return step_s;
}

// Adds the forecast to the prediction. Returns the goal's value for one sample, if it has a place.
// That value has checkpoints only if `rank_checkpoints` says that those of all rivals are known.
std::optional<Estimate> Assess(const Question& question, const Candidate& candidate,
                               const Forecast& forecast, const TrainingJob& job,
                               bool rank_checkpoints, v1::Prediction& it) {
  const store::CaseRow row = PlaceOf(candidate, forecast);
  it.set_hardware(*row.hardware);
  it.set_threads(row.threads.value_or(0));
  it.set_peak_bytes(forecast.peak_bytes);
  if (!candidate.why_not.empty()) return std::nullopt;
  Store(forecast.step_s, *it.mutable_step_s());
  if (row.ranks > 1) it.set_communication(forecast.communication);
  it.set_extrapolated(forecast.extrapolated);
  const bool can_run = candidate.spec.nodes() <= candidate.hardware->nodes;
  if (can_run) it.set_check(CommandToCheck(question, candidate));

  const Estimate sample_s =
      Times(WithCheckpoints(forecast.step_s, row, job), 1.0 / it.global_batch());
  const double samples = analysis::HasTime(row) ? SamplesOf(question, job, forecast) : 0;
  const auto time_s = samples > 0 ? std::optional(Times(sample_s, samples)) : std::nullopt;
  if (time_s) Store(*time_s, *it.mutable_time_s());
  const auto leave_out = [&](Rating rating) {
    it.set_verdict(RatingText(rating));
    return std::nullopt;
  };
  const auto second = analysis::ValueOfSecond(job, row, OnGpu(candidate.spec));
  if (const auto* why_not = std::get_if<Rating>(&second)) return leave_out(*why_not);
  const double per_second = std::get<double>(second);
  if (time_s) {
    Store(Times(*time_s, per_second), *it.mutable_value());
    if (const auto late = analysis::Lateness(job, *time_s)) return leave_out(*late);
  }
  if (can_run) {
    const auto ram_bytes = OnGpu(candidate.spec) ? row.peak_ram_bytes : forecast.peak_bytes;
    it.set_sbatch(
        analysis::SbatchLines(row, {time_s, analysis::HasTime(row) ? ram_bytes : std::nullopt,
                                    candidate.hardware->host_bytes}));
  }
  return rank_checkpoints ? Times(sample_s, per_second)
                          : Times(forecast.step_s, per_second / it.global_batch());
}

Rating Against(const Estimate& value, const Estimate& first) {
  if (!value.interval || !first.interval) return Rating::kNoInterval;
  return value.interval->low > first.interval->high ? Rating::kWorse : Rating::kNoClearDifference;
}

}  // namespace

void CheckSize(const Subject& subject, const TrainingJob& job) {
  if (job.tokens > 0 && TokensInSample(subject.whole) == 0)
    throw InputError("this model reads no tokens", "give --samples or --epochs instead");
}

std::vector<Ranked> Rank(const Question& question, const std::vector<Candidate>& candidates,
                         const std::vector<std::optional<Forecast>>& forecasts,
                         const TrainingJob& job) {
  std::vector<std::pair<Ranked, std::optional<Estimate>>> entries;
  bool rank_checkpoints = true;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (forecasts[i] && !job.checkpoints.SecondsOfOne(PlaceOf(candidates[i], forecasts[i])))
      rank_checkpoints = false;
  }
  for (size_t i = 0; i < candidates.size(); ++i) {
    auto& [ranked, value] = entries.emplace_back();
    ranked = {&candidates[i], SettingsOf(question, candidates[i])};
    const store::CaseRow place = PlaceOf(candidates[i], forecasts[i]);
    ranked.about_checkpoints = job.checkpoints.About(place, candidates[i].hardware->nodes);
    if (const auto seconds = job.checkpoints.SecondsOfOne(place))
      ranked.prediction.set_checkpoint_s(analysis::Level(*seconds).value);
    if (forecasts[i])
      value =
          Assess(question, candidates[i], *forecasts[i], job, rank_checkpoints, ranked.prediction);
  }
  std::ranges::stable_sort(entries, {}, [](const auto& entry) {
    const v1::Prediction& it = entry.first.prediction;
    return std::tuple(
        !entry.second, !it.has_step_s(), !it.fits(),
        entry.second ? entry.second->value : it.step_s().value() / std::max(1U, it.global_batch()));
  });
  // What fits and has no time might be the best.
  bool is_clear = std::ranges::none_of(entries, [](const auto& entry) {
    return entry.first.prediction.fits() && !entry.first.prediction.has_step_s();
  });
  for (size_t i = 1; i < entries.size() && entries[i].second; ++i) {
    const Rating rating = Against(*entries[i].second, *entries[0].second);
    is_clear &= rating == Rating::kWorse;
    entries[i].first.prediction.set_verdict(RatingText(rating));
  }
  std::vector<Ranked> ranking;
  for (auto& [ranked, value] : entries) {
    if (value) ranked.prediction.set_place(ranking.size() + 1);
    if (value && ranking.empty()) {
      ranked.prediction.set_verdict(RatingText(!value->interval ? Rating::kNoInterval
                                               : is_clear       ? Rating::kBest
                                                                : Rating::kLeads));
    }
    ranking.push_back(std::move(ranked));
  }
  return ranking;
}

}  // namespace trainbench::plan
