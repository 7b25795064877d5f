#include "agent/worker/engines/libtorch/cpu/transformer.h"

#include "agent/worker/engines/libtorch/autograd.h"

namespace trainbench::worker::libtorch {
namespace {

Matrix MatrixOf(const Tensor& matrix) {
  const bool transposed = matrix.stride(1) != 1;
  return {RealsOf(matrix), matrix.stride(transposed ? 1 : 0), nullptr, transposed};
}

}  // namespace

Tensor LinearOnCpu(const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const LayerOptions& options) {
  const Tensor values = x.detach().contiguous();
  const Projection it{RowsOf(x),
                      weight.size(1),
                      weight.size(0),
                      RealsOf(values),
                      RealsOf(weight),
                      FloatsOf(bias),
                      options.low_type.has_value()};
  const Tensor y = EmptyWithWidth(values, it.units, options.low_type.value_or(at::kFloat));
  it.Forward(CpuTeam(), {RealsOf(y), it.units});
  return WithNeededGradients(
      y, Defined({x, weight, bias}), [=](const Tensor& gradient, const Needed& needed) {
        const Team team = CpuTeam();
        const Tensor given = gradient.contiguous();
        const Matrix dy{RealsOf(given), it.units};
        Tensors found(needed.size());
        if (needed[0])
          it.InputGradient(team, dy, /*adds=*/false,
                           RealsOf(found[0] = values.new_empty(values.sizes())));
        if (needed[1])
          it.WeightGradient(team, dy, /*adds=*/false,
                            FloatsOf(found[1] = weight.new_empty(weight.sizes())));
        if (it.bias && needed[2])
          AddColumnSums(team, dy.values, {it.rows, it.units, it.units},
                        FloatsOf(found[2] = weight.new_zeros({it.units})));
        return found;
      });
}

void MultiplyOnCpu(const Tensor& a, const Tensor& b, const Tensor& bias, bool adds,
                   const Tensor& c) {
  CpuTeam().Multiply({a.size(0), b.size(1), a.size(1), MatrixOf(a), MatrixOf(b), MatrixOf(c),
                      RealsOf(a).bf16, adds, FloatsOf(bias)});
}

Tensor FusedNorm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon,
                 at::ScalarType result_type) {
  const Tensor values = x.detach().contiguous(), y = values.new_empty(x.sizes(), result_type);
  const NormRows rows{RowsOf(x), weight.size(0), static_cast<float>(epsilon), FloatsOf(weight),
                      FloatsOf(bias)};
  Normalise(CpuTeam(), rows, RealsOf(values), RealsOf(y));
  return WithGradient(y, Defined({x, weight, bias}), [=](const Tensor& gradient) {
    const Tensor dy = gradient.contiguous(), dx = values.new_empty(values.sizes());
    const Tensor dweight = weight.new_zeros({rows.width});
    const Tensor dbias = rows.bias ? weight.new_zeros({rows.width}) : Tensor();
    NormaliseBackward(
        CpuTeam(), rows, RealsOf(values),
        {RealsOf(dy), RealsOf(dx), /*adds=*/false, FloatsOf(dweight), FloatsOf(dbias)});
    return Defined({dx, dweight, dbias});
  });
}

Tensor FusedRotation(const Tensor& projections, int64_t heads, const Tensor& cosines,
                     const Tensor& sines) {
  const auto turn = [=](Tensor all, bool back) {
    RotateRows(CpuTeam(), {heads, cosines.size(1), FloatsOf(cosines), FloatsOf(sines)},
               cosines.size(0), back, {all.size(0), all.size(1), all.size(1)}, RealsOf(all));
    return all;
  };
  return WithGradient(turn(projections, /*back=*/false), {projections},
                      [turn](const Tensor& gradient) {
                        return Tensors{turn(gradient.contiguous(), /*back=*/true)};
                      });
}

Tensor FusedActivation(model::Activation function, const Tensor& x, bool gated) {
  const Tensor values = x.detach().contiguous();
  const GateRows it{function, RowsOf(x), x.size(-1) / (gated ? 2 : 1), gated, RealsOf(values)};
  const Tensor y = EmptyWithWidth(values, it.width, values.scalar_type());
  it.Forward(CpuTeam(), RealsOf(y));
  return WithGradient(y, {x}, [=](const Tensor& gradient) {
    const Tensor dy = gradient.contiguous(), dx = values.new_empty(values.sizes());
    it.Backward(CpuTeam(), RealsOf(dy), /*adds=*/false, RealsOf(dx));
    return Tensors{dx};
  });
}

bool FitsAttentionKernel(const LayerOptions& options, int64_t steps, double dropout) {
  constexpr int64_t kMostSteps = 2048;  // Beyond this, a block's weights outgrow a core's cache.
  return HasOwnProducts(options) && dropout == 0 && steps <= kMostSteps;
}

Tensor FusedAttention(const Tensor& projections, SelfAttention attention) {
  const Tensor values = projections.detach().contiguous();
  attention.batch = values.size(0);
  attention.steps = values.size(1);
  attention.projections = RealsOf(values);
  const Tensor mixed = EmptyWithWidth(values, attention.heads * attention.head_size,
                                      attention.bf16 ? at::kBFloat16 : at::kFloat);
  attention.Forward(CpuTeam(), RealsOf(mixed));
  return WithGradient(mixed, {projections}, [=](const Tensor& gradient) {
    const Tensor given = gradient.contiguous(), found = values.new_empty(values.sizes());
    attention.Backward(CpuTeam(), RealsOf(given), RealsOf(found));
    return Tensors{found};
  });
}

std::pair<Tensor, Tensor> CrossEntropyOnCpu(const Tensor& logits, const Tensor& labels,
                                            const Tensor& factors) {
  std::vector<RowScore> scores(logits.size(0));
  ScoreRows(CpuTeam(), RealsOf(logits), {logits.size(0), logits.size(1), logits.size(1)},
            labels.data_ptr<int64_t>(), FloatsOf(factors), scores.data());
  const Tensor losses = factors.new_empty(labels.sizes()),
               guesses = labels.new_empty(labels.sizes());
  std::ranges::transform(scores, FloatsOf(losses), &RowScore::loss);
  std::ranges::transform(scores, guesses.data_ptr<int64_t>(), &RowScore::best);
  return {losses, guesses};
}

}  // namespace trainbench::worker::libtorch
