#include "agent/worker/input/dataset.h"

#include <algorithm>

#include "agent/worker/failure.h"
#include "agent/worker/input/shuffle.h"
#include "agent/worker/input/sparse.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

using model::Objective;

// A GAN has no score for held-out samples.
bool IsTested(const Spec& spec, const model::Model& model) {
  return spec.Trains() && model.objective != Objective::kAdversarial;
}

int64_t Limited(const Spec& spec, int64_t samples) {
  return spec.sample_limit > 0 ? std::min(spec.sample_limit, samples) : samples;
}

int64_t CountSyntheticTestSamples(const Spec& spec, const model::Model& model) {
  return IsTested(spec, model) ? Limited(spec, model.data.test_samples) : 0;
}

bool ReadsTokenFiles(const Spec& spec) { return spec.data && spec.data->train.token_bytes > 0; }

Samples MapWindows(const SplitFiles& files, const model::Data& data, int64_t count,
                   std::function<int64_t(int64_t)> window_of) {
  if (count == 0) return {};
  const Array layout{Type::kInt64, {count, data.shape[0]}};
  return {.inputs = layout,
          .labels = layout,
          .targets_each = data.shape[0],
          .tokens = std::make_shared<TokenWindows>(files, data, std::move(window_of))};
}

Dataset MapTokenFiles(const Spec& spec, const model::Model& model) {
  const auto& [fingerprint, train, test] = *spec.data;
  if (!model::IsTokens(model.data.kind) || model.data.source_tokens > 0) {
    throw Failure(Reason::kBadData, train.inputs + " holds tokens, which the model does not read",
                  "choose data that suits the workload");
  }
  const int64_t kept = Limited(spec, train.samples);
  const auto chosen = [subset = Random(spec.seed, Stream::kSubset), all = train.samples, kept](
                          int64_t row) { return kept < all ? ShuffledAt(subset, all, row) : row; };
  // A whole test split could take hours. A run of epochs is long enough to afford more of it.
  const int64_t affordable =
      std::max(model.data.test_samples, spec.length.epochs > 0 ? kept / 8 : 0);
  const int64_t tested =
      IsTested(spec, model) ? Limited(spec, std::min(test.samples, affordable)) : 0;
  const auto spread = [all = test.samples, tested](int64_t row) {
    return all / tested * row + all % tested * row / tested;
  };
  return {MapWindows(train, model.data, kept, chosen),
          MapWindows(test, model.data, tested, spread)};
}

Samples MapSplit(const SplitFiles& files, const model::Data& data) {
  if (files.samples == 0) return {};
  if (data.kind == model::DataKind::kSparse) return MapSparseSplit(files, data);
  Samples samples{MapNpy(files.inputs), MapNpy(files.labels)};
  const model::Shape& stored = samples.inputs.shape;
  const bool fits =
      samples.inputs.type == Type::kByte && stored.size() == 4 && stored[0] == files.samples &&
      (data.shape.size() == 3 ? data.shape == model::Shape{stored[3], stored[1], stored[2]}
                              : model::Elements(data.shape) == samples.inputs.RowBytes());
  if (data.kind != model::DataKind::kImages || !fits) {
    throw Failure(
        Reason::kBadData,
        Concat(files.inputs, " holds ", model::ShapeText(stored), ", but the model reads ",
               files.samples, " samples of ", model::ShapeText(data.shape)),
        "choose data that suits the workload");
  }
  return samples;
}

// A label out of range would ruin a GPU's context, so none may get that far.
void CheckLabels(const Samples& samples, const model::Model& model) {
  const bool tokens = model.objective == Objective::kNextToken;
  const model::Shape wanted =
      tokens ? model::Shape{samples.Count(), model.data.shape[0]} : model::Shape{samples.Count()};
  if (samples.labels.type != Type::kInt64 || samples.labels.shape != wanted) {
    throw Failure(Reason::kBadData,
                  Concat("the labels are ", model::ShapeText(samples.labels.shape), " and not ",
                         model::ShapeText(wanted), " integers"),
                  "run `trainbench data clean`, so that they are decoded again");
  }
  for (int64_t row = 0; row < samples.Count() && model::HasAccuracy(model); ++row) {
    for (const int64_t label : samples.labels.Row<int64_t>(row)) {
      if ((label >= 0 && label < model.data.classes) || (tokens && label == kUnscored)) continue;
      throw Failure(Reason::kBadData,
                    Concat("sample ", row, " has the label ", label, ", but the model has ",
                           model.data.classes, " classes"),
                    "let the model's last layer have $classes units");
    }
  }
}

