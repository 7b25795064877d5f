// The layers that are made of Filters.
#include <algorithm>
#include <array>

#include "agent/worker/engines/native/tuned/filters.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::native {
namespace {

// This many rows of an output's gradient stay in the fastest cache while all taps pass over them.
constexpr int64_t kRowsAtOnce = 128;

Filters FiltersOf(LayerContext& context, const model::Operator& op, const Tensor& in,
                  const Tensor& out, bool pooled) {
  Axis down{in.height, out.height}, across{in.width, out.width};
  for (Axis* axis : {&down, &across}) {
    if (const auto* conv = As<model::Conv>(op)) {
      // A pool never reads an odd last row or column, so that is not computed.
      *axis = {axis->in, axis->out * (pooled ? 2 : 1), conv->kernel, conv->stride,
               conv->pad - in.border};
    } else if (op.shape.size() == 1) {
      axis->kernel = axis->in;
    }
  }
  return {context, op, 0, As<model::Recurrent>(op) ? 2 : 1, in, down, across, out};
}

class Linear : public Layer {
 public:
  Linear(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out, Fused fused)
      : Layer(context, {&in}, out),
        filters_(FiltersOf(context, op, in, out, fused.pool)),
        relu_(fused.relu) {}

  void Forward(bool /*training*/) override {
    pool_.Run([&](int thread) {
      const Filters::Share share = filters_.ShareOf(thread, OutRows(), filters_.Panels());
      filters_.Forward(context_.workspaces[thread], share, nullptr, relu_,
                       out_.values + share.rows.first * out_.pitch);
    });
  }

  void Backward() override {
    filters_.BeginBackward();
    const bool sums = filters_.SumsByRows();
    pool_.Run([&](int thread) {
      if (in_.gradient) filters_.Transpose(thread);
      if (sums) filters_.BeginSums(context_.workspaces[thread]);
      ReadGradient(thread);
    });
    const float* addend = in_.ClaimGradient();
    const float* gradient = GradientOfSums();
    pool_.Run([&](int thread) {
      if (in_.gradient) {
        const int64_t rows = in_.Pixels() * context_.batch;
        filters_.InputGradient(context_.workspaces[thread],
                               filters_.ShareOf(thread, rows, filters_.InputPanels()), gradient,
                               addend, in_.gradient);
      }
      if (sums) filters_.Descend(thread, gradient);
    });
    if (!sums) pool_.Run([&](int thread) { filters_.Descend(thread, gradient); });
  }

 protected:
  // Turns the thread's part of the output's gradient into that of the filters' sums, and adds it up
  // if the filters sum by rows.
  virtual void ReadGradient(int thread) {
    const Range part = PartOf(OutRows(), thread, pool_.Size());
    for (int64_t first = part.first; first < part.end; first += kRowsAtOnce) {
      const Range rows{first, std::min(part.end, first + kRowsAtOnce)};
      if (relu_) UndoRelu(rows);
      if (filters_.SumsByRows()) {
        filters_.AddSums(context_.workspaces[thread], rows, out_.gradient + first * out_.pitch);
      }
    }
  }

  virtual const float* GradientOfSums() const { return out_.gradient; }

  Filters filters_;
  bool relu_;
};

// The convolution's own output exists only a few pixels at a time, in the cache.
class PooledConvolution : public Linear {
 public:
  PooledConvolution(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out,
                    Fused fused)
      : Linear(context, op, in, out, fused), keeps_gradient_(!in.thin) {
    const int64_t capacity = context.setup.capacity;
    context.Reserve(&Workspace::scratch, 4 * std::max(capacity, kRowsAtOnce / 2) * out.pitch);
    if (!context.Trains()) return;
    winners_.resize(out.Pixels() * capacity * out.pitch);
    if (keeps_gradient_) context.unpooled.Reserve(filters_.OutPixels() * capacity * out.pitch);
  }

  void Forward(bool training) override {
    pool_.Run([&](int thread) {
      Workspace& workspace = context_.workspaces[thread];
      ForEachGroup(thread, [&](Range pixels, std::array<Range, 2> rows) {
        float* const lines[] = {workspace.scratch.Data(),
                                workspace.scratch.Data() + rows[0].Count() * out_.pitch};
        for (const int i : {0, 1}) {
          filters_.Forward(workspace, {rows[i], filters_.Panels()}, nullptr, false, lines[i]);
        }
        ForEachWindow(pixels, lines, [&](int64_t at, std::array<float*, 4> window) {
          kernels_.largest(window, relu_, PixelSize(), out_.values + at,
                           training ? winners_.data() + at : nullptr);
        });
      });
    });
  }

 private:
  int64_t PixelSize() const { return context_.batch * out_.pitch; }

