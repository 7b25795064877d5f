#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <thread>

#include "agent/worker/events.h"
#include "agent/worker/input/dataset.h"
#include "agent/worker/input/sparse.h"
#include "common/base/random.h"

namespace trainbench::worker {
namespace {

using model::DataKind;

// Substreams of Stream::kSyntheticData. The numbers are part of every stored result. The test
// split uses the one after kValues and kChoices.
constexpr uint32_t kPatterns = 0, kNoise = 1, kValues = 2, kChoices = 4;
// Those between belong to sparse.cc.
constexpr uint32_t kTokenRanks = 10, kSuccessors = 11;

// One split's generators: for the values of samples, and for up to four choices about each.
struct Draws {
  Random values;
  Random choices;

  int64_t Choose(int64_t sample, int which, int64_t bound) const {
    return choices.Below(4 * sample + which, bound);
  }
};

// An image is its class's coarse pattern, blended with another's, plus noise. A few blends look
// more like the other class, so the loss stays away from zero, where gradients would underflow and
// change the time of a step. The noise is cut from one pool, which is far quicker than drawing it.
class Painter {
 public:
  Painter(const model::Shape& image, int64_t classes, uint64_t seed)
      : height_(image[0]),
        width_(image[1]),
        channels_(image[2]),
        classes_(classes),
        patterns_(seed, Stream::kSyntheticData, kPatterns),
        noise_(model::Elements(image) + kNoiseOffsets) {
    Random(seed, Stream::kSyntheticData, kNoise).FillUniform(noise_, -63, 63);
  }

  void Paint(const Draws& draws, int64_t sample, int64_t label, uint8_t* out) const {
    const int64_t cells = kGrid * kGrid * channels_;
    std::vector<float> own(cells), other(cells), row(width_ * channels_);
    patterns_.FillUniform(own, 64, 192, label * cells);
    patterns_.FillUniform(other, 64, 192, draws.Choose(sample, 1, classes_) * cells);
    const float weight = static_cast<float>(48 + draws.Choose(sample, 2, 53)) / 100;
    for (int64_t i = 0; i < cells; ++i) own[i] = weight * own[i] + (1 - weight) * other[i];

    const float* noise = noise_.data() + draws.Choose(sample, 3, kNoiseOffsets);
    for (int64_t y = 0, band = -1; y < height_; ++y) {
      if (band != y * kGrid / height_) {
        band = y * kGrid / height_;
        for (int64_t x = 0; x < width_; ++x) {
          std::copy_n(&own[(band * kGrid + x * kGrid / width_) * channels_], channels_,
                      &row[x * channels_]);
        }
      }
      for (const float value : row) *out++ = static_cast<uint8_t>(value + *noise++);
    }
  }

 private:
  static constexpr int64_t kGrid = 7, kNoiseOffsets = 1 << 18;

  int64_t height_, width_, channels_, classes_;
  Random patterns_;
  std::vector<float> noise_;
};

// The chance of the nth commonest token goes about as 1 / n, which a model learns in its first
// steps. Three times in four, a token is one of the few successors of the one before it, which
// takes far longer to learn. The rest is chance, so the loss stays away from zero.
class MarkovChain {
 public:
  MarkovChain(int64_t vocabulary, uint64_t seed)
      : by_rank_(Random(seed, Stream::kSyntheticData, kTokenRanks).Permutation(vocabulary)),
        successors_(seed, Stream::kSyntheticData, kSuccessors) {}

  // Fills `tokens` from the random values that start at number `first`.
  void Walk(const Random& random, uint64_t first, std::span<int64_t> tokens) const {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const uint64_t bits = random.Below(first + i, kBound);
      // The successors have the chances 3/8, 2/8 and 1/8.
      const uint64_t eighth = bits % 8;
      const int successor = (eighth >= 3) + (eighth >= 5);
      const bool follows = i > 0 && eighth < 6;
      tokens[i] =
          LongTailed(follows ? successors_.Below(3 * tokens[i - 1] + successor, kBound) : bits / 8);
    }
  }

 private:
  static constexpr uint64_t kBound = uint64_t{1} << 63;

  // Each octave of ranks is equally likely. Integers give the same tokens on every machine.
  int64_t LongTailed(uint64_t bits) const {
    const uint64_t octaves = std::bit_width(by_rank_.size());
    const uint64_t width = uint64_t{1} << (bits % octaves);
    return by_rank_[(width - 1 + bits / octaves % width) % by_rank_.size()];
  }