void CountTargets(Samples& samples, const model::Model& model) {
  if (model.objective == Objective::kReconstruct) {
    samples.targets_each = model::Elements(model.data.shape);
  }
  if (model.objective != Objective::kNextToken) return;
  for (int64_t row = 0; row < samples.Count(); ++row) {
    const std::span<int64_t> labels = samples.labels.Row<int64_t>(row);
    samples.targets_by_sample.push_back(labels.size() - std::ranges::count(labels, kUnscored));
  }
}

Dataset ReadOrDraw(const Spec& spec, const model::Model& model, int64_t global_batch) {
  if (const auto inputs = spec.probe.Given("inputs")) {
    const auto labels = spec.probe.Given("labels");
    if (!labels) throw Failure(Reason::kBadData, "the test gives inputs without labels", "");
    return {.train = {*inputs, *labels}, .shuffled = false};
  }
  if (ReadsTokenFiles(spec)) return MapTokenFiles(spec, model);
  if (spec.data) {
    return {MapSplit(spec.data->train, model.data),
            IsTested(spec, model) ? MapSplit(spec.data->test, model.data) : Samples()};
  }
  const int64_t train = CountTrainingSamples(spec, model, global_batch);
  const int64_t test = CountSyntheticTestSamples(spec, model);
  return {DrawSamples(model, spec.seed, DataSplit::kTrain, train, spec.threads),
          DrawSamples(model, spec.seed, DataSplit::kTest, test, spec.threads)};
}

}  // namespace

int64_t Samples::Targets(std::span<const int64_t> rows) const {
  if (targets_by_sample.empty()) return targets_each * std::ssize(rows);
  int64_t targets = 0;
  for (const int64_t row : rows) targets += targets_by_sample[row];
  return targets;
}

void Samples::Gather(std::span<const int64_t> rows, std::byte* inputs_out,
                     std::byte* labels_out) const {
  if (tokens) {
    return tokens->Gather(rows, reinterpret_cast<int64_t*>(inputs_out),
                          reinterpret_cast<int64_t*>(labels_out));
  }
  inputs.Gather(rows, inputs_out);
  labels.Gather(rows, labels_out);
}

int64_t CountTrainingSamples(const Spec& spec, const model::Model& model, int64_t global_batch) {
  if (const auto inputs = spec.probe.Given("inputs")) return inputs->Rows();
  if (ReadsTokenFiles(spec)) return Limited(spec, spec.data->train.samples);
  if (spec.data) return spec.data->train.samples;
  if (spec.sample_limit > 0) return spec.sample_limit;
  return (model.data.train_samples + global_batch - 1) / global_batch * global_batch;
}

uint64_t DatasetMemory(const Spec& spec, const model::Model& model, int64_t global_batch) {
  if (spec.data || spec.probe.Given("inputs")) return 0;
  const double samples =
      CountTrainingSamples(spec, model, global_batch) + CountSyntheticTestSamples(spec, model);
  return static_cast<uint64_t>(std::min(samples * SyntheticSampleBytes(model), 0x1p62));
}

Dataset LoadDataset(const Spec& spec, const model::Model& model, int64_t global_batch) {
  Dataset data = ReadOrDraw(spec, model, global_batch);
  for (Samples* samples : {&data.train, &data.test}) {
    if (samples->Count() == 0 || samples->tokens || model.data.kind == model::DataKind::kSparse)
      continue;
    CheckLabels(*samples, model);
    CountTargets(*samples, model);
  }
  return data;
}

}  // namespace trainbench::worker
