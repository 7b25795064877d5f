#include "coordinator/client/plan/predictor.h"

#include <cmath>

#include "common/model/memory.h"
#include "coordinator/scheduler/lowered_models.h"

namespace trainbench::plan {
namespace {

// An interval allows this much for each kind of extrapolation, beside the spread of the runs.
constexpr double kAllowance = 0.05;
// A CPU's heap leaves gaps between tensors, so real layers take about this much of their estimate.
constexpr double kHeapGrowth = 1.15;

bool HasResult(const Probe& probe, const Timing& timing) {
  return probe.spec.has_model() ? timing.row.samples_per_s > 0 : timing.link.message_s > 0;
}

// Returns whether all probes have a result.
bool CheckProbes(Candidate& candidate, const Basis& basis, const Timings& timings) {
  std::vector<Probe> probes = basis.links;
  for (const ModelProbe& it : basis.models) probes.push_back(it.probe);
  for (const Probe& probe : probes) {
    const auto timing = timings.find(probe.Key());
    if (timing == timings.end()) {
      candidate.why_not = "it fits by the estimate, and has not been timed";
    } else if (const store::CaseRow& row = timing->second.row; !HasResult(probe, timing->second)) {
      if (probe.spec.has_model() && row.reason == run::Reason::kOutOfMemory) candidate.fits = false;
      candidate.why_not = Concat("its probe ", row.case_id, " has no result: ",
                                 row.detail            ? *row.detail
                                 : row.unsteady_detail ? *row.unsteady_detail
                                                       : Name(row.state));
      return false;
    }
  }
  return candidate.why_not.empty();
}

// The seconds of a step, by how they grow with the micro-batches and the ranks.
struct Step {
  double update_s = 0, waits_once_s = 0;
  // These three are of one micro-batch.
  double computing_s = 0, backward_s = 0, waits_s = 0;

  double Seconds(double accumulate) const {
    return update_s + waits_once_s + accumulate * (computing_s + waits_s);
  }

