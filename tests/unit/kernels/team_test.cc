// The layers that a whole team of threads computes.
#include <algorithm>
#include <cmath>

#include "agent/worker/kernels/convolution.h"
#include "agent/worker/kernels/transformer.h"
#include "tests/unit/kernels/support.h"

namespace trainbench::worker {
namespace {

// The bits of `form` choose the layouts and the types.
void ExpectProduct(const Team& team, int64_t rows, int64_t columns, int64_t depth, unsigned form) {
  const auto bit = [&](int at) { return (form >> at & 1U) != 0; };
  Stored a(NarrowValues(rows * depth), bit(0)), b(NarrowValues(depth * columns), bit(1));
  Stored c(RandomValues(rows * columns), bit(2));
  const Values bias = RandomValues(columns);
  const bool a_across = bit(3), b_along = bit(4), adds = bit(5);
  team.Multiply({rows,
                 columns,
                 depth,
                 {a.Data(), a_across ? rows : depth, nullptr, a_across},
                 {b.Data(), b_along ? depth : columns, nullptr, b_along},
                 {c.Data(), columns},
                 bit(6),
                 adds,
                 bias.data(),
                 0.25});
  Reference wanted(rows * columns);
  const double *left = a.exact.data(), *right = b.exact.data();
  for (int64_t at = 0; at < rows * columns; ++at) {
    const int64_t m = at / columns, n = at % columns;
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += left[a_across ? k * rows + m : m * depth + k] *
             right[b_along ? n * depth + k : k * columns + n];
    wanted[at] = sum / 4 + bias[n] + (adds ? c.exact[at] : 0);
  }
  EXPECT_TRUE(c.Holds(wanted)) << rows << " x " << columns << " x " << depth << ", form " << form;
}

TEST_P(KernelTest, ProductsInEveryLayoutAndType) {
  for (unsigned form = 0; form < 128; ++form)
    ExpectProduct(TeamInTurns(GetParam(), 1), 1 + form % 13, 1 + form * 7 % 83, form * 5 % 39,
                  form);
}

// These take several blocks of rows, of columns, and of the depth, which the threads then divide.
TEST_P(KernelTest, ProductsOfSeveralBlocks) {
  for (const unsigned form : {0b0010000, 0b0101100, 0b1110101, 0b1001011}) {
    const Team team = TeamInTurns(GetParam(), 2 + form % 2);
    ExpectProduct(team, 901, 19, 5, form);
    ExpectProduct(team, 7, 3211, 3, form);
    ExpectProduct(team, 5, 17, 3331, form);
    ExpectProduct(TeamInTurns(GetParam(), 1), 7, 65, 1100, form);
  }
}

TEST_P(KernelTest, AProductInBf16RoundsItsFactorsToTheNearest) {
  const Values a = {1 + 0x1.8p-8F}, b = {1};
  Values c(1);
  MultiplyAlone(GetParam(), {1, 1, 1, {a.data(), 1}, {b.data(), 1}, {c.data(), 1}, /*bf16=*/true});
  EXPECT_EQ(c[0], 1 + 0x1p-7F);
}

Side SideOf(int64_t in, int64_t kernel, int64_t stride, int64_t pad) {
  return {in, (in + 2 * pad - kernel) / stride + 1, kernel, stride, pad};
}

// Calls visit(pixel of the output, tap, pixel of the input) for each tap inside one image.
template <typename Visit>
void ForTaps(const Side& down, const Side& across, Visit visit) {
  for (int64_t out = 0; out < down.out * across.out; ++out) {
    for (int64_t tap = 0; tap < down.kernel * across.kernel; ++tap) {
      const int64_t y = out / across.out * down.stride - down.pad + tap / across.kernel;
      const int64_t x = out % across.out * across.stride - across.pad + tap % across.kernel;
      if (y >= 0 && y < down.in && x >= 0 && x < across.in) visit(out, tap, y * across.in + x);
    }
  }
}

void ExpectConvolutions(const Team& team, int64_t channels, int64_t filters) {
  constexpr int64_t kBatch = 2;
  const std::array<int64_t, 3> windows[] = {{1, 1, 0}, {1, 2, 0}, {3, 1, 1},
                                            {3, 2, 1}, {2, 3, 2}, {4, 2, 0}};
  for (const auto& [kernel, stride, pad] : windows) {
    const Side down = SideOf(5, kernel, stride, pad), across = SideOf(6, kernel, stride, pad);
    const int64_t in_pixels = down.in * across.in, out_pixels = down.out * across.out,
                  taps = kernel * kernel;
    const Values weight = NarrowValues(filters * taps * channels);
    for (const bool bf16 : {false, true}) {
      Stored x(NarrowValues(kBatch * in_pixels * channels), bf16), dx = x;
      Stored dy(NarrowValues(kBatch * out_pixels * filters), bf16), y = dy;
      Values dweight = weight;
      const Convolution convolution(down, across, channels, filters, bf16);
      convolution.Forward(team, kBatch, x.Data(), weight.data(), nullptr, y.Data());
      convolution.InputGradient(team, kBatch, dy.Data(), weight.data(), dx.Data());
      convolution.WeightGradient(team, kBatch, x.Data(), dy.Data(), dweight.data());
      Reference wanted_y(y.exact.size()), wanted_dx(x.exact.size()), wanted_dweight(weight.size());
      ForTaps(down, across, [&](int64_t out, int64_t tap, int64_t in) {
        for (int64_t i = 0; i < kBatch * filters * channels; ++i) {
          const int64_t sample = i % kBatch, filter = i / kBatch % filters,
                        channel = i / kBatch / filters;
          const int64_t from = (sample * in_pixels + in) * channels + channel;
          const int64_t to = (sample * out_pixels + out) * filters + filter;
          const int64_t by = (filter * taps + tap) * channels + channel;
          wanted_y[to] += x.exact[from] * weight[by];
          wanted_dx[from] += dy.exact[to] * weight[by];
          wanted_dweight[by] += dy.exact[to] * x.exact[from];
        }
      });
      EXPECT_TRUE(y.Holds(wanted_y)) << kernel << " by " << stride;
      EXPECT_TRUE(dx.Holds(wanted_dx)) << kernel << " by " << stride;
      EXPECT_TRUE(Near(dweight, wanted_dweight)) << kernel << " by " << stride;
    }
  }
}

// Short runs are packed, and long ones are read in place, also across the end of a block.
TEST_P(KernelTest, ConvolutionsOfAnyWindow) {
  const Team team = TeamInTurns(GetParam(), 2);
  ExpectConvolutions(team, 3, 5);
  ExpectConvolutions(team, 122, 3);
  ExpectConvolutions(team, 2, 66);
}

TEST_P(KernelTest, OverlappingMaxPool) {
  const Side down = SideOf(5, 3, 2, 1), across = SideOf(4, 3, 2, 1);
  const Runs windows = WindowsOf(down, across, kLine);
  for (const bool bf16 : {false, true}) {
    Stored x(RandomValues(down.in * across.in * kLine), bf16), dx(Values(x.exact.size()), bf16);
    Stored dy(Values(down.out * across.out * kLine, 0.5), bf16), y = dy;
    std::vector<Winner> winners(y.exact.size());
    GetParam().pool_windows(windows, x.Data(), y.Data(), winners.data());
    GetParam().route_windows(windows, dy.Data(), winners.data(), dx.Data());
    Reference largest(y.exact.size(), -INFINITY), wanted(x.exact.size());
    std::vector<int64_t> sources(largest.size());
    ForTaps(down, across, [&](int64_t out, int64_t /*tap*/, int64_t in) {
      for (int64_t i = 0; i < kLine; ++i) {
        if (x.exact[in * kLine + i] <= largest[out * kLine + i]) continue;
        largest[out * kLine + i] = x.exact[sources[out * kLine + i] = in * kLine + i];
      }
    });
    for (const int64_t source : sources) wanted[source] += 0.5;
    EXPECT_TRUE(Near(y.Read(), largest, 0));
    EXPECT_TRUE(Near(dx.Read(), wanted, 0));
  }
}

Reference Attended(const SelfAttention& it, const Reference& all) {
  const int64_t size = it.head_size, pitch = (it.heads + 2 * it.key_heads) * size;
  Reference result(it.batch * it.steps * it.heads * size);
  for (int64_t at = 0; at < it.batch * it.steps * it.heads; ++at) {
    const int64_t row = at / it.heads, head = at % it.heads, query = row % it.steps;
    const double* own = &all[row * pitch + head * size];
    double* const mixed = &result[at * size];
    double sum = 0;
    for (int64_t step = 0; step < it.steps; ++step) {
      if ((it.causal && step > query) || (it.window > 0 && step <= query - it.window)) continue;
      const double* key =
          &all[(row - query + step) * pitch + (it.heads + head * it.key_heads / it.heads) * size];
      double score = 0;
      for (int64_t i = 0; i < size; ++i) score += it.scale * own[i] * key[i];
      sum += std::exp(score);
      for (int64_t i = 0; i < size; ++i) mixed[i] += std::exp(score) * key[it.key_heads * size + i];
    }
    for (int64_t i = 0; i < size; ++i) mixed[i] /= sum;
  }
  return result;
}

// Every value's own difference would take too long, so the gradient is checked along one direction.
TEST_P(KernelTest, SelfAttentionInBlocks) {
  const Team team = TeamInTurns(GetParam(), 3);
  for (SelfAttention it :
       {SelfAttention{2, 9, 3, 3, 5, 0.7, false, 0}, SelfAttention{1, 131, 4, 2, 2, 1.5, true, 0},
        SelfAttention{2, 101, 2, 1, 3, 1, true, 19}}) {
    Values all = RandomValues(it.batch * it.steps * (it.heads + 2 * it.key_heads) * it.head_size),
           gradient = all;
    const Reference wanted = Attended(it, Widened(all));
    Values dy = RandomValues(std::ssize(wanted)), direction = RandomValues(std::ssize(all));
    Values result(dy.size(), NAN);
    it.projections = all.data();
    it.Forward(team, result.data());
    it.Backward(team, dy.data(), gradient.data());
    EXPECT_TRUE(Near(result, wanted)) << it.steps;
    const auto moved = [&](const Reference& distance) {
      Reference there = Widened(all);
      for (size_t i = 0; i < all.size(); ++i) there[i] += distance[0] * direction[i];
      return Attended(it, there);
    };
    double slope = 0;
    for (size_t i = 0; i < all.size(); ++i) slope += gradient[i] * direction[i];
    EXPECT_NEAR(slope, Gradient(moved, {0}, Widened(dy))[0], 1e-4) << it.steps;
  }
}

}  // namespace
}  // namespace trainbench::worker
