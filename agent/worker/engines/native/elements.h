// The forward pass, one output value at a time and in PyTorch's layout. The CPU's plain loops and
// the GPU's kernels are both made of this code: each calls an element with every index.
#pragma once

#include <cmath>
#include <cstdint>
#include <variant>

#include "agent/worker/kernels/activations.h"

namespace trainbench::worker::native {

// The part of an image that one output pixel of a pool reads. The ends are exclusive.
struct Area {
  int64_t top, bottom, left, right;

  TRAINBENCH_ANYWHERE int64_t Pixels() const { return (bottom - top) * (right - left); }
};

// A square window that slides over an image, or with a kernel of 0 those of an adaptive pool.
struct Sliding {
  int64_t height, width;
  int64_t out_height, out_width;
  int64_t kernel, stride, pad;

  TRAINBENCH_ANYWHERE int64_t Pixels() const { return height * width; }
  TRAINBENCH_ANYWHERE int64_t OutPixels() const { return out_height * out_width; }

  TRAINBENCH_ANYWHERE Area AreaOf(int64_t out_pixel) const {
    const int64_t y = out_pixel / out_width, x = out_pixel % out_width;
    if (kernel == 0) {
      return {y * height / out_height, ((y + 1) * height + out_height - 1) / out_height,
              x * width / out_width, ((x + 1) * width + out_width - 1) / out_width};
    }
    const int64_t top = y * stride - pad, left = x * stride - pad;
    return {top < 0 ? 0 : top, top + kernel < height ? top + kernel : height, left < 0 ? 0 : left,
            left + kernel < width ? left + kernel : width};
  }

  // The pixel under a tap of the kernel, or -1 in the padding.
  TRAINBENCH_ANYWHERE int64_t PixelOf(int64_t out_pixel, int64_t tap) const {
    const int64_t y = out_pixel / out_width * stride - pad + tap / kernel;
    const int64_t x = out_pixel % out_width * stride - pad + tap % kernel;
    return y >= 0 && y < height && x >= 0 && x < width ? y * width + x : -1;
  }
};

// Decodes stored images, which are [height, width, channels].
struct DecodeElement {
  const uint8_t* bytes;
  int64_t channels, pixels;
  float scale, shift;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const {
    const int64_t sample = i / pixels / channels, channel = i / pixels % channels;
    out[i] = bytes[(sample * pixels + i % pixels) * channels + channel] * scale + shift;
  }
};

// Unfolds to [samples, channels * taps, out pixels], which makes a convolution a matrix product.
struct UnfoldElement {
  const float* in;
  Sliding window;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const {
    const int64_t taps = window.kernel * window.kernel, row = i / window.OutPixels();
    const int64_t pixel = window.PixelOf(i % window.OutPixels(), row % taps);
    out[i] = pixel < 0 ? 0 : in[row / taps * window.Pixels() + pixel];
  }
};

struct BiasElement {
  const float* bias;
  int64_t channels, pixels;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const { out[i] += bias[i / pixels % channels]; }
};

struct ActivationElement {
  const float* in;
  model::Activation function;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const { out[i] = Activate(function, in[i]); }
};

struct MaxPoolElement {
  const float* in;
  Sliding window;
  float* out;

  // The index of the largest input. As in PyTorch, the first of equals wins, and so does a NaN.
  TRAINBENCH_ANYWHERE int64_t WinnerOf(int64_t i) const {
    const Area area = window.AreaOf(i % window.OutPixels());
    const int64_t plane = i / window.OutPixels() * window.Pixels();
    int64_t best = plane + area.top * window.width + area.left;
    for (int64_t y = area.top; y < area.bottom; ++y) {
      for (int64_t x = area.left; x < area.right; ++x) {
        const int64_t at = plane + y * window.width + x;
        if (in[at] > in[best] || in[at] != in[at]) best = at;
      }
    }
    return best;
  }

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const { out[i] = in[WinnerOf(i)]; }
};

struct AveragePoolElement {
  const float* in;
  Sliding window;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const {
    const Area area = window.AreaOf(i % window.OutPixels());
    const float* plane = in + i / window.OutPixels() * window.Pixels();
    float sum = 0;
    for (int64_t y = area.top; y < area.bottom; ++y) {
      for (int64_t x = area.left; x < area.right; ++x) sum += plane[y * window.width + x];
    }
    out[i] = sum / area.Pixels();
  }
};

struct BatchNormElement {
  const float *in, *weight, *bias, *mean, *variance;
  int64_t channels, pixels;
  float epsilon;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const {
    const int64_t c = i / pixels % channels;
    out[i] = (in[i] - mean[c]) / sqrtf(variance[c] + epsilon) * weight[c] + bias[c];
  }
};

struct AddElement {
  const float *left, *right;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const { out[i] = left[i] + right[i]; }
};

// The first `count` of every `pitch` values: one step of a sequence, or all of a reshaped sample.
struct CopyElement {
  const float* in;
  int64_t count, pitch;
  float* out;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const {
    out[i] = in[i / count * pitch + i % count];
  }
};

// Finishes one step of a recurrence, whose samples are `pitch` apart.
struct RecurrenceElement {
  const float *input_bias, *state_bias;
  int64_t units, pitch;
  float* states;

  TRAINBENCH_ANYWHERE void operator()(int64_t i) const {
    float& state = states[i / units * pitch + i % units];
    state = tanhf(state + input_bias[i % units] + state_bias[i % units]);
  }
};

using Element =
    std::variant<DecodeElement, UnfoldElement, BiasElement, ActivationElement, MaxPoolElement,
                 AveragePoolElement, BatchNormElement, AddElement, CopyElement, RecurrenceElement>;

}  // namespace trainbench::worker::native
