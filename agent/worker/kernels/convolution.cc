#include "agent/worker/kernels/convolution.h"

#include <algorithm>

namespace trainbench::worker {
namespace {

bool IsPointwise(const Side& side) {
  return side.kernel == 1 && side.stride == 1 && side.pad == 0 && side.in == side.out;
}

bool StaysInside(const Side& side) {
  return side.pad == 0 && (side.out - 1) * side.stride + side.kernel <= side.in;
}

// Returns the taps that can read the positions first, first + stride, and so on.
std::vector<int64_t> TapsOf(const Side& side, int64_t first) {
  std::vector<int64_t> taps;
  for (int64_t tap = (first + side.pad) % side.stride; tap < side.kernel; tap += side.stride)
    taps.push_back(tap);
  return taps;
}

// Returns the place of a pixel in an image of that size, or kZeros if it lies outside.
int64_t PixelAt(int64_t y, int64_t x, int64_t height, int64_t width, int64_t channels) {
  return y >= 0 && y < height && x >= 0 && x < width ? (y * width + x) * channels : Runs::kZeros;
}

// Each run has `length` neighbouring pixels, which divides the kernel.
Runs WindowsInRuns(const Side& down, const Side& across, int64_t channels, int64_t length) {
  Runs runs{down.kernel * across.kernel / length, length * channels};
  for (int64_t pixel = 0; pixel < down.out * across.out; ++pixel) {
    const int64_t top = pixel / across.out * down.stride - down.pad;
    const int64_t left = pixel % across.out * across.stride - across.pad;
    for (int64_t y = top; y < top + down.kernel; ++y) {
      for (int64_t x = left; x < left + across.kernel; x += length)
        runs.starts.push_back(PixelAt(y, x, down.in, across.in, channels));
    }
  }
  return runs;
}

}  // namespace

Runs WindowsOf(const Side& down, const Side& across, int64_t channels) {
  return WindowsInRuns(down, across, channels, 1);
}

Convolution::Convolution(const Side& down, const Side& across, int64_t channels, int64_t filters,
                         bool bf16)
    : down_(down),
      across_(across),
      channels_(channels),
      filters_(filters),
      bf16_(bf16),
      pointwise_(IsPointwise(down) && IsPointwise(across)) {
  if (pointwise_) return;
  windows_ = WindowsInRuns(down, across, channels, StaysInside(across) ? across.kernel : 1);
  for (int64_t top = 0; top < std::min(down.stride, down.in); ++top) {
    for (int64_t left = 0; left < std::min(across.stride, across.in); ++left)
      phases_.push_back(PhaseOf(top, left));
  }
}

Convolution::Phase Convolution::PhaseOf(int64_t top, int64_t left) const {
  const std::vector<int64_t> rows = TapsOf(down_, top), columns = TapsOf(across_, left);
  Phase phase{{1, channels_}, {std::ssize(rows) * std::ssize(columns), filters_}, {1, channels_}};
  const auto for_taps = [&](const auto& visit) {
    for (const int64_t row : rows) {
      for (const int64_t column : columns) visit(row, column);
    }
  };
  for (int64_t y = top; y < down_.in; y += down_.stride) {
    for (int64_t x = left; x < across_.in; x += across_.stride) {
      phase.pixels.starts.push_back((y * across_.in + x) * channels_);
      for_taps([&](int64_t row, int64_t column) {
        phase.readers.starts.push_back(PixelAt((y + down_.pad - row) / down_.stride,
                                               (x + across_.pad - column) / across_.stride,
                                               down_.out, across_.out, filters_));
      });
    }
  }
  for_taps([&](int64_t row, int64_t column) {
    for (int64_t filter = 0; filter < filters_; ++filter)
      phase.weights.starts.push_back(filter * Depth() +
                                     (row * across_.kernel + column) * channels_);
  });
  return phase;
}

Matrix Convolution::WindowsIn(Reals x) const {
  return pointwise_ ? Matrix{x, channels_} : Matrix{x, ImageSize(), &windows_};
}

void Convolution::Forward(const Team& team, int64_t batch, Reals x, const float* weight,
                          const float* bias, Reals y) const {
  team.Multiply({batch * Pixels(),
                 filters_,
                 Depth(),
                 WindowsIn(x),
                 Matrix{weight, Depth()}.Transposed(),
                 {y, filters_},
                 bf16_,
                 /*adds=*/false,
                 bias});
}

void Convolution::InputGradient(const Team& team, int64_t batch, Reals dy, const float* weight,
                                Reals dx) const {
  if (pointwise_) {
    team.Multiply({batch * Pixels(),
                   channels_,
                   filters_,
                   {dy, filters_},
                   {weight, channels_},
                   {dx, channels_},
                   bf16_});
  }
  for (const Phase& phase : phases_) {
    team.Multiply(
        {batch * phase.pixels.Period(),
         channels_,
         std::ssize(phase.weights.starts),
         {dy, Pixels() * filters_, &phase.readers},
         {weight, 0, &phase.weights},
         phases_.size() > 1 ? Matrix{dx, ImageSize(), &phase.pixels} : Matrix{dx, channels_},
         bf16_});
  }
}

void Convolution::WeightGradient(const Team& team, int64_t batch, Reals x, Reals dy,
                                 float* dweight) const {
  team.Multiply({filters_,
                 Depth(),
                 batch * Pixels(),
                 Matrix{dy, filters_}.Transposed(),
                 WindowsIn(x),
                 {dweight, Depth()},
                 bf16_});
}

}  // namespace trainbench::worker
