#include "coordinator/client/plan/probes.h"

#include <cmath>

#include "common/base/digest.h"
#include "coordinator/client/plan/exchanges.h"
#include "coordinator/scheduler/lowered_models.h"

namespace trainbench::plan {
namespace {

using run::Shard;

constexpr uint32_t kRepeat = 2;
constexpr double kModelSeconds = 2, kLinkSeconds = 1;
// Larger messages are no faster for each byte.
constexpr double kLargestOnCpu = 64 << 20, kLargestOnGpu = 1 << 30;

// `work` stands for the workload and its parameters, so that its name does not matter.
std::string KeyOf(const v1::RunSpec& spec, const Hardware& hardware, const std::string& work) {
  cli::Choices choices = cli::ChoicesOf(SweepFor(spec, hardware));
  if (spec.has_model()) {
    choices.erase("workload");
    choices.erase("set");
  }
  std::string text = Concat(hardware.key, '\n', work);
  for (const auto& [name, values] : choices) text += Concat('\n', name, ' ', Join(values, ","));
  return Sha256().Add(text).Hex().substr(0, 24);
}

Probe ProbeOf(v1::RunSpec spec, const Hardware& hardware, uint32_t repeat,
              const std::string& work = "") {
  spec.set_probe(KeyOf(spec, hardware, Concat(work, ' ', repeat)));
  return {&hardware, std::move(spec), repeat};
}

// Returns the spec on the fewest nodes on which each micro-batch waits for the same exchanges. What
// crosses nodes once in a step is left to the links, since few layers would overlap it otherwise.
v1::RunSpec OnFewestNodes(v1::RunSpec spec) {
  const run::Configuration wanted = ConfigurationOf(spec);
  const uint32_t tensor = TensorParallelCount(spec), each = spec.ranks_per_node();
  const bool in_node = wanted.shard == Shard::kHsdp || LayoutOf(spec).shards == 1;
  uint32_t nodes = in_node ? 1 : std::min(2U, spec.nodes());
  while (nodes < spec.nodes() &&
         (nodes * each % tensor != 0 || (!in_node && nodes * each == tensor)))
    ++nodes;
  spec.set_nodes(nodes);
  if (wanted.shard == Shard::kHsdp) spec.mutable_model()->set_shard(Name(Shard::kZero3));
  if (LayoutOf(spec).shards == 1) spec.mutable_model()->set_shard(Name(Shard::kNone));
  if (spec.length().adapts()) {
    spec.mutable_length()->Clear();
    spec.mutable_length()->set_seconds(kModelSeconds);
  }
  return spec;
}

Probe LinkProbe(const Candidate& candidate, const Exchange& exchange, uint32_t repeat) {
  const double bytes =
      std::min(exchange.message_bytes, OnGpu(candidate.spec) ? kLargestOnGpu : kLargestOnCpu);
  const int64_t factor = std::max<int64_t>(2, std::llround(bytes / kTinyMessage));
  v1::RunSpec spec;
  spec.set_workload(exchange.operation);
  spec.mutable_collective()->set_operation(exchange.operation);
  spec.mutable_settings()->insert({{"min_bytes", Concat(kTinyMessage)},
                                   {"max_bytes", Concat(kTinyMessage * factor)},
                                   {"factor", Concat(factor)}});
  spec.set_device(candidate.spec.device());
  spec.set_nodes(2);
  spec.set_ranks_per_node(candidate.spec.ranks_per_node());
  spec.set_threads(candidate.spec.threads());
  spec.set_smt(candidate.spec.smt());
  spec.mutable_length()->set_seconds(kLinkSeconds);
  return ProbeOf(spec, *candidate.hardware, repeat);
}

// What the candidates with the same probes span.
struct Span {
  int64_t least_batch = INT64_MAX, most_batch = 0;
  uint32_t accumulate = 1;
};

}  // namespace

std::vector<Basis> ChooseProbes(const Question& question, std::vector<Candidate>& candidates) {
  const Subject& subject = question.subject;
  const uint32_t repeat = question.repeat.value_or(kRepeat);
  const auto family = [](const Candidate& it) {
    return KeyOf(WithBatch(OnFewestNodes(it.spec), 1, 1), *it.hardware, "");
  };
  std::map<std::string, Span> spans;
  for (Candidate& it : candidates) {
    if (!it.why_not.empty()) continue;
    const uint32_t nodes = std::max(OnFewestNodes(it.spec).nodes(), std::min(2U, it.spec.nodes()));
    if (nodes > it.hardware->nodes) {
      it.why_not = Concat("it fits, but timing it takes ", nodes, " nodes, and there ",
                          it.hardware->nodes == 1 ? "is " : "are ", it.hardware->nodes);
      continue;
    }
    Span& span = spans[family(it)];
    span.least_batch = std::min<int64_t>(span.least_batch, MeanMicroBatch(it.spec));
    span.most_batch = std::max(span.most_batch, scheduler::MicroBatch(it.spec));
    // A second micro-batch adds to the gradients, and all later ones do as it does.
    if (MicroBatchCount(it.spec) > 1) span.accumulate = 2;
  }
  std::map<const Cut*, std::string> works;
  for (const Cut& cut : subject.cuts) works[&cut] = catalog::WorkHash(cut.model, "", "");
  std::vector<Basis> bases(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Candidate& it = candidates[i];
    if (!it.why_not.empty()) continue;
    const auto [least, most, accumulate] = spans.at(family(it));
    const double part = most > least ? (MeanMicroBatch(it.spec) - least) / (most - least) : 1;
    const v1::RunSpec small = OnFewestNodes(it.spec);
    for (const auto& [batch, weight] : {std::pair(least, 1 - part), std::pair(most, part)}) {
      if (weight == 0) continue;
      for (const Cut& cut : subject.cuts) {
        v1::RunSpec spec = WithBatch(small, batch, accumulate);
        if (cut.layers > 0) (*spec.mutable_settings())["cut"] = Concat(cut.layers);
        bases[i].models.push_back({ProbeOf(spec, *it.hardware, repeat, works[&cut]), &cut, weight});
      }
    }
    if (small.nodes() == it.spec.nodes()) continue;
    for (const Exchange& exchange : ExchangesOf(subject.whole, it.spec)) {
      if (exchange.crosses_nodes) bases[i].links.push_back(LinkProbe(it, exchange, repeat));
    }
  }
  return bases;
}

Probe SurveyProbe(const Hardware& hardware, const v1::RunSpec& setting) {
  v1::RunSpec spec;
  spec.set_workload("fnn");
  spec.mutable_model();
  spec.set_engine(RunsInPython(setting) ? setting.engine() : Name(run::Engine::kLibTorch));
  spec.set_python(setting.python());
  spec.set_tuning(Name(run::Tuning::kStock));
  spec.set_device(Name(hardware.device));
  spec.mutable_length()->set_steps(1);
  return ProbeOf(spec, hardware, 1, "survey");
}

}  // namespace trainbench::plan
