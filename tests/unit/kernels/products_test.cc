#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "tests/unit/kernels/support.h"

namespace trainbench::worker {
namespace {

struct ProductCase {
  const char* name;
  int64_t a_row, a_step;
  std::vector<int64_t> depths;
  bool listed_rows, bias, addend, relu;
};

void CheckProduct(const Kernels& kernels, const ProductCase& c, int64_t rows, int64_t columns) {
  const int64_t b_step = columns + kLine, c_row = columns + 2 * kLine;
  std::vector<Segment> segments;
  int64_t depth = 0;
  for (const int64_t steps : c.depths) {
    segments.push_back({depth * c.a_step, depth * b_step, steps});
    depth += steps;
  }
  std::ranges::reverse(segments);
  std::vector<int64_t> a_rows(rows);
  for (int64_t m = 0; m < rows; ++m) a_rows[m] = (c.listed_rows ? rows - 1 - m : m) * c.a_row;
  const int64_t last = std::max<int64_t>(depth - 1, 0);
  const Values a = RandomValues((rows - 1) * c.a_row + last * c.a_step + 1);
  const Values b = RandomValues(last * b_step + columns), bias = RandomValues(columns);
  Values out = RandomValues(Extent({rows, columns, c_row}));

  Reference wanted = Widened(out);
  for (int64_t m = 0; m < rows; ++m) {
    for (int64_t n = 0; n < columns; ++n) {
      double sum = (c.bias ? bias[n] : 0) + (c.addend ? out[m * c_row + n] : 0);
      for (int64_t k = 0; k < depth; ++k) sum += a[a_rows[m] + k * c.a_step] * b[k * b_step + n];
      wanted[m * c_row + n] = c.relu ? std::max(sum, 0.0) : sum;
    }
  }
  kernels.multiply({.rows = rows,
                    .columns = columns,
                    .segments = segments,
                    .a = a.data(),
                    .a_row = c.a_row,
                    .a_step = c.a_step,
                    .a_rows = c.listed_rows ? a_rows.data() : nullptr,
                    .b = b.data(),
                    .b_step = b_step,
                    .c = out.data(),
                    .c_row = c_row,
                    .addend = c.addend ? out.data() : nullptr,
                    .bias = c.bias ? bias.data() : nullptr,
                    .relu = c.relu});
  EXPECT_TRUE(Near(out, wanted, 1e-4)) << c.name << ", " << rows << " x " << columns;
}

TEST_P(KernelTest, Multiply) {
  const ProductCase cases[] = {
      {"plain", 7, 1, {7}},
      {"no segment", 7, 1, {}, false, true},
      {"transposed", 1, 33, {5, 1}, false, false, true},
      {"listed rows", 3, 1, {2, 1}, true},
      {"pitch of a colour image", 3, 1, {3}, false, true, false, true},
      {"pitch of one line", 16, 1, {9}},
      {"pitch of two lines", 32, 1, {9}},
      {"pitch of four lines", 64, 1, {9}},
      {"several passes", 2, 1, {kMostDepth, kMostDepth, 5}, false, true, true, true},
  };
  for (const ProductCase& c : cases) {
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 13, 17, 32}) {
      for (int64_t columns = kLine; columns <= GetParam().panel; columns += kLine) {
        CheckProduct(GetParam(), c, rows, columns);
      }
    }
  }
}

