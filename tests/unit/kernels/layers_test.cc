#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "tests/unit/kernels/support.h"

namespace trainbench::worker {
namespace {

// A random image and filters, with the reference's result.
struct Convolution {
  Convolution(int64_t height, int64_t width, int64_t channels, int64_t filters, int64_t kernel)
      : name(Concat(height, " x ", width, " x ", channels, " to ", filters)),
        image(NarrowValues(height * width * channels)),
        weights(NarrowValues(kernel * kernel * channels * filters)) {
    for (int64_t y = 0; y < kernel; ++y) {
      for (int64_t i = 0; i < kernel * channels; ++i) offsets.push_back(y * width * channels + i);
    }
    block = {.width = width,
             .channels = channels,
             .filters = filters,
             .out_height = height - kernel + 1,
             .out_width = width - kernel + 1,
             .taps = std::ssize(offsets),
             .tap_offsets = offsets.data()};
    result.resize(block.out_height * block.out_width * filters);
    ForEachProduct(
        [&](int64_t in, int64_t tap, int64_t out) { result[out] += image[in] * weights[tap]; });
  }

  // Calls visit(index in the image, in the weights, in the result).
  template <typename Visit>
  void ForEachProduct(Visit visit) const {
    for (int64_t out = 0; out < std::ssize(result); ++out) {
      const int64_t pixel = out / block.filters, filter = out % block.filters;
      const int64_t corner = pixel / block.out_width * block.width + pixel % block.out_width;
      for (int64_t tap = 0; tap < block.taps; ++tap) {
        visit(corner * block.channels + offsets[tap], tap * block.filters + filter, out);
      }
    }
  }

  int64_t PooledSize() const {
    return block.out_height / 2 * (block.out_width / 2) * block.filters;
  }

  // Returns the index in the result of one place in a pooled value's window.
  int64_t Source(int64_t pooled, int place) const {
    const int64_t pixel = pooled / block.filters, columns = block.out_width / 2;
    const int64_t y = pixel / columns * 2 + place / 2, x = pixel % columns * 2 + place % 2;
    return (y * block.out_width + x) * block.filters + pooled % block.filters;
  }