  void Add(const Step& other, double weight) {
    for (const auto part : {&Step::update_s, &Step::waits_once_s, &Step::computing_s,
                            &Step::backward_s, &Step::waits_s})
      this->*part += weight * other.*part;
  }
};

Step StepOf(const ModelProbe& it, const Timing& timing) {
  const v1::RunSpec& spec = it.probe.spec;
  const double seconds = spec.model().global_batch() / *timing.row.samples_per_s;
  const double count = MicroBatchCount(spec), waits_s = timing.waiting * seconds;
  // Only a sharded step has its waits within its phases.
  const bool divides = LayoutOf(spec).Divides();
  const double update_s =
      std::min(timing.update * (divides ? seconds : seconds - waits_s), seconds - waits_s);
  const double computing_s = (seconds - waits_s - update_s) / count;
  const double once = ShareOncePerStep(it.cut->model, spec);
  return {update_s, once * waits_s, computing_s,
          computing_s * timing.backward / (1 - timing.update), (1 - once) * waits_s / count};
}

// Two runs say little of their own spread, so all probes on the hardware tell it together.
analysis::LogSample PooledSpread(const Timings& timings, const store::CaseRow& like) {
  double squares = 0;
  int64_t freedom = 0;
  for (const auto& [key, timing] : timings) {
    const store::CaseRow& row = timing.row;
    if (row.work != run::Work::kModel || row.hardware != like.hardware || !row.log_deviation)
      continue;
    squares += (row.runs - 1) * std::pow(*row.log_deviation, 2);
    freedom += row.runs - 1;
  }
  return {.count = freedom + 1, .deviation = freedom > 0 ? std::sqrt(squares / freedom) : 0};
}

// The estimate gives the growth from the deepest cut on, and that cut's peak corrects its level.
double PeakOf(const Subject& subject, const Candidate& candidate, const Basis& basis,
              const Timings& timings) {
  double peak = candidate.estimated_bytes, further = 0;
  for (const auto& [probe, cut, weight] : basis.models) {
    const store::CaseRow& row = timings.at(probe.Key()).row;
    const auto measured = OnGpu(probe.spec) ? row.peak_device_bytes : row.peak_ram_bytes;
    if (cut != &subject.cuts.back() || !measured) continue;
    const double estimated = EstimatedBytes(cut->model, probe.spec);
    peak += weight * (*measured - estimated);
    further += weight * (candidate.estimated_bytes - estimated);
  }
  if (!OnGpu(candidate.spec)) peak += (kHeapGrowth - 1) * std::max(0.0, further);
  const model::MemoryEstimate parts =
      EstimateMemory(subject.whole, 1, ConfigurationOf(candidate.spec), candidate.spec.nodes());
  return std::max(peak, parts.weights + parts.optimizer);
}

Words Extrapolations(const Subject& subject, const v1::RunSpec& spec, const Basis& basis) {
  const v1::RunSpec &first = basis.models.front().probe.spec,
                    &last = basis.models.back().probe.spec;
  Words parts;
  if (subject.IsCut()) {
    parts.push_back(Concat(subject.layers, " layers from ", subject.cuts.front().layers, " and ",
                           subject.cuts.back().layers));
  }
  if (scheduler::MicroBatch(first) != scheduler::MicroBatch(last)) {
    parts.push_back(Concat("batch ", MeanMicroBatch(spec), " from ", scheduler::MicroBatch(first),
                           " and ", scheduler::MicroBatch(last)));
  }
  if (MicroBatchCount(spec) != MicroBatchCount(first))
    parts.push_back(Concat(MicroBatchCount(spec),
                           MicroBatchCount(spec) == 1 ? " micro-batch" : " micro-batches", " from ",
                           MicroBatchCount(first)));
  if (spec.nodes() != first.nodes())
    parts.push_back(Concat(spec.nodes(), " nodes from ", first.nodes(), " and collectives on 2"));
  return parts;
}

}  // namespace

std::optional<Forecast> Predict(const Subject& subject, Candidate& candidate, const Basis& basis,
                                const Timings& timings) {
  if (!CheckProbes(candidate, basis, timings)) return std::nullopt;
  const v1::RunSpec& spec = candidate.spec;
  const Words extrapolations = Extrapolations(subject, spec, basis);
  Forecast forecast{.peak_bytes = PeakOf(subject, candidate, basis, timings),
                    .deepest = &timings.at(basis.models.back().probe.Key()),
                    .extrapolated = Join(extrapolations, "; ")};
  JudgeMemory(candidate, forecast.peak_bytes);
  if (!candidate.fits) return forecast;

  const double count = MicroBatchCount(spec);
  Step step, deepest;
  double squares = 0;
  for (const ModelProbe& it : basis.models) {
    const Timing& timing = timings.at(it.probe.Key());
    const Step own = StepOf(it, timing);
    const double weight = it.batch_weight * it.cut->weight;
    step.Add(own, weight);
    if (it.cut == &subject.cuts.back()) deepest.Add(own, it.batch_weight);
    squares += std::pow(weight * own.Seconds(count), 2) / timing.row.runs;
  }
  // Noise can hide the time of small layers, but more of them never take less.
  if (step.Seconds(count) < deepest.Seconds(count)) step = deepest;

  const v1::RunSpec timed =
      WithBatch(basis.models.back().probe.spec, scheduler::MicroBatch(spec), count);
  const auto shards = [](const v1::RunSpec& it) { return LayoutOf(it).shards; };
  // More shards share the update.
  const double saved_s = std::max(0.0, step.update_s) * (1 - 1.0 * shards(timed) / shards(spec));
  Links links;
  for (const Probe& probe : basis.links)
    links[probe.spec.workload()] = timings.at(probe.Key()).link;
  const auto added_s = [&](double slowdown) {
    if (links.empty()) return 0.0;
    const Computation computation{step.computing_s, step.backward_s};
    return ExposedBetweenNodes(subject.whole, spec, links, computation, slowdown) -
           ExposedBetweenNodes(subject.whole, timed, links, computation);
  };
  const double seconds = step.Seconds(count) - saved_s + added_s(1);
  forecast.communication =
      std::clamp((step.waits_once_s + count * step.waits_s + added_s(1)) / seconds, 0.0, 1.0);
  forecast.step_s = {seconds};

  const analysis::LogSample spread = PooledSpread(timings, forecast.deepest->row);
  if (spread.count < 2) return forecast;
  const double noise = analysis::Margin(spread.deviation * std::sqrt(squares) / seconds,
                                        static_cast<double>(spread.count - 1));
  const double margin = std::hypot(noise, kAllowance * std::sqrt(extrapolations.size()));
  // Two nodes need to send only half of what many do, and some of NCCL's algorithms use that.
  const double slower_s = added_s(std::max(1.0, 2 * (1 - 1.0 / spec.nodes()))) - added_s(1);
  forecast.step_s.interval = {seconds * std::exp(-margin), (seconds + slower_s) * std::exp(margin)};
  return forecast;
}

}  // namespace trainbench::plan