TEST_P(KernelTest, MultiplySparse) {
  const int64_t strip = GetParam().strip;
  const std::vector<RowPair> pairs = {{3, 0, 3}, {1, 4, 1}};
  std::vector<uint16_t> offsets;
  for (const int input : {0, 4, 2, 2, 4, 1, 3, 0}) offsets.push_back(input * strip);
  const Values weights = RandomValues(std::ssize(offsets)), x = RandomValues(5 * strip);
  for (int64_t columns = 1; columns <= strip; columns += 3) {
    Values y = RandomValues(5 * strip);
    Reference wanted = Widened(y);
    for (size_t entry = 0; const RowPair pair : pairs) {
      for (int i = 0; i < 2 * pair.entries; ++i, ++entry) {
        const int64_t row = i % 2 == 0 ? pair.first : pair.second;
        for (int64_t n = 0; n < columns; ++n) {
          wanted[row * strip + n] += weights[entry] * x[offsets[entry] + n];
        }
      }
    }
    GetParam().multiply_sparse(
        {pairs, weights.data(), offsets.data(), x.data(), y.data(), columns});
    for (size_t i = 0; i < y.size(); ++i) {
      if (i % strip >= static_cast<size_t>(columns)) wanted[i] = y[i];  // These may be anything.
    }
    EXPECT_TRUE(Near(y, wanted)) << columns;
  }
}

TEST_P(KernelTest, Transpose) {
  for (const int64_t rows : {1, 7, 16, 35}) {
    for (const int64_t columns : {1, 9, 16, 33}) {
      const int64_t pitch = Padded(columns) + kLine, to_pitch = Padded(rows) + kLine;
      const Values from = RandomValues(Extent({rows, Padded(columns), pitch}));
      Values to = RandomValues(Extent({columns, Padded(rows), to_pitch}));
      Reference wanted = Widened(to);
      for (int64_t m = 0; m < Padded(rows); ++m) {
        for (int64_t n = 0; n < columns; ++n) {
          wanted[n * to_pitch + m] = m < rows ? from[m * pitch + n] : 0;
        }
      }
      GetParam().transpose(from.data(), {rows, columns, pitch}, to.data(), to_pitch);
      EXPECT_TRUE(Near(to, wanted, 0)) << rows << " x " << columns;
    }
  }
}

TEST_P(KernelTest, DotGatherAndScatterChosenRows) {
  constexpr int64_t kColumns = 48, kPitch = 80;
  for (const auto& numbers : {std::vector<int32_t>{8}, {3, 8, 0, 5, 3, 1, 7, 2, 8}}) {
    Values matrix = RandomValues(Extent({9, kColumns, kPitch}));
    Values dots(numbers.size()), sum = RandomValues(kColumns);
    const Values x = RandomValues(kColumns), factors = RandomValues(std::ssize(numbers));
    Reference wanted_dots(numbers.size()), wanted_sum = Widened(sum), scattered = Widened(matrix);
    for (size_t i = 0; i < numbers.size(); ++i) {
      for (int64_t n = 0; n < kColumns; ++n) {
        wanted_dots[i] += matrix[numbers[i] * kPitch + n] * x[n];
        wanted_sum[n] += matrix[numbers[i] * kPitch + n] * factors[i];
        scattered[numbers[i] * kPitch + n] += x[n] * factors[i];
      }
    }
    const ChosenRows rows{numbers, matrix.data(), kPitch, kColumns};
    GetParam().dot_rows(rows, x.data(), dots.data());
    GetParam().gather_rows(rows, factors.data(), sum.data());
    GetParam().scatter_rows(rows, factors.data(), x.data());
    EXPECT_TRUE(Near(dots, wanted_dots));
    EXPECT_TRUE(Near(sum, wanted_sum));
    EXPECT_TRUE(Near(matrix, scattered));
  }
}

Values Packed(const Kernels& kernels, const Values& b, int64_t depth, bool transposed) {
  Values packed(b.size());
  kernels.pack(b.data(), depth, std::ssize(b) / depth, transposed, packed.data());
  return packed;
}

