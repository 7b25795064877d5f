// What trainbench's GPU kernels are made of.
//
// A kernel is a struct of arguments, which every thread of every block calls with its Block. It
// must be right for any number of threads, since the simulated GPU gives each block just one.
#pragma once

#include <bit>
#include <cfloat>

#include "agent/worker/kernels/activations.h"
#include "agent/worker/kernels/reals.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#endif

namespace trainbench::worker::libtorch::gpu {

inline constexpr int kWarp = 32;

struct Grid {
  int64_t blocks = 0;
  int threads = 0;  // It is a multiple of kWarp.
};

struct Block {
  // All threads must call these together, and all get the result.
  TRAINBENCH_ANYWHERE float Sum(float own) const {
    return Reduce(own, [](float a, float b) { return a + b; });
  }
  TRAINBENCH_ANYWHERE float Max(float own) const {
    return Reduce(own, [](float a, float b) { return fmaxf(a, b); });
  }

  template <typename Combine>
  TRAINBENCH_ANYWHERE float Reduce(float own, [[maybe_unused]] Combine combine) const {
#ifdef __CUDA_ARCH__
    __shared__ float by_warp[kWarp];
    for (int gap = kWarp / 2; gap > 0; gap /= 2) own = combine(own, __shfl_xor_sync(~0U, own, gap));
    if (thread % kWarp == 0) by_warp[thread / kWarp] = own;
    __syncthreads();
    own = by_warp[0];
    for (int warp = 1; warp < threads / kWarp; ++warp) own = combine(own, by_warp[warp]);
    __syncthreads();
#endif
    return own;
  }

  int64_t index, count;
  int thread, threads;
};

// A thread reads so many neighbouring values at once, which in bf16 is its widest load.
inline constexpr int kVector = 8;

struct alignas(16) Vector {
  TRAINBENCH_ANYWHERE float& operator[](int i) { return values[i]; }
  TRAINBENCH_ANYWHERE float operator[](int i) const { return values[i]; }

  float values[kVector];
};

struct alignas(16) Bf16Vector {
  uint32_t pairs[kVector / 2];
};

TRAINBENCH_ANYWHERE inline float FromBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

TRAINBENCH_ANYWHERE inline uint32_t ToBf16Pair(float low, float high) {
#ifdef __CUDA_ARCH__
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | uint32_t{pair.y} << 16;
#else
  const auto round = [](float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

// The array must start at a multiple of 16 bytes, and `at` must be a multiple of kVector.
TRAINBENCH_ANYWHERE inline Vector Load(const float* array, int64_t at) {
  return *reinterpret_cast<const Vector*>(array + at);
}

TRAINBENCH_ANYWHERE inline Vector Load(const Reals& array, int64_t at) {
  if (!array.bf16) return Load(static_cast<const float*>(array.data), at);
  const Bf16Vector packed = static_cast<const Bf16Vector*>(array.data)[at / kVector];
  Vector wide;
  for (int i = 0; i < kVector / 2; ++i) {
    wide[2 * i] = FromBits(packed.pairs[i] << 16);
    wide[2 * i + 1] = FromBits(packed.pairs[i] & 0xFFFF'0000);
  }
  return wide;
}

TRAINBENCH_ANYWHERE inline void Store(const Vector& values, float* array, int64_t at) {
#ifdef __CUDA_ARCH__  // nvcc splits some copies of a struct into single values.
  auto* const halves = reinterpret_cast<float4*>(array + at);
  __stwb(halves, {values[0], values[1], values[2], values[3]});
  __stwb(halves + 1, {values[4], values[5], values[6], values[7]});
#else
  *reinterpret_cast<Vector*>(array + at) = values;
#endif
}

TRAINBENCH_ANYWHERE inline void Store(const Vector& values, const Reals& array, int64_t at) {
  if (!array.bf16) return Store(values, static_cast<float*>(array.data), at);
  Bf16Vector packed;
  for (int i = 0; i < kVector / 2; ++i)
    packed.pairs[i] = ToBf16Pair(values[2 * i], values[2 * i + 1]);
  static_cast<Bf16Vector*>(array.data)[at / kVector] = packed;
}

// With the exact function, a softmax would wait for arithmetic and not for memory.
TRAINBENCH_ANYWHERE inline float FastExp(float x) {
#ifdef __CUDA_ARCH__
  return __expf(x);
#else
  return expf(x);
#endif
}

}  // namespace trainbench::worker::libtorch::gpu
