#include "agent/worker/kernels/batch_norm.h"

#include <algorithm>
#include <cmath>

namespace trainbench::worker {

BatchNormPass::BatchNormPass(const model::BatchNorm& settings, int64_t channels)
    : settings_(settings),
      channels_(channels),
      columns_(Padded(channels)),
      mean_(columns_),
      inverse_deviation_(columns_),
      scale_(columns_),
      totals_(2 * columns_) {}

void BatchNormPass::Forward(const Team& team, const State& state, bool training, Block block,
                            Reals x, Reals addend, bool relu, Reals y) {
  block_ = block;
  x_ = x;
  // One value for each channel has no variance, so such a batch uses the running statistics.
  measured_ = training && block.rows > 1;
  if (measured_) {
    Measure(team, state);
  } else {
    std::copy_n(state.running_mean, channels_, mean_.begin());
  }
  const float* variance = measured_ ? &totals_[columns_] : state.running_variance;
  for (int64_t c = 0; c < channels_; ++c) {
    inverse_deviation_[c] = 1 / std::sqrt(variance[c] + static_cast<float>(settings_.epsilon));
    scale_[c] = state.weight[c] * inverse_deviation_[c];
  }
  BlendAll(team,
           {.x = x,
            .centre = mean_.data(),
            .scale = scale_.data(),
            .shift = state.bias,
            .addend = addend,
            .relu = relu},
           y);
}

void BatchNormPass::Backward(const Team& team, const Gradients& gradients) {
  const Gradients& it = gradients;
  const Reals dsum = it.y ? it.dsum : it.dy;
  std::vector<float> x_scale(columns_), shift(columns_);
  SumMoments(team, dsum, /*centre=*/shift.data(), mean_.data(), [&](int64_t at, int64_t rows) {
    if (!it.y) return;
    const Gate relu{{model::Function::kRelu}, rows * block_.pitch, it.y + at, {}};
    team.kernels.gate_backward(relu, it.dy + at, /*adds=*/false, dsum + at, {});
  });
  float* const products = &totals_[columns_];
  const float share = measured_ ? 1.0F / block_.rows : 0;
  for (int64_t c = 0; c < channels_; ++c) {
    products[c] *= inverse_deviation_[c];
    x_scale[c] = -scale_[c] * share * products[c] * inverse_deviation_[c];
    shift[c] = -scale_[c] * share * totals_[c];
  }
  if (it.dx)
    BlendAll(team, {x_, mean_.data(), x_scale.data(), shift.data(), dsum, scale_.data(), it.addend},
             it.dx);
}

void BatchNormPass::SumMoments(const Team& team, Reals left, const float* centre,
                               const float* x_centre,
                               const std::function<void(int64_t, int64_t)>& prepare) {
  // A few rows stay in the cache. Summing many apart keeps the rounding of a large batch small.
  const int64_t few = std::max<int64_t>(8, 4096 / columns_), many = 32 * few;
  std::ranges::fill(totals_, 0.0F);
  team.SplitAndSum(block_.rows, columns_, totals_, [&](Range part, int /*thread*/, float* own) {
    std::vector<float> sums(2 * columns_);
    // The last rows were written last, and the first are read next, so it goes from the end.
    for (int64_t end = part.end; end > part.first; end -= many) {
      std::ranges::fill(sums, 0.0F);
      for (int64_t first = std::max(part.first, end - many); first < end; first += few) {
        const int64_t rows = std::min(few, end - first), at = first * block_.pitch;
        if (prepare) prepare(at, rows);
        team.kernels.add_moments(left + at, centre, x_ + at, x_centre,
                                 {rows, columns_, block_.pitch}, sums.data(), &sums[columns_]);
      }
      team.kernels.sum(sums.data(), own, 2 * columns_, own);
    }
  });
}

// One pass is enough, and loses no digits, if it is centred near the mean. The rows that guess it
// are spread over pixels and samples. It leaves the variances in the second half of the totals.
void BatchNormPass::Measure(const Team& team, const State& state) {
  const int64_t rows = block_.rows, guesses = std::min<int64_t>(rows, 17);
  std::ranges::fill(mean_, 0.0F);
  for (int64_t i = 0; i < guesses; ++i)
    team.kernels.sum(x_ + i * rows / guesses * block_.pitch, mean_.data(), channels_, mean_.data());
  for (float& sum : mean_) sum /= guesses;
  SumMoments(team, x_, mean_.data(), mean_.data(), nullptr);
  for (int64_t c = 0; c < channels_; ++c) {
    const double offset = double{totals_[c]} / rows;
    const double variance = std::max(double{totals_[columns_ + c]} / rows - offset * offset, 0.0);
    mean_[c] += offset;
    totals_[columns_ + c] = variance;
    state.running_mean[c] += settings_.momentum * (mean_[c] - state.running_mean[c]);
    state.running_variance[c] +=
        settings_.momentum * (variance * rows / (rows - 1) - state.running_variance[c]);
  }
}

void BatchNormPass::BlendAll(const Team& team, const Blend& blend, Reals out) const {
  team.Split(block_.rows, columns_, [&](Range rows, int /*thread*/) {
    const int64_t at = rows.first * block_.pitch;
    Blend own = blend;
    for (Reals* array : {&own.x, &own.y, &own.addend}) *array = *array + at;
    team.kernels.blend(own, {rows.Count(), columns_, block_.pitch}, out + at);
  });
}

}  // namespace trainbench::worker
