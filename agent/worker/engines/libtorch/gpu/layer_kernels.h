// The parts of a transformer that wait for memory, each in one pass. A block takes a row, unless
// said otherwise. All widths are multiples of kVector.
#pragma once

#include "agent/worker/engines/libtorch/gpu/block.h"

namespace trainbench::worker::libtorch::gpu {

// It is an RMSNorm, or with a bias a LayerNorm.
struct Norm {
  TRAINBENCH_ANYWHERE void operator()(const Block& block) const {
    const int64_t row = block.index * width;
    const int first = block.thread * kVector, stride = block.threads * kVector;
    float mean = 0, squares = 0;
    if (bias) {
      for (int at = first; at < width; at += stride) {
        const Vector values = Load(x, row + at);
        for (int i = 0; i < kVector; ++i) mean += values[i];
      }
      mean = block.Sum(mean) / width;
    }
    for (int at = first; at < width; at += stride) {
      const Vector values = Load(x, row + at);
      for (int i = 0; i < kVector; ++i) squares += (values[i] - mean) * (values[i] - mean);
    }
    const float scale = 1 / sqrtf(block.Sum(squares) / width + epsilon);
    for (int at = first; at < width; at += stride) {
      Vector values = Load(x, row + at);
      const Vector weights = Load(weight, at), biases = bias ? Load(bias, at) : Vector{};
      for (int i = 0; i < kVector; ++i)
        values[i] = (values[i] - mean) * scale * weights[i] + biases[i];
      Store(values, y, row + at);
    }
    if (block.thread > 0) return;
    statistics[2 * block.index] = mean;
    statistics[2 * block.index + 1] = scale;
  }

  int width;
  float epsilon;
  const float *x, *weight, *bias;
  Reals y;
  float* statistics;  // [rows, 2]
};

// A block takes several rows, and adds up their part of the weight's and any bias's gradient. There
// must be no more blocks than rows.
struct NormGradient {
  TRAINBENCH_ANYWHERE void operator()(const Block& block) const {
    const int width = norm.width;
    const int first = block.thread * kVector, stride = block.threads * kVector;
    float* const own = sums + block.index * (norm.bias ? 2 : 1) * width;
    for (int64_t index = block.index; index < rows; index += block.count) {
      const int64_t row = index * width;
      const float mean = norm.statistics[2 * index], scale = norm.statistics[2 * index + 1];
      float shift = 0, stretch = 0;
      for (int at = first; at < width; at += stride) {
        const Vector x = Load(norm.x, row + at), weights = Load(norm.weight, at);
        const Vector given = Load(dy, row + at);
        for (int i = 0; i < kVector; ++i) {
          shift += given[i] * weights[i];
          stretch += given[i] * weights[i] * (x[i] - mean) * scale;
        }
      }
      shift = norm.bias ? block.Sum(shift) / width : 0;
      stretch = block.Sum(stretch) / width;
      const bool adds = index > block.index;
      for (int at = first; at < width; at += stride) {
        Vector x = Load(norm.x, row + at), dweight = adds ? Load(own, at) : Vector{};
        Vector dbias = adds && norm.bias ? Load(own, width + at) : Vector{};
        const Vector weights = Load(norm.weight, at), given = Load(dy, row + at);
        for (int i = 0; i < kVector; ++i) {
          const float normal = (x[i] - mean) * scale;
          dweight[i] += given[i] * normal;
          dbias[i] += given[i];
          x[i] = scale * (given[i] * weights[i] - shift - normal * stretch);
        }
        Store(x, dx, row + at);
        Store(dweight, own, at);
        if (norm.bias) Store(dbias, own, width + at);
      }
    }
  }