void CheckDense(const Kernels& kernels, const DenseRows& dense) {
  const auto [count, inputs, units, relu] = dense;
  SCOPED_TRACE(Concat(count, " x ", inputs, " to ", units));
  const Values x = RandomValues(count * inputs), weights = RandomValues(units * inputs);
  const Values bias = RandomValues(units), dy = RandomValues(count * units);
  Values y(dy.size()), scratch(dy.size()), dx(x.size());
  Values dw = RandomValues(units * inputs), db = RandomValues(units);
  kernels.dense(dense, x.data(), Packed(kernels, weights, inputs, true).data(), bias.data(),
                y.data());

  Reference wanted_y(y.size()), wanted_dx(x.size());
  Reference wanted_dw = Widened(dw), wanted_db = Widened(db);
  for (int64_t at = 0; at < count * units; ++at) {
    const int64_t row = at / units * inputs, unit = at % units;
    const double gradient = relu && y[at] <= 0 ? 0 : dy[at];
    double sum = bias[unit];
    for (int64_t i = 0; i < inputs; ++i) {
      sum += x[row + i] * weights[unit * inputs + i];
      wanted_dx[row + i] += gradient * weights[unit * inputs + i];
      wanted_dw[unit * inputs + i] += gradient * x[row + i];
    }
    wanted_y[at] = relu ? std::max(sum, 0.0) : sum;
    wanted_db[unit] += gradient;
  }
  const bool first_layer = count == 1;
  kernels.dense_backward(
      dense, {x.data(), weights.data(), relu ? y.data() : nullptr, dy.data(), scratch.data(),
              first_layer ? nullptr : dx.data(), dw.data(), db.data()});
  EXPECT_TRUE(Near(y, wanted_y));
  EXPECT_TRUE(first_layer || Near(dx, wanted_dx));
  EXPECT_TRUE(Near(dw, wanted_dw));
  EXPECT_TRUE(Near(db, wanted_db));
}

TEST_P(KernelTest, DenseAndItsGradients) {
  const DenseRows cases[] = {
      {1, 16, 16, false}, {19, 48, 80, true}, {32, 32, 48, false}, {7, 400, 32, true}};
  for (const DenseRows& dense : cases) CheckDense(GetParam(), dense);
}

void CheckRecurrence(const Kernels& kernels, const Sequences& sequences) {
  const auto [steps, stride, count, units] = sequences;
  SCOPED_TRACE(Concat(steps, " steps of ", count, " x ", units));
  const int64_t size = Extent({steps, count * units, stride});
  const Values inputs = RandomValues(size), given = RandomValues(size);
  Values weights = RandomValues(units * units), states(size), gradients(size);
  for (float& weight : weights) weight /= 4;

  Reference wanted_states(size), wanted_gradients(size);
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t i = 0; i < count * units; ++i) {
      const int64_t at = step * stride + i, unit = i % units;
      double sum = inputs[at];
      for (int64_t k = 0; k < units && step > 0; ++k) {
        sum += wanted_states[at - stride - unit + k] * weights[unit * units + k];
      }
      wanted_states[at] = std::tanh(sum);
    }
  }
  for (int64_t step = steps - 1; step >= 0; --step) {
    for (int64_t i = 0; i < count * units; ++i) {
      const int64_t at = step * stride + i, unit = i % units;
      double sum = given[at];
      for (int64_t k = 0; k < units && step + 1 < steps; ++k) {
        sum += wanted_gradients[at + stride - unit + k] * weights[k * units + unit];
      }
      wanted_gradients[at] = sum * (1 - wanted_states[at] * wanted_states[at]);
    }
  }
  kernels.recur_tanh(sequences, inputs.data(), Packed(kernels, weights, units, true).data(),
                     states.data());
  kernels.recur_tanh_backward(sequences, states.data(), given.data(),
                              Packed(kernels, weights, units, false).data(), gradients.data());
  EXPECT_TRUE(Near(states, wanted_states));
  EXPECT_TRUE(Near(gradients, wanted_gradients));
}

TEST_P(KernelTest, RecurrenceAndItsGradient) {
  const Sequences cases[] = {{1, 16, 1, 16}, {5, 11 * 48, 7, 48}, {3, 19 * 80, 19, 80}};
  for (const Sequences& sequences : cases) CheckRecurrence(GetParam(), sequences);
}

}  // namespace
}  // namespace trainbench::worker