  std::vector<int64_t> by_rank_;
  Random successors_;
};

// Returns the class whose share of the values has the largest sum. That is uniform and learnable.
int64_t LabelOfValues(std::span<const float> values, int64_t classes) {
  const int64_t share = std::ssize(values) / classes;
  std::vector<float> sums(classes);
  for (int64_t i = 0; i < classes; ++i) {
    const auto own = values.subspan(i * share, share);
    sums[i] = std::accumulate(own.begin(), own.end(), 0.0F);
  }
  return std::ranges::max_element(sums) - sums.begin();
}

void DrawValues(const model::Data& data, const Draws& draws, int64_t sample, Samples& samples) {
  const std::span<float> values = samples.inputs.Row<float>(sample);
  if (data.kind == DataKind::kNormalValues) {
    draws.values.FillNormal(values, 1, sample * values.size());
  } else {
    draws.values.FillUniform(values, -0.5, 0.5, sample * values.size());
  }
  if (data.classes > 0 && data.classes <= std::ssize(values)) {
    samples.labels.Row<int64_t>(sample)[0] = LabelOfValues(values, data.classes);
  }
}

void DrawTokens(const model::Model& model, const Draws& draws,
                const std::optional<MarkovChain>& chain, int64_t sample, Samples& samples) {
  const model::Data& data = model.data;
  const int64_t steps = data.shape[0];
  std::vector<int64_t> tokens(steps + 1 + data.source_tokens);
  if (chain) chain->Walk(draws.values, sample * tokens.size(), std::span(tokens).first(steps + 1));
  for (int64_t i = chain ? steps + 1 : 0; i < std::ssize(tokens); ++i) {
    const bool counted = data.kind == DataKind::kCountingTokens && i >= 4 && i <= steps;
    tokens[i] = counted ? (tokens[i - 4] + 1) % data.classes
                        : draws.values.Below(sample * tokens.size() + i, data.classes);
  }
  const std::span<int64_t> inputs = samples.inputs.Row<int64_t>(sample);
  std::copy_n(tokens.begin(), steps, inputs.begin());
  std::copy(tokens.begin() + steps + 1, tokens.end(), inputs.begin() + steps);
  if (model.objective != model::Objective::kNextToken) return;
  const int64_t scored = data.random_prefix ? 1 + draws.Choose(sample, 1, steps) : steps;
  const std::span<int64_t> labels = samples.labels.Row<int64_t>(sample);
  for (int64_t i = 0; i < steps; ++i) labels[i] = i < scored ? tokens[i + 1] : kUnscored;
}

// Returns the types and shapes of `count` samples, without their values.
Samples Layout(const model::Model& model, int64_t count) {
  const model::Shape& shape = model.data.shape;
  Samples samples{.labels = {Type::kInt64, {count}}};
  if (model.objective == model::Objective::kNextToken) samples.labels.shape.push_back(shape[0]);
  switch (model.data.kind) {
    case DataKind::kImages:
      samples.inputs.shape = {count, 1, model::Elements(shape), 1};
      if (shape.size() == 2) samples.inputs.shape = {count, shape[0], shape[1], 1};
      if (shape.size() == 3) samples.inputs.shape = {count, shape[1], shape[2], shape[0]};
      break;
    case DataKind::kNormalValues:
    case DataKind::kUniformValues:
      samples.inputs = {Type::kFloat, shape};
      samples.inputs.shape.insert(samples.inputs.shape.begin(), count);
      break;
    case DataKind::kUniformTokens:
    case DataKind::kCountingTokens:
    case DataKind::kMarkovTokens:
      samples.inputs = {Type::kInt64, {count, shape[0] + model.data.source_tokens}};
      break;
    case DataKind::kSparse:  // See sparse.h.
      break;
  }
  return samples;
}

void ForEachSample(int64_t count, int threads, const std::function<void(int64_t)>& draw) {
  const auto share = [&](int thread) {
    for (int64_t i = count * thread / threads; i < count * (thread + 1) / threads; ++i) {
      draw(i);
      if (i % 64 == 0) NoteProgress();
    }
  };
  std::vector<std::jthread> helpers;
  for (int thread = 1; thread < threads; ++thread) helpers.emplace_back(share, thread);
  share(0);
}

}  // namespace

int64_t SyntheticSampleBytes(const model::Model& model) {
  return model.data.kind == DataKind::kSparse ? SparseSampleBytes(model.data)
                                              : Layout(model, 1).Bytes();
}

Samples DrawSamples(const model::Model& model, uint64_t seed, DataSplit split, int64_t count,
                    int threads) {
  if (model.data.kind == DataKind::kSparse)
    return DrawSparseSamples(model.data, seed, split, count);
  Samples samples = Layout(model, count);
  for (Array* array : {&samples.inputs, &samples.labels}) {
    *array = Array::Allocate(array->type, array->shape);
  }
  const auto offset = static_cast<uint32_t>(split);
  const Draws draws{Random(seed, Stream::kSyntheticData, kValues + offset),
                    Random(seed, Stream::kSyntheticData, kChoices + offset)};
  const int64_t classes = std::max<int64_t>(model.data.classes, 1);
  std::optional<Painter> painter;
  if (samples.inputs.type == Type::kByte) {
    painter.emplace(model::Shape(samples.inputs.shape.begin() + 1, samples.inputs.shape.end()),
                    classes, seed);
  }
  std::optional<MarkovChain> chain;
  if (model.data.kind == DataKind::kMarkovTokens) chain.emplace(classes, seed);
  ForEachSample(count, std::clamp(threads, 1, 16), [&](int64_t sample) {
    const int64_t label = samples.labels.Row<int64_t>(sample)[0] = draws.Choose(sample, 0, classes);
    if (painter) {
      painter->Paint(draws, sample, label, samples.inputs.Row<uint8_t>(sample).data());
    } else if (samples.inputs.type == Type::kFloat) {
      DrawValues(model.data, draws, sample, samples);
    } else {
      DrawTokens(model, draws, chain, sample, samples);
    }
  });
  return samples;
}

}  // namespace trainbench::worker