  Norm norm;
  int64_t rows;
  Reals dy;
  float* dx;
  float* sums;  // [blocks, 1 or 2, width]
};

// Applies the function to the first half of a row of x, and multiplies by the second. Given dy, it
// writes the gradient of x instead.
struct Gate {
  TRAINBENCH_ANYWHERE void operator()(const Block& block) const {
    const int64_t row = block.index * width;
    for (int at = block.thread * kVector; at < width; at += block.threads * kVector) {
      Vector gate = Load(x, 2 * row + at), up = Load(x, 2 * row + width + at);
      if (!dy.data) {
        for (int i = 0; i < kVector; ++i) up[i] *= worker::Activate(function, gate[i]);
        Store(up, result, row + at);
        continue;
      }
      const Vector given = Load(dy, row + at);
      for (int i = 0; i < kVector; ++i) {
        const float opened = worker::Activate(function, gate[i]);
        gate[i] = given[i] * up[i] * Derivative(function, gate[i], opened);
        up[i] = given[i] * opened;
      }
      Store(gate, result, 2 * row + at);
      Store(up, result, 2 * row + width + at);
    }
  }

  model::Activation function;
  int width;  // It is that of a half.
  Reals x, dy, result;
};

// Turns the first heads of a row in place, by rotary positions.
struct Rotate {
  TRAINBENCH_ANYWHERE void operator()(const Block& block) const {
    const int64_t step = block.index % steps;
    for (int at = block.thread * kVector; at < heads * half; at += block.threads * kVector) {
      const int64_t place = block.index * width + at / half * half + at;
      const Vector a = Load(x, place), b = Load(x, place + half);
      Vector first = Load(cosines, step * half + at % half);
      Vector second = Load(sines, step * half + at % half);
      for (int i = 0; i < kVector; ++i) {
        const float cosine = first[i], sine = direction * second[i];
        first[i] = a[i] * cosine - b[i] * sine;
        second[i] = b[i] * cosine + a[i] * sine;
      }
      Store(first, x, place);
      Store(second, x, place + half);
    }
  }

  int width, heads, half, steps;
  float direction;               // It is -1 for the gradient.
  const float *cosines, *sines;  // [steps, half]
  Reals x;
};

// Scores a row of logits, and replaces it with its factor times the gradient of its loss.
struct CrossEntropy {
  // Columns are compared as floats, which are exact up to here.
  static constexpr int kMostWidth = 1 << 24;

  TRAINBENCH_ANYWHERE void operator()(const Block& block) const {
    const int64_t row = block.index * width;
    const int first = block.thread * kVector, stride = block.threads * kVector;
    const int label = static_cast<int>(labels[block.index]);
    float own_largest = -FLT_MAX, sum = 0, of_label = 0;
    int best = 0;
    for (int at = first; at < width; at += stride) {
      const Vector values = Load(logits, row + at);
      const float before = own_largest;
      for (int i = 0; i < kVector; ++i) {
        if (values[i] > own_largest) best = at + i;
        own_largest = fmaxf(own_largest, values[i]);
        if (at + i == label) of_label = values[i];
      }
      sum *= FastExp(before - own_largest);
      for (int i = 0; i < kVector; ++i) sum += FastExp(values[i] - own_largest);
    }
    const float largest = block.Max(own_largest);
    sum = block.Sum(sum * FastExp(own_largest - largest));
    of_label = block.Sum(of_label);
    best = static_cast<int>(-block.Max(own_largest == largest ? -best : -width));
    const float factor = factors[block.index], share = factor / sum;
    for (int at = first; at < width; at += stride) {
      Vector values = Load(logits, row + at);
      for (int i = 0; i < kVector; ++i)
        values[i] = FastExp(values[i] - largest) * share - (at + i == label ? factor : 0);
      Store(values, logits, row + at);
    }
    if (block.thread > 0) return;
    losses[block.index] = largest - of_label + logf(sum);
    guesses[block.index] = best;
  }

  int width;
  Reals logits;
  const int64_t* labels;
  const float* factors;
  float* losses;
  int64_t* guesses;
};

}  // namespace trainbench::worker::libtorch::gpu
