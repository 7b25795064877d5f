#include <algorithm>
#include <cmath>

#include "agent/worker/engines/native/tuned/layer.h"

namespace trainbench::worker::native {
namespace {

class BatchNorm : public Layer {
 public:
  BatchNorm(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out, Fused fused)
      : Layer(context, {&in}, out),
        settings_(std::get<model::BatchNorm>(op.operation)),
        relu_(fused.relu),
        columns_(Padded(in.channels)),
        weight_(*context.AddWeights(op, 0)),
        bias_(*context.AddWeights(op, 1)),
        kept_(*context.network.statistics.emplace_back(std::make_unique<Statistics>(in.channels))) {
    for (Floats* array : {&centre_, &inverse_deviation_, &scale_, &x_scale_, &shift_, &zeros_}) {
      array->Reserve(columns_);
    }
    totals_.Reserve(2 * columns_);
    context.Reserve(&Workspace::sums, 2 * columns_);
  }

  void Forward(bool training) override {
    // One value for each channel has no variance, so such a batch uses the running statistics.
    measured_ = training && OutRows() > 1;
    if (measured_) Measure();
    const float* variance = (measured_ ? kept_.variance : kept_.running_variance).Data();
    for (int64_t c = 0; c < in_.channels; ++c) {
      inverse_deviation_.Data()[c] =
          1 / std::sqrt(variance[c] + static_cast<float>(settings_.epsilon));
      scale_.Data()[c] = weight_.Data()[c] * inverse_deviation_.Data()[c];
    }
    pool_.Split(OutRows(), 1, [&](Range rows) {
      const int64_t at = rows.first * in_.pitch;
      kernels_.blend({.x = in_.values + at,
                      .centre = Mean(),
                      .scale = scale_.Data(),
                      .shift = bias_.Data(),
                      .relu = relu_},
                     BlockOf(rows), out_.values + at);
    });
  }

  void Backward() override {
    SumMoments(out_.gradient, zeros_.Data(), Mean(), relu_);
    float *const sums = totals_.Data(), *const products = sums + columns_;
    const float share = measured_ ? 1.0F / OutRows() : 0;
    for (int64_t c = 0; c < in_.channels; ++c) {
      products[c] *= inverse_deviation_.Data()[c];
      x_scale_.Data()[c] = -scale_.Data()[c] * share * products[c] * inverse_deviation_.Data()[c];
      shift_.Data()[c] = -scale_.Data()[c] * share * sums[c];
    }
    weight_.Descend(0, columns_, products);
    bias_.Descend(0, columns_, sums);
    if (!in_.gradient) return;
    const float* addend = in_.ClaimGradient();
    pool_.Split(OutRows(), 1, [&](Range rows) {
      const int64_t at = rows.first * in_.pitch;
      kernels_.blend({.x = in_.values + at,
                      .centre = Mean(),
                      .scale = x_scale_.Data(),
                      .shift = shift_.Data(),
                      .y = out_.gradient + at,
                      .y_scale = scale_.Data(),
                      .addend = addend ? addend + at : nullptr},
                     BlockOf(rows), in_.gradient + at);
    });
  }

 private:
  Block BlockOf(Range rows) const { return {rows.Count(), columns_, in_.pitch}; }
  const float* Mean() const { return (measured_ ? kept_.mean : kept_.running_mean).Data(); }

  // Sums x - centre, and its products with the input less `in_centre`, into the totals.
  void SumMoments(const float* x, const float* centre, const float* in_centre, bool undo_relu) {
    constexpr int64_t kRowsAtOnce = 64;
    pool_.Run([&](int thread) {
      float* const sums = context_.workspaces[thread].sums.Data();
      std::fill_n(sums, 2 * columns_, 0.0F);
      const Range part = PartOf(OutRows(), thread, pool_.Size());
      for (int64_t first = part.first; first < part.end; first += kRowsAtOnce) {
        const Range rows{first, std::min(part.end, first + kRowsAtOnce)};
        if (undo_relu) UndoRelu(rows);
        kernels_.add_moments(x + first * in_.pitch, centre, in_.values + first * in_.pitch,
                             in_centre, BlockOf(rows), sums, sums + columns_);
      }
    });
    totals_.Zero();
    for (const Workspace& workspace : context_.workspaces) {
      kernels_.add_scaled(workspace.sums.Data(), 1, totals_.Data(), false, 2 * columns_,
                          totals_.Data());
    }
  }

  // One pass is enough, and loses no digits, if it is centred near the mean. The rows that guess it
  // are spread over pixels and samples.
  void Measure() {
    const int64_t rows = OutRows(), guesses = std::min<int64_t>(rows, 17);
    float* const centre = centre_.Data();
    centre_.Zero();
    for (int64_t i = 0; i < guesses; ++i) {
      kernels_.add_scaled(in_.values + i * rows / guesses * in_.pitch, 1.0F / guesses, centre,
                          false, columns_, centre);
    }
    SumMoments(in_.values, centre, centre, false);
    for (int64_t c = 0; c < in_.channels; ++c) {
      const double offset = double{totals_.Data()[c]} / rows;
      const double variance = double{totals_.Data()[columns_ + c]} / rows - offset * offset;
      kept_.Measure(c, centre[c] + offset, std::max(variance, 0.0), rows, settings_.momentum);
    }
  }

  model::BatchNorm settings_;
  bool relu_;
  int64_t columns_;
  Weights& weight_;
  Weights& bias_;
  Statistics& kept_;
  bool measured_ = false;
  // These have a value for each channel.
  Floats centre_, inverse_deviation_, scale_, x_scale_, shift_, zeros_;
  Floats totals_;
};

}  // namespace

LayerPointer MakeBatchNorm(LayerContext& context, const model::Operator& op, Tensor& in,
                           Tensor& out, Fused fused) {
  return std::make_unique<BatchNorm>(context, op, in, out, fused);
}

}  // namespace trainbench::worker::native