  // Calls visit(pooled pixels, the convolution's rows in their two lines) for the thread's part.
  template <typename Visit>
  void ForEachGroup(int thread, Visit visit) const {
    const int64_t batch = context_.batch, line = filters_.OutWidth() * batch;
    const int64_t most = std::max<int64_t>(1, kRowsAtOnce / 2 / batch);
    const Range part = PartOf(out_.Pixels(), thread, pool_.Size());
    for (int64_t pixel = part.first; pixel < part.end;) {
      const int64_t y = pixel / out_.width, x = pixel % out_.width;
      const int64_t count = std::min({most, out_.width - x, part.end - pixel});
      const int64_t first = 2 * (y * line + x * batch), end = first + 2 * count * batch;
      visit(Range{pixel, pixel + count},
            std::array{Range{first, end}, Range{first + line, end + line}});
      pixel += count;
    }
  }

  // Calls visit(offset of a pooled pixel, its four pixels within the lines).
  template <typename Visit>
  void ForEachWindow(Range pixels, float* const (&lines)[2], Visit visit) const {
    const int64_t size = PixelSize();
    for (int64_t i = 0; i < pixels.Count(); ++i) {
      float *const top = lines[0] + 2 * i * size, *const bottom = lines[1] + 2 * i * size;
      visit((pixels.first + i) * size, std::array{top, top + size, bottom, bottom + size});
    }
  }

  void ReadGradient(int thread) override {
    Workspace& workspace = context_.workspaces[thread];
    ForEachGroup(thread, [&](Range pixels, std::array<Range, 2> rows) {
      const auto line = [&](int i) {
        return keeps_gradient_ ? context_.unpooled.Data() + rows[i].first * out_.pitch
                               : workspace.scratch.Data() + i * rows[0].Count() * out_.pitch;
      };
      float* const lines[] = {line(0), line(1)};
      ForEachWindow(pixels, lines, [&](int64_t at, std::array<float*, 4> window) {
        kernels_.route(out_.gradient + at, winners_.data() + at, window, false, PixelSize());
      });
      if (!filters_.SumsByRows()) return;
      for (const int i : {0, 1}) filters_.AddSums(workspace, rows[i], lines[i]);
    });
  }

  const float* GradientOfSums() const override { return context_.unpooled.Data(); }

  bool keeps_gradient_;
  std::vector<Winner> winners_;
};

// Each thread takes its own samples through all steps, so none waits for another.
class Recurrence : public Layer {
 public:
  Recurrence(LayerContext& context, const model::Operator& op, Tensor& sums, Tensor& out)
      : Layer(context, {&sums}, out),
        feedback_(context, op, 1, 3, out, {}, {.in = out.width, .out = out.width, .pad = 1}, out) {}

  void Forward(bool /*training*/) override {
    pool_.Run([&](int thread) {
      for (int64_t step = 0; step < out_.width; ++step) {
        const Range rows = RowsOf(thread, step);
        float* const states = out_.values + rows.first * out_.pitch;
        feedback_.Forward(context_.workspaces[thread], {rows, feedback_.Panels()},
                          in_.values + rows.first * out_.pitch, false, states);
        kernels_.activate(kTanh, states, rows.Count() * out_.pitch, states);
      }
    });
  }

  void Backward() override {
    pool_.Run([&](int thread) { feedback_.Transpose(thread); });
    pool_.Run([&](int thread) {
      Workspace& workspace = context_.workspaces[thread];
      if (feedback_.SumsByRows()) feedback_.BeginSums(workspace);
      for (int64_t step = out_.width - 1; step >= 0; --step) {
        const Range rows = RowsOf(thread, step);
        const int64_t at = rows.first * out_.pitch;
        float* const gradient = in_.gradient + at;
        feedback_.InputGradient(workspace, {rows, feedback_.InputPanels()}, in_.gradient,
                                out_.gradient, in_.gradient);
        kernels_.activate_backward(kTanh, nullptr, out_.values + at, gradient, nullptr,
                                   rows.Count() * out_.pitch, gradient);
        if (feedback_.SumsByRows()) feedback_.AddSums(workspace, rows, gradient);
      }
    });
    pool_.Run([&](int thread) { feedback_.Descend(thread, in_.gradient); });
  }

 private:
  static constexpr model::Activation kTanh{model::Function::kTanh};

  Range RowsOf(int thread, int64_t step) const {
    const Range samples = PartOf(context_.batch, thread, pool_.Size());
    return {step * context_.batch + samples.first, step * context_.batch + samples.end};
  }

  Filters feedback_;
};

}  // namespace

LayerPointer MakeLinear(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out,
                        Fused fused) {
  if (fused.pool) return std::make_unique<PooledConvolution>(context, op, in, out, fused);
  return std::make_unique<Linear>(context, op, in, out, fused);
}

LayerPointer MakeRecurrence(LayerContext& context, const model::Operator& op, Tensor& sums,
                            Tensor& out) {
  return std::make_unique<Recurrence>(context, op, sums, out);
}

}  // namespace trainbench::worker::native
