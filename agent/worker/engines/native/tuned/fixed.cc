// The layers without weights.
#include <algorithm>

#include "agent/worker/engines/native/tuned/layer.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::native {
namespace {

// MakeFixed() takes for a pool whatever it and TunedNetwork::AddLayer() do not name.
static_assert(std::variant_size_v<model::NativeLayer> == 11, "give the new layer a tuned form");

const float* Offset(const float* optional, int64_t at) {
  return optional ? optional + at : nullptr;
}

class Activation : public Layer {
 public:
  Activation(LayerContext& context, model::Activation function, Tensor& in, Tensor& out)
      : Layer(context, {&in}, out), function_(function) {}

  void Forward(bool /*training*/) override {
    pool_.Split(OutRows() * out_.pitch, kLine, [&](Range part) {
      kernels_.activate(function_, in_.values + part.first, part.Count(), out_.values + part.first);
    });
  }

  void Backward() override {
    const float* addend = in_.ClaimGradient();
    pool_.Split(OutRows() * out_.pitch, kLine, [&](Range part) {
      const int64_t at = part.first;
      kernels_.activate_backward(function_, in_.values + at, out_.values + at, out_.gradient + at,
                                 Offset(addend, at), part.Count(), in_.gradient + at);
    });
  }

 private:
  model::Activation function_;
};

class Sum : public Layer {
 public:
  Sum(LayerContext& context, const std::vector<Tensor*>& inputs, Tensor& out, bool relu)
      : Layer(context, inputs, out), relu_(relu) {}

  void Forward(bool /*training*/) override {
    pool_.Split(OutRows() * out_.pitch, kLine, [&](Range part) {
      kernels_.add_scaled(in_.values + part.first, 1, inputs_[1]->values + part.first, relu_,
                          part.Count(), out_.values + part.first);
    });
  }

  void Backward() override {
    const float* addends[] = {in_.ClaimGradient(), inputs_[1]->ClaimGradient()};
    pool_.Split(OutRows(), 1, [&](Range rows) {
      if (relu_) UndoRelu(rows);
      const int64_t at = rows.first * out_.pitch;
      for (const int i : {0, 1}) {
        if (!inputs_[i]->gradient) continue;
        kernels_.add_scaled(out_.gradient + at, 1, Offset(addends[i], at), false,
                            rows.Count() * out_.pitch, inputs_[i]->gradient + at);
      }
    });
  }

 private:
  bool relu_;
};

// Windows may overlap, so each thread takes its own stretch of every pixel.
class Pool : public Layer {
 public:
  Pool(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out)
      : Layer(context, {&in}, out), largest_(As<model::MaxPool>(op) != nullptr) {
    if (const auto* select = As<model::Select>(op)) {  // It is the average of one step.
      areas_.push_back({0, 1, select->step, select->step + 1});
      return;
    }
    const Sliding window = SlidingOf(op, {in.channels, in.height, in.width});
    for (int64_t pixel = 0; pixel < out.Pixels(); ++pixel) areas_.push_back(window.AreaOf(pixel));
    if (largest_ && context.Trains())
      winners_.resize(out.Pixels() * context.setup.capacity * out.pitch);
  }

  void Forward(bool training) override {
    pool_.Split(PixelSize(), kLine, [&](Range part) {
      ForEachWindow(in_.values, part, [&](int64_t at, const std::vector<float*>& window) {
        float* const out = out_.values + at;
        if (largest_) {
          return kernels_.largest(window, false, part.Count(), out,
                                  training ? winners_.data() + at : nullptr);
        }
        for (size_t i = 0; i < window.size(); ++i) {
          kernels_.add_scaled(window[i], 1.0F / window.size(), i > 0 ? out : nullptr, false,
                              part.Count(), out);
        }
      });
    });
  }

  void Backward() override {
    const bool first = in_.ClaimGradient() == nullptr;
    pool_.Split(PixelSize(), kLine, [&](Range part) {
      for (int64_t pixel = 0; pixel < in_.Pixels() && first; ++pixel) {
        std::fill_n(in_.gradient + pixel * PixelSize() + part.first, part.Count(), 0.0F);
      }
      ForEachWindow(in_.gradient, part, [&](int64_t at, const std::vector<float*>& window) {
        const float* const gradient = out_.gradient + at;
        if (largest_) {
          return kernels_.route(gradient, winners_.data() + at, window, true, part.Count());
        }
        for (float* pixel : window) {
          kernels_.add_scaled(gradient, 1.0F / window.size(), pixel, false, part.Count(), pixel);
        }
      });
    });
  }

 private:
  int64_t PixelSize() const { return context_.batch * out_.pitch; }

  // Calls visit(offset in the output, pixels of its window), all moved on to the part's start.
  template <typename Visit>
  void ForEachWindow(float* image, Range part, Visit visit) const {
    thread_local std::vector<float*> window;
    for (int64_t at = part.first; const Area& area : areas_) {
      window.clear();
      for (int64_t y = area.top; y < area.bottom; ++y) {
        for (int64_t x = area.left; x < area.right; ++x) {
          window.push_back(image + (y * in_.width + x) * PixelSize() + part.first);
        }
      }
      visit(at, window);
      at += PixelSize();
    }
  }

  bool largest_;
  std::vector<Area> areas_;  // By output pixel.
  std::vector<Winner> winners_;
};

// A reshape needs this layer only where the values have to move.
class Reshape : public Layer {
 public:
  Reshape(LayerContext& context, Tensor& in, Tensor& out)
      : Layer(context, {&in}, out), places_(out.Pixels() * out.channels) {
    for (int64_t pixel = 0; pixel < out.Pixels(); ++pixel) {
      for (int64_t channel = 0; channel < out.channels; ++channel) {
        places_[out.PlainIndex(pixel, channel)] = {pixel, channel};
      }
    }
  }

  void Forward(bool /*training*/) override {
    ForEachValue([&](int64_t from, int64_t to) { out_.values[to] = in_.values[from]; });
  }

  void Backward() override {
    const float* addend = in_.ClaimGradient();
    ForEachValue([&](int64_t from, int64_t to) {
      in_.gradient[from] = out_.gradient[to] + (addend ? addend[from] : 0);
    });
  }

 private:
  template <typename Visit>
  void ForEachValue(Visit visit) const {
    const int64_t batch = context_.batch;
    pool_.ForEach(in_.Pixels() * batch, [&](int64_t row) {
      for (int64_t channel = 0; channel < in_.channels; ++channel) {
        const auto [pixel, column] = places_[in_.PlainIndex(row / batch, channel)];
        visit(row * in_.pitch + channel, (pixel * batch + row % batch) * out_.pitch + column);
      }
    });
  }

  std::vector<std::pair<int64_t, int64_t>> places_;  // Pixel and channel, by PyTorch's index.
};

}  // namespace

LayerPointer MakeFixed(LayerContext& context, const model::Operator& op,
                       const std::vector<Tensor*>& inputs, Tensor& out, Fused fused) {
  Tensor& in = *inputs[0];
  if (const auto* function = As<model::Activation>(op)) {
    return std::make_unique<Activation>(context, *function, in, out);
  }
  if (As<model::Add>(op)) return std::make_unique<Sum>(context, inputs, out, fused.relu);
  if (As<model::Reshape>(op)) return std::make_unique<Reshape>(context, in, out);
  return std::make_unique<Pool>(context, op, in, out);
}

}  // namespace trainbench::worker::native
