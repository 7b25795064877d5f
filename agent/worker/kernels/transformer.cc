#include "agent/worker/kernels/transformer.h"

#include <algorithm>

namespace trainbench::worker {
namespace {

// Calls work(row) for each row.
template <typename Work>
void ForRows(const Team& team, int64_t rows, int64_t width, const Work& work) {
  team.Split(rows, width, [&](Range part, int /*thread*/) {
    for (int64_t row = part.first; row < part.end; ++row) work(row);
  });
}

NormRows Some(NormRows rows, Range part) {
  rows.count = part.Count();
  return rows;
}

Gate GateOf(const GateRows& it, int64_t row) {
  if (!it.gated) return {it.function, it.width, it.x + row * it.width, {}};
  return {it.function, it.width, it.x + 2 * row * it.width, it.x + (2 * row + 1) * it.width};
}

}  // namespace

void Projection::Forward(const Team& team, const Matrix& y) const {
  team.Multiply({rows,
                 units,
                 inputs,
                 {x, inputs},
                 Matrix{weight, inputs}.Transposed(),
                 y,
                 bf16,
                 /*adds=*/false,
                 bias});
}

void Projection::InputGradient(const Team& team, const Matrix& dy, bool adds, Reals dx) const {
  team.Multiply({rows, inputs, units, dy, {weight, inputs}, {dx, inputs}, bf16, adds});
}

void Projection::WeightGradient(const Team& team, const Matrix& dy, bool adds,
                                float* dweight) const {
  team.Multiply({units, inputs, rows, dy.Transposed(), {x, inputs}, {dweight, inputs}, bf16, adds});
}

void AddColumnSums(const Team& team, Reals x, Block block, float* sums) {
  team.SplitAndSum(block.rows, block.columns, std::span(sums, block.columns),
                   [&](Range part, int /*thread*/, float* own) {
                     team.kernels.add_rows(x + part.first * block.pitch,
                                           {part.Count(), block.columns, block.pitch}, own);
                   });
}

void Normalise(const Team& team, const NormRows& rows, Reals x, Reals y) {
  team.Split(rows.count, rows.width, [&](Range part, int /*thread*/) {
    const int64_t at = part.first * rows.width;
    team.kernels.norm(Some(rows, part), x + at, y + at);
  });
}

void NormaliseBackward(const Team& team, const NormRows& rows, Reals x,
                       const NormGradients& gradients) {
  std::vector<float> sums(2 * rows.width);
  team.SplitAndSum(rows.count, rows.width, sums, [&](Range part, int /*thread*/, float* own) {
    const int64_t at = part.first * rows.width;
    team.kernels.norm_backward(
        Some(rows, part), x + at,
        {gradients.dy + at, gradients.dx + at, gradients.adds, own, own + rows.width});
  });
  team.kernels.sum(sums.data(), gradients.weight, rows.width, gradients.weight);
  if (rows.bias) team.kernels.sum(&sums[rows.width], gradients.bias, rows.width, gradients.bias);
}

void GateRows::Forward(const Team& team, Reals y) const {
  ForRows(team, rows, width,
          [&](int64_t row) { team.kernels.gate(GateOf(*this, row), y + row * width); });
}

void GateRows::Backward(const Team& team, Reals dy, bool adds, Reals dx) const {
  ForRows(team, rows, width, [&](int64_t row) {
    const Reals own = dx + row * width * (gated ? 2 : 1);
    team.kernels.gate_backward(GateOf(*this, row), dy + row * width, adds, own, own + width);
  });
}

void RotateRows(const Team& team, const Rotation& rotation, int64_t steps, bool back, Block block,
                Reals x) {
  ForRows(team, block.rows, block.columns, [&](int64_t row) {
    const int64_t at = row % steps * rotation.pairs;
    team.kernels.rotate(
        {rotation.heads, rotation.pairs, rotation.cosines + at, rotation.sines + at}, back,
        x + row * block.pitch);
  });
}

void ScoreRows(const Team& team, Reals logits, Block block, const int64_t* labels,
               const float* factors, RowScore* scores) {
  ForRows(team, block.rows, block.columns, [&](int64_t row) {
    thread_local Floats scratch;
    scratch.Reserve(block.columns);
    scores[row] = team.kernels.cross_entropy(logits + row * block.pitch, block.columns, labels[row],
                                             factors[row], scratch.Data());
  });
}

}  // namespace trainbench::worker
