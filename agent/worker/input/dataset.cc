#include "agent/worker/input/dataset.h"

#include <algorithm>

#include "agent/worker/failure.h"
#include "agent/worker/input/sparse.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

using model::Objective;

// A GAN has no score for held-out samples.
bool IsTested(const Spec& spec, const model::Model& model) {
  return spec.Trains() && model.objective != Objective::kAdversarial;
}

int64_t CountSyntheticTestSamples(const Spec& spec, const model::Model& model) {
  if (!IsTested(spec, model)) return 0;
  return spec.sample_limit > 0 ? std::min(spec.sample_limit, model.data.test_samples)
                               : model.data.test_samples;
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

int64_t CountTrainingSamples(const Spec& spec, const model::Model& model, int64_t global_batch) {
  if (const auto inputs = spec.probe.Given("inputs")) return inputs->Rows();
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
    if (samples->Count() == 0 || model.data.kind == model::DataKind::kSparse) continue;
    CheckLabels(*samples, model);
    CountTargets(*samples, model);
  }
  return data;
}

}  // namespace trainbench::worker
