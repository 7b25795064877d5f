// Attention weights are kept as [keys, queries], so that a softmax runs down the lanes of vectors.
#pragma once

#include "agent/worker/engines/libtorch/cpu/tiles-inl.h"

namespace trainbench::worker::libtorch {
namespace {

struct alignas(64) Square {
  float values[kLargestHead * kLargestHead];
};

// The length of a Square's rows.
inline int64_t Span(const Head& head) {
  return (head.steps + kTileWidth - 1) / kTileWidth * kTileWidth;
}

// dots[i, j] = scale * (row i of the projection `first`) . (row j of `second`).
inline void Dots(const Head& head, const float* first, const float* second, int64_t second_pitch,
                 Square& dots) {
  const int64_t span = Span(head);
  Square turned;
  for (int64_t i = 0; i < head.width; ++i) {
    float* row = turned.values + i * span;
    for (int64_t j = 0; j < head.steps; ++j) row[j] = head.scale * second[j * second_pitch + i];
    for (int64_t j = head.steps; j < span; ++j) row[j] = 0;
  }
  Product(head.steps, span, head.width, {first, 3 * head.pitch, 1}, {turned.values, span},
          dots.values, span);
}

inline void FindWeights(const Head& head, const float* projections, Square& weights) {
  Dots(head, projections + head.pitch, projections, 3 * head.pitch, weights);
  const int64_t span = Span(head);
  for (int64_t first = 0; first < span; first += kLanes) {
    float* const column = weights.values + first;
    Ints last_key;
    for (int lane = 0; lane < kLanes; ++lane) last_key[lane] = head.causal ? first + lane : span;
    Floats largest = Load(column), sum = {};
    for (int32_t key = 1; key < head.steps; ++key) {
      const Floats score = Load(column + key * span);
      const Ints wins = (key <= last_key) & (score > largest);
      largest = wins ? score : largest;
    }
    for (int32_t key = 0; key < head.steps; ++key) {
      const Floats gap = Load(column + key * span) - largest;
      const Ints vanishes = (key > last_key) | (gap < -87);  // Not so a NaN.
      const Exponential power(vanishes ? 0 : gap);
      const Floats weight = vanishes ? 0 : power.scale * power.excess + power.scale;
      Store(column + key * span, weight);
      sum += weight;
    }
    const Floats share = 1 / sum;
    for (int64_t at = 0; at < head.steps * span; at += span) {
      Store(column + at, Load(column + at) * share);
    }
  }
}

inline void Attend(const Head& head, const float* projections, float* result) {
  Square weights;
  FindWeights(head, projections, weights);
  Product(head.steps, head.width, head.steps, {weights.values, 1, Span(head)},
          {projections + 2 * head.pitch, 3 * head.pitch}, result, head.pitch);
}

// Finding the weights again costs less than fetching them from memory.
inline void AttendBackward(const Head& head, const float* projections, const float* result_gradient,
                           float* gradients) {
  const int64_t span = Span(head), end = head.steps * span, pitch = 3 * head.pitch;
  const int64_t keys = head.pitch, values = 2 * head.pitch;
  Square weights, scores;
  FindWeights(head, projections, weights);
  Dots(head, projections + values, result_gradient, head.pitch, scores);
  for (int64_t first = 0; first < span; first += kLanes) {
    Floats mean = {};
    for (int64_t at = first; at < end; at += span) {
      mean += Load(weights.values + at) * Load(scores.values + at);
    }
    for (int64_t at = first; at < end; at += span) {
      Store(scores.values + at, Load(weights.values + at) * (Load(scores.values + at) - mean));
    }
  }
  const auto mix = [&](LeftFactor left, RightFactor right, int64_t part) {
    Product(head.steps, head.width, head.steps, left, right, gradients + part, pitch);
  };
  mix({scores.values, 1, span}, {projections + keys, pitch}, 0);
  mix({scores.values, span, 1}, {projections, pitch}, keys);
  mix({weights.values, span, 1}, {result_gradient, head.pitch}, values);
}

}  // namespace
}  // namespace trainbench::worker::libtorch
