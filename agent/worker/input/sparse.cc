#include "agent/worker/input/sparse.h"

#include <algorithm>
#include <cmath>

#include "agent/worker/events.h"
#include "common/base/random.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

// Substreams of Stream::kSyntheticData, after those of synthetic.cc. The test split uses the one
// after kSamples.
constexpr uint32_t kSignatures = 6, kRanks = 7, kSamples = 8;
constexpr int64_t kMostLabels = 3, kSignatureFeatures = 8;
constexpr double kRankOffset = 10;

template <typename Value>
std::span<const Value> Whole(const Array& array) {
  return {reinterpret_cast<const Value*>(array.values.get()), static_cast<size_t>(array.Rows())};
}

template <typename Value>
Array ArrayOf(Type type, const std::vector<Value>& values) {
  return Array::CopyOf(type, {std::ssize(values)}, values);
}

bool IsList(const Array& array, Type type) { return array.type == type && array.shape.size() == 1; }

// Whether the offsets cut the entries into `count` parts of at least `least`, all below `bound`.
bool Fits(const Array& entries, const Array& offsets, int64_t count, int64_t least, int64_t bound) {
  if (!IsList(entries, Type::kInt64) || !IsList(offsets, Type::kInt64)) return false;
  const auto starts = Whole<int64_t>(offsets);
  const auto too_short = [&](int64_t start, int64_t end) { return end < start + least; };
  return offsets.Rows() == count + 1 && starts.front() == 0 && starts.back() == entries.Rows() &&
         std::ranges::adjacent_find(starts, too_short) == starts.end() &&
         std::ranges::all_of(Whole<int64_t>(entries),
                             [&](int64_t id) { return id >= 0 && id < bound; });
}

}  // namespace

SparseSample SparseSampleOf(const Samples& samples, int64_t row) {
  const auto inputs = Whole<int64_t>(samples.input_offsets).subspan(row, 2);
  const auto labels = Whole<int64_t>(samples.label_offsets).subspan(row, 2);
  return {Whole<int64_t>(samples.inputs).subspan(inputs[0], inputs[1] - inputs[0]),
          Whole<float>(samples.values).subspan(inputs[0], inputs[1] - inputs[0]),
          Whole<int64_t>(samples.labels).subspan(labels[0], labels[1] - labels[0])};
}

Samples MapSparseSplit(const SplitFiles& files, const model::Data& data) {
  if (files.values.empty()) {
    throw Failure(Reason::kBadData,
                  files.inputs + " holds images, but the model reads sparse samples",
                  "choose data that suits the workload");
  }
  Samples samples{.inputs = MapNpy(files.inputs),
                  .labels = MapNpy(files.labels),
                  .values = MapNpy(files.values),
                  .input_offsets = MapNpy(files.input_offsets),
                  .label_offsets = MapNpy(files.label_offsets)};
  if (Fits(samples.inputs, samples.input_offsets, files.samples, 0, data.shape[0]) &&
      Fits(samples.labels, samples.label_offsets, files.samples, 1, data.classes) &&
      IsList(samples.values, Type::kFloat) && samples.values.Rows() == samples.inputs.Rows()) {
    return samples;
  }
  throw Failure(Reason::kBadData,
                Concat(files.inputs, " and the files beside it do not hold ", files.samples,
                       " samples with ", data.shape[0], " features and ", data.classes, " labels"),
                "run `trainbench data clean`, so that they are decoded again");
}

Samples DrawSparseSamples(const model::Data& data, uint64_t seed, DataSplit split, int64_t count) {
  const Random signatures(seed, Stream::kSyntheticData, kSignatures);
  const Random random(seed, Stream::kSyntheticData, kSamples + static_cast<uint32_t>(split));
  const std::vector<int64_t> by_rank =
      Random(seed, Stream::kSyntheticData, kRanks).Permutation(data.classes);
  const double span = (data.classes + kRankOffset) / kRankOffset;
  std::vector<int64_t> features, labels, input_offsets = {0}, label_offsets = {0};
  for (int64_t sample = 0; sample < count; ++sample) {
    uint64_t next = static_cast<uint64_t>(sample) << 32;
    const auto below = [&](int64_t bound) { return random.Below(next++, bound); };
    const auto add_feature = [&](int64_t feature) {
      if (std::ssize(features) < input_offsets.back() + data.nonzeros) features.push_back(feature);
    };
    for (int64_t left = 1 + below(kMostLabels); left > 0; --left) {
      const double rank = kRankOffset * (std::pow(span, below(1 << 30) * 0x1p-30) - 1);
      const int64_t label = by_rank[std::min<int64_t>(rank, data.classes - 1)];
      if (std::count(labels.begin() + label_offsets.back(), labels.end(), label) > 0) continue;
      labels.push_back(label);
      for (int64_t i = 0; i < kSignatureFeatures; ++i) {
        if (below(4) > 0)
          add_feature(signatures.Below(label * kSignatureFeatures + i, data.shape[0]));
      }
    }
    for (int64_t i = features.size(); i < input_offsets.back() + data.nonzeros; ++i) {
      add_feature(below(data.shape[0]));
    }
    input_offsets.push_back(features.size());
    label_offsets.push_back(labels.size());
    NoteProgress();
  }
  return {.inputs = ArrayOf(Type::kInt64, features),
          .labels = ArrayOf(Type::kInt64, labels),
          .values = ArrayOf(Type::kFloat, std::vector<float>(features.size(), 1)),
          .input_offsets = ArrayOf(Type::kInt64, input_offsets),
          .label_offsets = ArrayOf(Type::kInt64, label_offsets)};
}

int64_t SparseSampleBytes(const model::Data& data) {
  return data.nonzeros * (sizeof(int64_t) + sizeof(float)) + (kMostLabels + 2) * sizeof(int64_t);
}

}  // namespace trainbench::worker
