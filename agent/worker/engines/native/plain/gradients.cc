#include "agent/worker/engines/native/plain/gradients.h"

#include <cmath>

#include "agent/worker/events.h"

namespace trainbench::worker::native {
namespace {

using model::Elements;

// Threads take whole samples or whole filters, so that no two add to one value.
struct Differentiator {
  const Node& node;
  int64_t batch;
  ThreadPool& pool;

  const float* x = node.inputs[0]->values;
  float* dx = node.inputs[0]->gradient;
  const float* y = node.output.values;
  float* dy = node.output.gradient;
  int64_t in_size = Elements(node.in_shape);
  int64_t out_size = Elements(node.op->shape);

  const float* Weight(int index) const { return node.weights[index]->Data(); }
  float* Gradient(int index) const { return node.weights[index]->Gradient().Data(); }

  template <typename Work>
  void ForEachOutput(Work work) const {
    pool.ForEach(batch, [&](int64_t sample) {
      for (int64_t i = sample * out_size; i < (sample + 1) * out_size; ++i) work(i);
    });
  }

  void AddBiasGradient(int index, int64_t channels, int64_t pixels) const {
    float* const gradient = Gradient(index);
    pool.ForEach(channels, [&](int64_t channel) {
      double sum = 0;
      for (int64_t at = channel * pixels; at < batch * out_size; at += channels * pixels) {
        for (int64_t pixel = 0; pixel < pixels; ++pixel) sum += dy[at + pixel];
      }
      gradient[channel] += sum;
    });
  }

