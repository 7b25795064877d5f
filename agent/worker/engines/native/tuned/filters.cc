#include "agent/worker/engines/native/tuned/filters.h"

#include <algorithm>
#include <numeric>

namespace trainbench::worker::native {
namespace {

// This many rows stay in the cache while the panels pass over them.
constexpr int64_t kMostRows = 192;
// This many rows of a weight's gradient are applied at once.
constexpr int64_t kGradientRows = 96;
// Beyond this, a copy of the gradient for each thread costs more than it saves.
constexpr int64_t kMostSummedWeights = 40'000;

void AddSegments(Workspace& workspace, Segment whole, int64_t a_step, int64_t b_step) {
  if (whole.depth <= kMostDepth) return workspace.segments.push_back(whole);
  const int64_t parts = DivideUp(whole.depth, kMostDepth);
  for (int64_t i = 0; i < parts; ++i) {
    const Range part = PartOf(whole.depth, i, parts);
    workspace.segments.push_back(
        {whole.a + part.first * a_step, whole.b + part.first * b_step, part.Count()});
  }
}

// Calls visit(rows, y, x) for stretches of rows that one product covers: those of one pixel, or of
// neighbours whose x is within `alike`. The first row belongs to the pixel (y, x).
template <typename Visit>
void ForEachStretch(Range rows, int64_t batch, int64_t width, Range alike, Visit visit) {
  for (int64_t row = rows.first; row < rows.end;) {
    const int64_t y = row / batch / width, x = row / batch % width;
    const int64_t end_x = x >= alike.first && x < alike.end ? std::min(alike.end, width) : x + 1;
    const int64_t end = std::min({rows.end, (y * width + end_x) * batch, row + kMostRows});
    visit(Range{row, end}, y, x);
    row = end;
  }
}

// Returns the output position that reads `source` with this tap, or -1.
int64_t ReaderOf(const Axis& axis, int64_t source, int64_t tap) {
  const int64_t distance = source + axis.pad - tap;
  if (distance < 0 || distance >= axis.out * axis.stride) return -1;
  if (axis.stride == 1) return distance;
  return distance % axis.stride == 0 ? distance / axis.stride : -1;
}

}  // namespace

Range Axis::TapsOf(int64_t position) const {
  const int64_t first = Source(position, 0);
  return {std::max<int64_t>(0, -first), std::min(kernel, in - first)};
}

Range Axis::OutputsOf(int64_t tap) const {
  return {DivideUp(std::max<int64_t>(0, pad - tap), stride),
          std::min(out, DivideUp(std::max<int64_t>(0, in + pad - tap), stride))};
}

Filters::Filters(LayerContext& context, const model::Operator& op, int weight, int bias,
                 const Tensor& in, Axis down, Axis across, const Tensor& out)
    : context_(context),
      kernels_(context.kernels),
      in_(in),
      down_(down),
      across_(across),
      units_(out.channels),
      pitch_(out.pitch),
      panel_(kernels_.panel),
      weight_(context.AddWeights(op, weight, {units_, in.channels, Taps(), panel_})),
      bias_(context.AddWeights(op, bias)),
      sums_by_rows_(in.thin || (OutPixels() > 1 && weight_->Count() <= kMostSummedWeights)) {
  if (!context.Trains()) return;
  context.Reserve(&Workspace::sums,
                  sums_by_rows_ ? weight_->Count() + Padded(units_) : kGradientRows * panel_);
  if (OutPixels() == 1) {
    context.Reserve(&Workspace::scratch, units_ * panel_);
  } else if (!in.thin) {
    context.transposed.Reserve(Taps() * Padded(in.channels) * units_);
  }
}

Filters::Share Filters::ShareOf(int thread, int64_t rows, Range panels) const {
  const int64_t threads = context_.workspaces.size();
  // Threads divide whichever is larger, the weights or the batch, and all read the other.
  const bool by_panels = weight_->Count() > rows * (in_.channels + units_);
  int64_t groups = by_panels ? std::gcd(threads, panels.Count()) : 1;
  if (by_panels && panels.Count() >= 8 * threads) groups = threads;
  return {PartOf(rows, thread / groups, threads / groups),
          PartOf(panels.Count(), thread % groups, groups)};
}

void Filters::ListTaps(Workspace& workspace, int64_t y, int64_t x, int64_t width) const {
  const Range rows = down_.TapsOf(y), columns = across_.TapsOf(x);
  const int64_t channels = in_.channels;
  const bool grey = in_.thin && channels == 1;  // Then a segment runs along the kernel's row.
  workspace.segments.clear();
  for (int64_t row = rows.first; row < rows.end; ++row) {
    for (int64_t column = columns.first; column < (grey ? 1 : columns.end); ++column) {
      AddSegments(
          workspace,
          {InRow(down_.Source(y, row), across_.Source(x, column)) * in_.pitch,
           (row * across_.kernel + column) * channels * width, grey ? across_.kernel : channels},
          grey ? context_.batch : 1, width);
    }
  }
}

void Filters::Forward(Workspace& workspace, Share share, const float* addend, bool relu,
                      float* out) const {
  const Range alike = across_.stride == 1
                          ? Range{across_.pad, across_.in + across_.pad - across_.kernel + 1}
                          : Range{};
  ForEachStretch(
      share.rows, context_.batch, across_.out, alike, [&](Range rows, int64_t y, int64_t x) {
        for (int64_t panel = share.panels.first, listed = 0; panel < share.panels.end; ++panel) {
          const int64_t width = Width(panel, units_);
          const int64_t at = (rows.first - share.rows.first) * pitch_ + panel * panel_;
          if (std::exchange(listed, width) != width) ListTaps(workspace, y, x, width);
          kernels_.multiply({.rows = rows.Count(),
                             .columns = width,
                             .segments = workspace.segments,
                             .a = in_.values + rows.first % context_.batch * in_.pitch,
                             .a_row = in_.pitch,
                             .a_step = in_.thin && in_.channels == 1 ? context_.batch : 1,
                             .b = weight_->Data() + PanelStart(panel),
                             .b_step = width,
                             .c = out + at,
                             .c_row = pitch_,
                             .addend = addend ? addend + at : nullptr,
                             .bias = bias_ ? bias_->Data() + panel * panel_ : nullptr,
                             .relu = relu});
        }
      });
}

void Filters::TransposePanel(int64_t tap, int64_t in_panel, float* to) const {
  const int64_t first = in_panel * panel_, to_width = Width(in_panel, in_.channels);
  for (int64_t panel = 0; panel < Panels().end; ++panel) {
    const int64_t width = Width(panel, units_);
    kernels_.transpose(
        weight_->Data() + PanelStart(panel) + (tap * in_.channels + first) * width,
        {std::min(panel_, in_.channels - first), std::min(panel_, units_ - panel * panel_), width},
        to + panel * panel_ * to_width, to_width);
  }
}

// With one output pixel each weight serves once, so it is transposed just before that.
void Filters::Transpose(int thread) const {
  if (OutPixels() == 1) return;
  const Range part = PartOf(InputPanels().end * Taps(), thread, context_.workspaces.size());
  for (int64_t i = part.first; i < part.end; ++i) {
    const int64_t in_panel = i / Taps(), tap = i % Taps();
    TransposePanel(tap, in_panel,
                   context_.transposed.Data() +
                       (in_panel * panel_ * Taps() + tap * Width(in_panel, in_.channels)) * units_);
  }
}

void Filters::InputGradient(Workspace& workspace, Share share, const float* out_gradient,
                            const float* addend, float* in_gradient) const {
  const int64_t batch = context_.batch;
  const bool once = OutPixels() == 1;
  const Range alike = across_.stride == 1
                          ? Range{across_.kernel - 1 - across_.pad, across_.out - across_.pad}
                          : Range{};
  const auto list_readers = [&](int64_t y, int64_t x, int64_t panel, int64_t width) {
    workspace.segments.clear();
    for (int64_t row = 0; row < down_.kernel; ++row) {
      const int64_t out_y = ReaderOf(down_, y, row);
      for (int64_t column = 0; column < across_.kernel && out_y >= 0; ++column) {
        const int64_t out_x = ReaderOf(across_, x, column), tap = row * across_.kernel + column;
        if (out_x < 0) continue;
        if (once) TransposePanel(tap, panel, workspace.scratch.Data());
        AddSegments(workspace,
                    {(out_y * across_.out + out_x) * batch * pitch_,
                     once ? 0 : tap * units_ * width, units_},
                    1, width);
      }
    }
  };
  ForEachStretch(share.rows, batch, across_.in, alike, [&](Range rows, int64_t y, int64_t x) {
    for (int64_t panel = share.panels.first, listed = 0; panel < share.panels.end; ++panel) {
      const int64_t width = Width(panel, in_.channels),
                    at = rows.first * in_.pitch + panel * panel_;
      if (std::exchange(listed, width) != width || once) list_readers(y, x, panel, width);
      kernels_.multiply({.rows = rows.Count(),
                         .columns = width,
                         .segments = workspace.segments,
                         .a = out_gradient + rows.first % batch * pitch_,
                         .a_row = pitch_,
                         .a_step = 1,
                         .b = once ? workspace.scratch.Data()
                                   : context_.transposed.Data() + panel * panel_ * Taps() * units_,
                         .b_step = width,
                         .c = in_gradient + at,
                         .c_row = in_.pitch,
                         .addend = addend ? addend + at : nullptr});
    }
  });
}

void Filters::BeginBackward() {
  if (!in_.thin) return;
  thin_offsets_.clear();
  for (int64_t tap = 0; tap < Taps(); ++tap) {
    const int64_t pixel = InRow(tap / across_.kernel, tap % across_.kernel) * in_.pitch;
    for (int64_t channel = 0; channel < in_.channels; ++channel) {
      thin_offsets_.push_back(pixel + channel);
    }
  }
}

Product Filters::GradientOfTap(Workspace& workspace, int64_t tap, Range rows) const {
  const int64_t batch = context_.batch, line = across_.out * batch;
  const int64_t row = tap / across_.kernel, column = tap % across_.kernel;
  const Range ys = down_.OutputsOf(row), xs = across_.OutputsOf(column);
  workspace.segments.clear();
  for (int64_t y = std::max(ys.first, rows.first / line); y < ys.end && y * line < rows.end; ++y) {
    const int64_t end = std::min(rows.end, y * line + xs.end * batch);
    for (int64_t at = std::max(rows.first, y * line + xs.first * batch); at < end;) {
      const int64_t x = (at - y * line) / batch, sample = (at - y * line) % batch;
      const int64_t depth = across_.stride == 1 ? end - at : std::min(end - at, batch - sample);
      const int64_t source = InRow(down_.Source(y, row), across_.Source(x, column)) + sample;
      AddSegments(workspace, {source * in_.pitch, (at - rows.first) * pitch_, depth}, in_.pitch,
                  pitch_);
      at += depth;
    }
  }
  return {.rows = in_.channels,
          .segments = workspace.segments,
          .a = in_.values,
          .a_row = 1,
          .a_step = in_.pitch,
          .b_step = pitch_};
}

void Filters::BeginSums(Workspace& workspace) const {
  std::fill_n(workspace.sums.Data(), weight_->Count() + Padded(units_), 0.0F);
}

void Filters::AddSums(Workspace& workspace, Range rows, const float* out_gradient) const {
  // A thin input has too few channels for a tile, but its border lets all taps share one.
  for (int64_t tap = 0; tap < (in_.thin ? 1 : Taps()); ++tap) {
    Product product = GradientOfTap(workspace, tap, rows);
    if (product.segments.empty()) continue;
    if (in_.thin) {
      product.rows = Depth();
      product.a_rows = thin_offsets_.data();
    }
    for (int64_t panel = 0; panel < Panels().end; ++panel) {
      product.columns = product.c_row = Width(panel, units_);
      product.b = out_gradient + panel * panel_;
      product.addend = product.c =
          workspace.sums.Data() + PanelStart(panel) + tap * in_.channels * product.columns;
      kernels_.multiply(product);
    }
  }
  if (!bias_) return;
  kernels_.add_rows(out_gradient, {rows.Count(), Padded(units_), pitch_},
                    workspace.sums.Data() + weight_->Count());
}

void Filters::Descend(int thread, const float* out_gradient) const {
  if (sums_by_rows_) return DescendFromSums(thread);
  DescendByPanels(thread, out_gradient);
}

void Filters::DescendFromSums(int thread) const {
  const int threads = context_.workspaces.size();
  const auto descend = [&](Weights& weights, int64_t start) {
    const Range part = PartOf(weights.Count(), thread, threads, kLine);
    float* const total = context_.workspaces[thread].sums.Data() + start + part.first;
    for (int other = 0; other < threads; ++other) {
      if (other == thread) continue;
      kernels_.add_scaled(context_.workspaces[other].sums.Data() + start + part.first, 1, total,
                          false, part.Count(), total);
    }
    weights.Descend(part.first, part.Count(), total);
  };
  descend(*weight_, 0);
  if (bias_) descend(*bias_, weight_->Count());
}

void Filters::DescendByPanels(int thread, const float* out_gradient) const {
  Workspace& workspace = context_.workspaces[thread];
  float* const sums = workspace.sums.Data();
  const Range rows{0, OutPixels() * context_.batch};
  const Range part = PartOf(Panels().end * Depth(), thread, context_.workspaces.size());
  for (int64_t at = part.first; at < part.end;) {
    const int64_t panel = at / Depth(), first = at % Depth(), channel = first % in_.channels;
    const int64_t width = Width(panel, units_);
    Product product = GradientOfTap(workspace, first / in_.channels, rows);
    product.rows = std::min({kGradientRows, in_.channels - channel, part.end - at});
    product.columns = product.c_row = width;
    product.a += channel;
    product.b = out_gradient + panel * panel_;
    product.c = sums;
    kernels_.multiply(product);
    weight_->Descend(PanelStart(panel) + first * width, product.rows * width, sums);
    if (first == 0 && bias_) {
      std::fill_n(sums, width, 0.0F);
      kernels_.add_rows(product.b, {rows.Count(), width, pitch_}, sums);
      bias_->Descend(panel * panel_, width, sums);
    }
    at += product.rows;
  }
}

}  // namespace trainbench::worker::native