  std::string name;
  Values image, weights;
  std::vector<int64_t> offsets;
  ConvBlock block{};
  Reference result;
};

// The counts of pixels and taps need every height of tile. The last image takes several bands.
std::vector<Convolution> Convolutions() {
  std::vector<Convolution> all;
  all.emplace_back(4, 4, 1, 16, 3);
  all.emplace_back(9, 13, 3, 48, 3);
  all.emplace_back(5, 6, 8, 32, 2);
  all.emplace_back(6, 9, 16, 48, 3);
  all.emplace_back(3, 7, 7, 80, 1);
  all.emplace_back(9, 30, 2, 64, 2);
  return all;
}

TEST_P(KernelTest, Convolve) {
  for (const Convolution& c : Convolutions()) {
    Values result(c.result.size());
    GetParam().convolve(c.block, c.image.data(), c.weights.data(), result.data());
    EXPECT_TRUE(Near(result, c.result)) << c.name;
  }
}

TEST_P(KernelTest, ConvolveWithReluAndPool) {
  for (const Convolution& c : Convolutions()) {
    const Values bias = RandomValues(c.block.filters);
    Values pooled(c.PooledSize()), chosen(c.PooledSize());
    std::vector<int32_t> winners(c.PooledSize(), 4);
    GetParam().conv_relu_pool(c.block, c.image.data(), c.weights.data(), bias.data(), pooled.data(),
                              winners.data());
    Reference wanted(pooled.size());
    for (int64_t i = 0; i < c.PooledSize(); ++i) {
      const auto value = [&](int place) {
        return c.result[c.Source(i, place)] + bias[i % c.block.filters];
      };
      wanted[i] = std::max({0.0, value(0), value(1), value(2), value(3)});
      ASSERT_TRUE(winners[i] >= -1 && winners[i] < 4) << c.name;
      chosen[i] = winners[i] < 0 ? 0 : value(winners[i]);
    }
    EXPECT_TRUE(Near(pooled, wanted)) << c.name;
    EXPECT_TRUE(Near(chosen, wanted)) << c.name;
  }
}

TEST_P(KernelTest, Unpool) {
  for (const Convolution& c : Convolutions()) {
    const Values given = RandomValues(c.PooledSize());
    Values gradient = RandomValues(std::ssize(c.result)), bias = RandomValues(c.block.filters);
    std::vector<int32_t> winners(given.size());
    Reference wanted(gradient.size()), wanted_bias = Widened(bias);
    for (int64_t i = 0; i < c.PooledSize(); ++i) {
      winners[i] = i % 5 - 1;
      if (winners[i] < 0) continue;
      wanted[c.Source(i, winners[i])] = given[i];
      wanted_bias[i % c.block.filters] += given[i];
    }
    GetParam().unpool(c.block, given.data(), winners.data(), gradient.data(), /*pairs=*/nullptr,
                      bias.data());
    EXPECT_TRUE(Near(gradient, wanted, 0)) << c.name;
    EXPECT_TRUE(Near(bias, wanted_bias)) << c.name;
  }
}

TEST_P(KernelTest, AddWeightGradient) {
  for (const Convolution& c : Convolutions()) {
    const Values given = RandomValues(std::ssize(c.result));
    Values sums = RandomValues(std::ssize(c.weights));
    Reference wanted = Widened(sums);
    c.ForEachProduct(
        [&](int64_t in, int64_t tap, int64_t out) { wanted[tap] += c.image[in] * given[out]; });
    GetParam().add_weight_gradient(c.block, /*pairs=*/false, c.image.data(), given.data(),
                                   sums.data());
    EXPECT_TRUE(Near(sums, wanted)) << c.name;
  }
}

TEST_P(KernelTest, ConvolveInPairs) {
  for (const Convolution& c : Convolutions()) {
    const int64_t filters = c.block.filters,
                  row = (c.block.width - c.block.out_width + 1) * c.block.channels;
    std::vector<int64_t> offsets;
    Values weights, result(c.result.size()), image = c.image;
    const Values zeros(filters);
    for (int64_t tap = 0; tap < c.block.taps; ++tap) {
      if (tap % row % 2 != 0) continue;
      offsets.push_back(c.offsets[tap]);
      weights.resize(weights.size() + filters);
      GetParam().pair_up(&c.weights[tap * filters],
                         (tap + 1) % row != 0 ? &c.weights[(tap + 1) * filters] : zeros.data(),
                         filters, &weights.end()[-filters]);
    }
    ConvBlock block = c.block;
    block.taps = std::ssize(offsets);
    block.tap_offsets = offsets.data();
    image.push_back(0);  // An odd last tap reads it.
    GetParam().convolve(block, Stored(image, true).Data(), weights.data(), result.data());
    EXPECT_TRUE(Near(result, c.result)) << c.name;
  }
}

TEST_P(KernelTest, AddWeightGradientInPairs) {
  for (const Convolution& c : Convolutions()) {
    const Values given = NarrowValues(c.PooledSize());
    Values gradient(c.result.size()), pairs(2 * given.size()), bias(c.block.filters),
        sums(c.weights.size());
    Values image(c.image.size() - c.block.channels);
    std::vector<int32_t> winners(given.size());
    for (int64_t i = 0; i < c.PooledSize(); ++i) winners[i] = i % 5 - 1;
    GetParam().unpool(c.block, given.data(), winners.data(), gradient.data(), pairs.data(),
                      bias.data());
    GetParam().pair_up(c.image.data(), &c.image[c.block.channels], std::ssize(image), image.data());
    GetParam().add_weight_gradient(c.block, /*pairs=*/true, image.data(), pairs.data(),
                                   sums.data());
    Reference wanted(sums.size());
    c.ForEachProduct(
        [&](int64_t in, int64_t tap, int64_t out) { wanted[tap] += c.image[in] * gradient[out]; });
    EXPECT_TRUE(Near(sums, wanted)) << c.name;
  }
}

TEST_P(KernelTest, UnfoldAndFold) {
  const Windows cases[] = {
      {5, 4, 3, 5, 4, 3, 1, 1}, {7, 5, 21, 4, 3, 3, 2, 1}, {1, 2, 16, 4, 5, 2, 1, 2}};
  for (const Windows& w : cases) {
    const int64_t taps = w.kernel * w.kernel, size = w.rows * w.columns * taps * w.channels;
    Values image = RandomValues(w.height * w.width * w.channels), unfolded = RandomValues(size);
    const Values given = RandomValues(size);
    Reference wanted(size), folded = Widened(image);
    for (int64_t i = 0; i < size; ++i) {
      const int64_t window = i / w.channels / taps, tap = i / w.channels % taps;
      const int64_t y = window / w.columns * w.stride + tap / w.kernel - w.pad;
      const int64_t x = window % w.columns * w.stride + tap % w.kernel - w.pad;
      if (y < 0 || y >= w.height || x < 0 || x >= w.width) continue;
      const int64_t source = (y * w.width + x) * w.channels + i % w.channels;
      wanted[i] = image[source];
      folded[source] += given[i];
    }
    GetParam().unfold(w, image.data(), unfolded.data());
    GetParam().fold(w, given.data(), image.data());
    EXPECT_TRUE(Near(unfolded, wanted, 0)) << w.channels;
    EXPECT_TRUE(Near(image, folded)) << w.channels;
  }
}

void CheckAttention(const Kernels& kernels, const Head& head) {
  const auto [steps, width, pitch, scale, causal] = head;
  SCOPED_TRACE(Concat(steps, " steps of ", width));
  const Values in = RandomValues(Extent({3 * steps, width, pitch}));
  const Values given = RandomValues(Extent({steps, width, pitch}));
  Reference wanted(given.size()), wanted_gradients(in.size());
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t query = 3 * step * pitch, seen = causal ? step + 1 : steps;
    Reference weights(seen), slopes(seen);
    double sum = 0, mean = 0;
    for (int64_t j = 0; j < seen; ++j) {
      const int64_t key = (3 * j + 1) * pitch, value = key + pitch;
      double score = 0;
      for (int64_t i = 0; i < width; ++i) {
        score += in[query + i] * in[key + i];
        slopes[j] += given[step * pitch + i] * in[value + i];
      }
      weights[j] = std::exp(scale * score);
      sum += weights[j];
      mean += weights[j] * slopes[j];
    }
    for (int64_t j = 0; j < seen; ++j) {
      const int64_t key = (3 * j + 1) * pitch, value = key + pitch;
      const double weight = weights[j] / sum, slope = scale * weight * (slopes[j] - mean / sum);
      for (int64_t i = 0; i < width; ++i) {
        wanted[step * pitch + i] += weight * in[value + i];
        wanted_gradients[query + i] += slope * in[key + i];
        wanted_gradients[key + i] += slope * in[query + i];
        wanted_gradients[value + i] += weight * given[step * pitch + i];
      }
    }
  }
  Values result(given.size()), gradients(in.size());
  kernels.attend(head, in.data(), result.data());
  kernels.attend_backward(head, in.data(), given.data(), gradients.data());
  EXPECT_TRUE(Near(result, wanted, 2e-5 * (1 + scale)));
  EXPECT_TRUE(Near(gradients, wanted_gradients, 2e-5 * (1 + scale * scale)));
}

TEST_P(KernelTest, AttentionAndItsGradients) {
  const Head cases[] = {{1, 16, 16, 0.25F, true},
                        {11, 48, 96, 0.2F, false},
                        {32, 16, 64, 0.25F, true},
                        {39, 32, 32, 0.2F, true},
                        {kLargestHead, kLargestHead, kLargestHead, 0.125F, false},
                        {19, 16, 32, 30, true}};  // Without its shift, this softmax would overflow.
  for (const Head& head : cases) CheckAttention(GetParam(), head);
}

}  // namespace
}  // namespace trainbench::worker