  // Differentiates the product with the first weight, along the last dimension.
  void AddLinearGradients() const {
    const int64_t width = node.in_shape.back(), units = node.op->shape.back();
    const int64_t rows = batch * out_size / units;
    const float* const w = Weight(0);
    float* const dw = Gradient(0);
    pool.ForEach(units, [&](int64_t unit) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t k = 0; k < width; ++k) {
          dw[unit * width + k] += dy[row * units + unit] * x[row * width + k];
        }
      }
      NoteProgress();
    });
    pool.ForEach(dx ? rows : 0, [&](int64_t row) {
      for (int64_t unit = 0; unit < units; ++unit) {
        for (int64_t k = 0; k < width; ++k) {
          dx[row * width + k] += dy[row * units + unit] * w[unit * width + k];
        }
      }
      NoteProgress();
    });
  }

  void operator()(const model::Dense& dense) const {
    AddLinearGradients();
    if (dense.bias) AddBiasGradient(1, dense.units, 1);
  }

  void operator()(const model::Conv& conv) const {
    const Sliding window = SlidingOf(*node.op, node.in_shape);
    const int64_t channels = node.in_shape[0], taps = conv.kernel * conv.kernel;
    // Calls visit(weight, input, output) with the indices of every product of a sample and filter.
    const auto for_each_product = [&](int64_t sample, int64_t filter, auto visit) {
      for (int64_t out_pixel = 0; out_pixel < window.OutPixels(); ++out_pixel) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int64_t pixel = window.PixelOf(out_pixel, tap);
          for (int64_t channel = 0; channel < channels && pixel >= 0; ++channel) {
            visit((filter * channels + channel) * taps + tap,
                  sample * in_size + channel * window.Pixels() + pixel,
                  sample * out_size + filter * window.OutPixels() + out_pixel);
          }
        }
      }
      NoteProgress();
    };
    const float* const w = Weight(0);
    float* const dw = Gradient(0);
    pool.ForEach(conv.filters, [&](int64_t filter) {
      for (int64_t sample = 0; sample < batch; ++sample) {
        for_each_product(sample, filter,
                         [&](int64_t k, int64_t in, int64_t out) { dw[k] += dy[out] * x[in]; });
      }
    });
    pool.ForEach(dx ? batch : 0, [&](int64_t sample) {
      for (int64_t filter = 0; filter < conv.filters; ++filter) {
        for_each_product(sample, filter,
                         [&](int64_t k, int64_t in, int64_t out) { dx[in] += dy[out] * w[k]; });
      }
    });
    if (conv.bias) AddBiasGradient(1, conv.filters, window.OutPixels());
  }

  void operator()(const model::Recurrent& recurrent) const {
    const int64_t steps = node.in_shape[0], units = recurrent.units;
    const float* const w = Weight(1);
    float* const dw = Gradient(1);
    // Turns dy into the gradient of the sums inside the tanh, from the last step to the first.
    pool.ForEach(batch, [&](int64_t sample) {
      for (int64_t step = steps - 1; step >= 0; --step) {
        const int64_t now = (sample * steps + step) * units;
        for (int64_t unit = 0; unit < units; ++unit) {
          dy[now + unit] *= 1 - y[now + unit] * y[now + unit];
          for (int64_t k = 0; k < units && step > 0; ++k) {
            dy[now - units + k] += dy[now + unit] * w[unit * units + k];
          }
        }
      }
    });
    pool.ForEach(units, [&](int64_t unit) {
      for (int64_t row = 0; row < batch * steps; ++row) {
        if (row % steps == 0) continue;
        for (int64_t k = 0; k < units; ++k) {
          dw[unit * units + k] += dy[row * units + unit] * y[(row - 1) * units + k];
        }
      }
    });
    AddLinearGradients();
    for (const int bias : {2, 3}) AddBiasGradient(bias, units, 1);
  }

  void operator()(const model::BatchNorm& norm) const {
    const Statistics& kept = *node.statistics;
    const int64_t channels = kept.channels, pixels = out_size / channels, count = batch * pixels;
    float *const d_weight = Gradient(0), *const d_bias = Gradient(1);
    pool.ForEach(channels, [&](int64_t c) {
      const double mean = (node.measured ? kept.mean : kept.running_mean).Data()[c];
      const double variance = (node.measured ? kept.variance : kept.running_variance).Data()[c];
      const double deviation = std::sqrt(variance + norm.epsilon);
      const auto at = [&](int64_t i) { return (i / pixels * channels + c) * pixels + i % pixels; };
      const auto normal = [&](int64_t i) { return (x[at(i)] - mean) / deviation; };
      double sum = 0, product = 0;
      for (int64_t i = 0; i < count; ++i) {
        sum += dy[at(i)];
        product += dy[at(i)] * normal(i);
      }
      d_weight[c] += product;
      d_bias[c] += sum;
      for (int64_t i = 0; i < count && dx; ++i) {
        const double through_statistics = node.measured ? (sum + normal(i) * product) / count : 0;
        dx[at(i)] += (dy[at(i)] - through_statistics) * Weight(0)[c] / deviation;
      }
    });
  }

  void operator()(const model::Activation& function) const {
    ForEachOutput([&](int64_t i) { dx[i] += dy[i] * Derivative(function, x[i], y[i]); });
  }

  void operator()(const model::MaxPool& /*pool*/) const {
    const MaxPoolElement element{x, SlidingOf(*node.op, node.in_shape), nullptr};
    ForEachOutput([&](int64_t i) { dx[element.WinnerOf(i)] += dy[i]; });
  }

  void operator()(const model::AvgPool& /*pool*/) const {
    const Sliding window = SlidingOf(*node.op, node.in_shape);
    ForEachOutput([&](int64_t i) {
      const Area area = window.AreaOf(i % window.OutPixels());
      float* const plane = dx + i / window.OutPixels() * window.Pixels();
      for (int64_t row = area.top; row < area.bottom; ++row) {
        for (int64_t column = area.left; column < area.right; ++column) {
          plane[row * window.width + column] += dy[i] / area.Pixels();
        }
      }
    });
  }

  void operator()(const model::AdaptiveAvgPool& /*pool*/) const { (*this)(model::AvgPool{}); }

  void operator()(const model::Add& /*add*/) const {
    for (const Value* input : node.inputs) {
      if (input->gradient) ForEachOutput([&](int64_t i) { input->gradient[i] += dy[i]; });
    }
  }

  void operator()(const model::Select& select) const {
    ForEachOutput([&](int64_t i) {
      dx[i / out_size * in_size + select.step * out_size + i % out_size] += dy[i];
    });
  }

  void operator()(const model::Reshape& /*reshape*/) const { (*this)(model::Select{}); }

  // The forward pass has refused all others.
  template <typename Other>
    requires(!model::InNative<Other>)
  void operator()(const Other& /*other*/) const {}
};

}  // namespace

void AddGradients(const Node& node, int64_t batch, ThreadPool& pool) {
  std::visit(Differentiator{node, batch, pool}, node.op->operation);
}

}  // namespace trainbench::worker::native
