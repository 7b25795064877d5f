#pragma once

#include "agent/worker/engines/libtorch/cpu/tiles-inl.h"

namespace trainbench::worker::libtorch {
namespace {

// Adds the windows that start at `corners` in the image.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void AddTaps(const ConvBlock& block, const float* image,
                                           const int64_t* corners, const float* weights,
                                           Tile<Rows, Vectors>& tile) {
  constexpr int64_t kRun = 8;
  if (block.channels % kRun != 0) {
    const Cursors<Rows> windows(image, corners);
    for (int64_t tap = 0; tap < block.taps; ++tap) {
      tile.Add(windows, block.tap_offsets[tap], weights + tap * block.filters);
    }
    return;
  }
  // Neighbouring taps are at constant distances, which take fewer instructions than an index.
  for (int64_t tap = 0; tap < block.taps; tap += kRun) {
    const Cursors<Rows> run(image + block.tap_offsets[tap], corners);
#pragma GCC unroll 8
    for (int64_t i = 0; i < kRun; ++i, weights += block.filters) tile.Add(run, i, weights);
  }
}

inline void Convolve(const ConvBlock& block, const float* image, const float* weights,
                     float* result) {
  const int64_t filters = block.filters;
  InPanels(filters, [&]<int Vectors>(int64_t filter) {
    int64_t x = 0, y = 0;
    InTiles(block.out_height * block.out_width, [&]<int Rows>(int64_t pixel) {
      int64_t corners[Rows];
      for (int r = 0; r < Rows; ++r) {
        corners[r] = (y * block.width + x) * block.channels;
        if (++x == block.out_width) x = 0, ++y;
      }
      Tile<Rows, Vectors> tile;
      AddTaps(block, image, corners, weights + filter, tile);
      tile.ForEach([&](int r, int64_t at, Floats sums) {
        Store(result + (pixel + r) * filters + filter + at, sums);
      });
    });
  });
}

// Computes `Pools` neighbouring pooled pixels, of one panel of filters.
template <int Pools, int Vectors>
[[gnu::always_inline]] inline void PoolPixels(const ConvBlock& block, const float* corner,
                                              const float* weights, const float* bias,
                                              float* pooled, int32_t* winners) {
  int64_t corners[4 * Pools];
  for (int r = 0; r < 4 * Pools; ++r) {
    corners[r] = (r / 2 % 2 * block.width + r / 4 * 2 + r % 2) * block.channels;
  }
  Tile<4 * Pools, Vectors> tile;
  AddTaps(block, corner, corners, weights, tile);
#pragma GCC unroll 4
  for (int i = 0; i < Pools * Vectors; ++i) {
    const int pool = i / Vectors, vector = i % Vectors;
    // As in ATen, the first of equal values wins, and so does a NaN.
    Floats best = {};
    Ints winner = Ints{} - 1;
#pragma GCC unroll 4
    for (int place = 0; place < 4; ++place) {
      const Floats value = tile.sums[4 * pool + place][vector] + Load(bias + vector * kLanes);
      const Ints wins = (value > best) | (value != value);  // NOLINT(misc-redundant-*)
      best = wins ? value : best;
      winner = wins ? place : winner;
    }
    Store(pooled + pool * block.filters + vector * kLanes, best);
    Store(winners + pool * block.filters + vector * kLanes, winner);
  }
}

inline void ConvReluPool(const ConvBlock& given, const float* image, const float* weights,
                         const float* bias, float* pooled, int32_t* winners) {
  const ConvBlock block = given;  // No store can change a copy, so it stays in registers.
  const int64_t columns = block.out_width / 2;
  for (int64_t y = 0; y < block.out_height / 2; ++y) {
    InPanels(block.filters, [&]<int Vectors>(int64_t filter) {
      const auto compute = [&]<int Pools>(int64_t x) {
        const int64_t at = (y * columns + x) * block.filters + filter;
        PoolPixels<Pools, Vectors>(block, image + 2 * (y * block.width + x) * block.channels,
                                   weights + filter, bias + filter, pooled + at, winners + at);
      };
      int64_t x = 0;
      if constexpr (kWide) {
        for (; x + 2 <= columns; x += 2) compute.template operator()<2>(x);
      }
      for (; x < columns; ++x) compute.template operator()<1>(x);
    });
  }
}

inline void Unpool(const ConvBlock& block, const float* pooled_gradient, const int32_t* winners,
                   float* gradient, float* bias_gradient) {
  const int64_t right = block.filters, down = block.out_width * right;
  const int64_t window[] = {0, right, down, down + right};
  // The pool never reads an odd last row or column.
  if (block.out_height % 2 != 0 || block.out_width % 2 != 0) {
    std::memset(gradient, 0, block.out_height * down * sizeof(float));
  }
  for (int64_t y = 0, at = 0; y < block.out_height / 2; ++y) {
    for (int64_t x = 0; x < block.out_width / 2; ++x) {
      for (int64_t filter = 0; filter < block.filters; filter += kLanes, at += kLanes) {
        const Floats value = Load(pooled_gradient + at);
        const Ints winner = Load<Ints>(winners + at);
        float* corner = gradient + 2 * (y * down + x * right) + filter;
        for (int place = 0; place < 4; ++place) {
          Store(corner + window[place], winner == place ? value : 0);
        }
        Store(bias_gradient + filter, Load(bias_gradient + filter) + (winner >= 0 ? value : 0));
      }
    }
  }
}

inline void AddWeightGradient(const ConvBlock& block, const float* image, const float* gradient,
                              float* weight_gradient) {
  const int64_t filters = block.filters, width = block.out_width, channels = block.channels;
  const int64_t band = 1 + 4096 / (width * filters);  // Rows whose gradient stays in the L1 cache.
  for (int64_t top = 0; top < block.out_height; top += band) {
    const int64_t bottom = top + band < block.out_height ? top + band : block.out_height;
    InPanels(filters, [&]<int Vectors>(int64_t filter) {
      InTiles(block.taps, [&]<int Rows>(int64_t tap) {
        const Cursors<Rows> taps(image, block.tap_offsets + tap);
        Tile<Rows, Vectors> tile;
        for (int64_t y = top; y < bottom; ++y) {
          const float* out = gradient + y * width * filters + filter;
          const int64_t first = y * block.width * channels, end = first + width * channels;
          for (int64_t at = first; at != end; at += channels, out += filters)
            tile.Add(taps, at, out);
        }
        tile.ForEach([&](int r, int64_t at, Floats sums) {
          float* to = weight_gradient + (tap + r) * filters + filter + at;
          Store(to, Load(to) + sums);
        });
      });
    });
  }
}

}  // namespace
}  // namespace trainbench::worker::libtorch
