#pragma once

#include "agent/worker/engines/native/tuned/layer.h"

namespace trainbench::worker::native {

// How filters slide along one axis.
struct Axis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t pad = 0;

  // These return the taps of an output position that lie within the input, and the reverse.
  Range TapsOf(int64_t position) const;
  Range OutputsOf(int64_t tap) const;
  int64_t Source(int64_t position, int64_t tap) const { return position * stride - pad + tap; }
};

// The weights of a convolution, and its three passes as sums of products of whole pixels. Taps in
// the padding take no time. A dense layer is a filter as large as its input, and the feedback of a
// recurrence one that reads the step before.
//
// Rows count through the pixels and their samples, as in a Tensor. The units' rows have `pitch`.
class Filters {
 public:
  // `weight` and `bias` number the operator's parameters.
  Filters(LayerContext& context, const model::Operator& op, int weight, int bias, const Tensor& in,
          Axis down, Axis across, const Tensor& out);

  int64_t OutPixels() const { return down_.out * across_.out; }
  int64_t OutWidth() const { return across_.out; }
  Range Panels() const { return {0, DivideUp(units_, panel_)}; }
  Range InputPanels() const { return {0, DivideUp(in_.channels, panel_)}; }

  struct Share {
    Range rows, panels;
  };
  // Returns one thread's part of a result.
  Share ShareOf(int thread, int64_t rows, Range panels) const;

  // `out` and the optional `addend` start at the share's first row.
  void Forward(Workspace& workspace, Share share, const float* addend, bool relu, float* out) const;

  // All threads call this before any calls InputGradient().
  void Transpose(int thread) const;
  // The share counts input rows. All three arrays start at row 0, and `addend` is optional.
  void InputGradient(Workspace& workspace, Share share, const float* out_gradient,
                     const float* addend, float* in_gradient) const;

  // Small filters have each thread sum the gradient over its own rows, in its workspace.
  bool SumsByRows() const { return sums_by_rows_; }
  void BeginSums(Workspace& workspace) const;
  // `out_gradient` starts at the first of these rows.
  void AddSums(Workspace& workspace, Range rows, const float* out_gradient) const;
  // Does one thread's part of the update: from all workspaces' sums if it sums by rows, else from
  // the whole gradient of the output. InputGradient() must be over, unless it sums by rows.
  void Descend(int thread, const float* out_gradient) const;

  // One thread calls this before each backward pass.
  void BeginBackward();

 private:
  int64_t Taps() const { return down_.kernel * across_.kernel; }
  int64_t Depth() const { return Taps() * in_.channels; }
  // Returns the padded width of one panel of a matrix with this many columns.
  int64_t Width(int64_t panel, int64_t columns) const {
    return std::min(panel_, Padded(columns) - panel * panel_);
  }
  int64_t PanelStart(int64_t panel) const { return panel * panel_ * Depth(); }
  int64_t InRow(int64_t y, int64_t x) const { return (y * across_.in + x) * context_.batch; }

  void ListTaps(Workspace& workspace, int64_t y, int64_t x, int64_t width) const;
  void TransposePanel(int64_t tap, int64_t in_panel, float* to) const;
  // Lists the rows that a tap contributes to, and returns the product that is its gradient.
  Product GradientOfTap(Workspace& workspace, int64_t tap, Range rows) const;
  void DescendFromSums(int thread) const;
  void DescendByPanels(int thread, const float* out_gradient) const;

  LayerContext& context_;
  const Kernels& kernels_;
  const Tensor& in_;
  Axis down_, across_;
  int64_t units_, pitch_, panel_;
  Weights* weight_;
  Weights* bias_;  // Optional.
  bool sums_by_rows_;
  std::vector<int64_t> thin_offsets_;  // Where each weight's input lies, from the first's.
};

}  // namespace trainbench::worker::native
