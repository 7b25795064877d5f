#include "common/base/random.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace trainbench {
namespace {

uint32_t Low(uint64_t value) { return static_cast<uint32_t>(value); }
uint32_t High(uint64_t value) { return static_cast<uint32_t>(value >> 32); }
float ToUnit(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

// Each block of the counter yields four values.
template <typename Draw>
void FillByBlocks(std::span<float> out, uint64_t first, Draw draw) {
  for (size_t done = 0; done < out.size();) {
    const std::array<float, 4> values = draw((first + done) / 4);
    for (size_t lane = (first + done) % 4; lane < 4 && done < out.size(); ++lane) {
      out[done++] = values[lane];
    }
  }
}

}  // namespace

std::array<uint32_t, 4> Philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t a = uint64_t{0xD2511F53} * counter[0];
    const uint64_t b = uint64_t{0xCD9E8D57} * counter[2];
    counter = {High(b) ^ counter[1] ^ key[0], Low(b), High(a) ^ counter[3] ^ key[1], Low(a)};
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return counter;
}

Random::Random(uint64_t seed, Stream stream, uint32_t substream)
    : key_{Low(seed), High(seed)}, stream_(static_cast<uint32_t>(stream)), substream_(substream) {}

std::array<uint32_t, 4> Random::Block(uint64_t block) const {
  return Philox({Low(block), High(block), substream_, stream_}, key_);
}

uint64_t Random::Below(uint64_t index, uint64_t bound) const {
  // With 64 bits the bias of the remainder is far below anything measurable.
  const auto block = Block(index / 2);
  const size_t lane = index % 2 * 2;
  return (uint64_t{block[lane]} << 32 | block[lane + 1]) % bound;
}

void Random::FillUniform(std::span<float> out, float low, float high, uint64_t first) const {
  FillByBlocks(out, first, [&](uint64_t block) {
    const auto bits = Block(block);
    std::array<float, 4> values{};
    for (size_t i = 0; i < 4; ++i) values[i] = low + (high - low) * ToUnit(bits[i]);
    return values;
  });
}

void Random::FillNormal(std::span<float> out, float deviation, uint64_t first) const {
  FillByBlocks(out, first, [&](uint64_t block) {
    const auto bits = Block(block);
    std::array<float, 4> values{};
    for (size_t i = 0; i < 4; i += 2) {  // Box-Muller.
      const float radius = deviation * std::sqrt(-2 * std::log(1 - ToUnit(bits[i])));
      const float angle = 2 * std::numbers::pi_v<float> * ToUnit(bits[i + 1]);
      values[i] = radius * std::cos(angle);
      values[i + 1] = radius * std::sin(angle);
    }
    return values;
  });
}

std::vector<int64_t> Random::Permutation(int64_t count) const {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[Below(i - 1, i)]);
  return order;
}

}  // namespace trainbench
