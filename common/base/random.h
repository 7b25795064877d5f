#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace trainbench {

// The numbers are part of every stored result: add streams, never renumber them.
enum class Stream : uint8_t {
  kWeights = 1,
  kOrder = 2,
  kSyntheticData = 3,
  kSubset = 4,
  kSplit = 5,
  kSampling = 6,
};

// Philox4x32-10 (Salmon et al., 2011).
std::array<uint32_t, 4> Philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

// A counter-based generator: value number i depends only on the seed, the stream, the substream
// (a tensor, an epoch) and i, so any device or rank can draw any part. Immutable.
class Random {
 public:
  Random(uint64_t seed, Stream stream, uint32_t substream = 0);

  // Returns a number in [0, bound).
  uint64_t Below(uint64_t index, uint64_t bound) const;

  // These fill `out` with the values from number `first` on.
  void FillUniform(std::span<float> out, float low, float high, uint64_t first = 0) const;
  void FillNormal(std::span<float> out, float deviation = 1, uint64_t first = 0) const;

  // Returns the numbers from 0 to count - 1, shuffled.
  std::vector<int64_t> Permutation(int64_t count) const;

 private:
  std::array<uint32_t, 4> Block(uint64_t block) const;

  std::array<uint32_t, 2> key_;
  uint32_t stream_;
  uint32_t substream_;
};

}  // namespace trainbench
