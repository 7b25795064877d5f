#include "agent/worker/engines/libtorch/cpu/language.h"

#include <ATen/Parallel.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

// Returns a row of a contiguous tensor, whose rows lie along its last dimension.
Reals Row(const Tensor& all, int64_t row) {
  return Reals{all.data_ptr(), all.scalar_type() == at::kBFloat16} + row * all.size(-1);
}

// Calls work(first, end) on each thread's part of the rows.
template <typename Work>
void ForRows(const Tensor& all, const Work& work) {
  constexpr int64_t kLeastValues = 1 << 14;
  at::parallel_for(0, all.numel() / all.size(-1), DivideUp(kLeastValues, all.size(-1)), work);
}

}  // namespace

bool HasLanguageKernels(const LayerOptions& options) {
  return options.tuned && options.on_cpu && options.weights.dtype() == at::kFloat &&
         options.low_type != at::kHalf && FusedKernelsPay();
}

Tensor FusedRmsNorm(const Tensor& x, const Tensor& weight, double epsilon,
                    at::ScalarType result_type) {
  const Tensor values = x.detach().contiguous(), y = values.new_empty(x.sizes(), result_type);
  const auto rows = [=](int64_t count) {
    return NormRows{count, weight.size(0), static_cast<float>(epsilon), weight.data_ptr<float>()};
  };
  ForRows(y, [&](int64_t first, int64_t end) {
    CpuKernels().rms_norm(rows(end - first), Row(values, first), Row(y, first));
  });
  return WithGradient(y, {x, weight}, [=](const Tensor& gradient) -> Tensors {
    const Tensor dy = gradient.contiguous(), dx = values.new_empty(values.sizes());
    const Tensor sums = weight.new_zeros({at::get_num_threads(), weight.size(0)});
    ForRows(dx, [&](int64_t first, int64_t end) {
      CpuKernels().rms_norm_backward(rows(end - first), Row(values, first), Row(dy, first),
                                     Row(dx, first),
                                     sums.data_ptr<float>() + at::get_thread_num() * sums.size(1));
    });
    return {dx, sums.sum(0)};
  });
}

Tensor FusedRotation(const Tensor& projections, int64_t heads, const Tensor& cosines,
                     const Tensor& sines) {
  const auto turn = [=](Tensor all, bool back) {
    const int64_t steps = cosines.size(0), pairs = cosines.size(1);
    ForRows(all, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        const int64_t at = row % steps * pairs;
        CpuKernels().rotate(
            {heads, pairs, cosines.data_ptr<float>() + at, sines.data_ptr<float>() + at}, back,
            Row(all, row));
      }
    });
    return all;
  };
  return WithGradient(turn(projections, /*back=*/false), {projections},
                      [turn](const Tensor& gradient) {
                        return Tensors{turn(gradient.contiguous(), /*back=*/true)};
                      });
}

Tensor FusedActivation(model::Function function, const Tensor& x, bool gated) {
  const Tensor values = x.detach().contiguous();
  std::vector<int64_t> shape = x.sizes().vec();
  const int64_t width = shape.back() /= gated ? 2 : 1;
  const auto gate = [=](int64_t row) {
    return Gate{function, width, Row(values, row), gated ? Row(values, row) + width : Reals()};
  };
  const Tensor y = values.new_empty(shape);
  ForRows(y, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) CpuKernels().gate(gate(row), Row(y, row));
  });
  return WithGradient(y, {x}, [=](const Tensor& gradient) {
    const Tensor dy = gradient.contiguous(), dx = values.new_empty(values.sizes());
    ForRows(dy, [&](int64_t row, int64_t end) {
      for (; row < end; ++row)
        CpuKernels().gate_backward(gate(row), Row(dy, row), Row(dx, row), Row(dx, row) + width);
    });
    return Tensors{dx};
  });
}

bool FitsActivationKernel(model::Function function, int64_t width) {
  return (function == model::Function::kSilu || function == model::Function::kGeluTanh) &&
         width % kLine == 0;
}

std::pair<Tensor, Tensor> CrossEntropyOnCpu(const Tensor& logits, const Tensor& labels,
                                            const Tensor& factors) {
  const Tensor losses = factors.new_empty(labels.sizes()),
               guesses = labels.new_empty(labels.sizes());
  ForRows(logits, [&](int64_t row, int64_t end) {
    std::vector<float> scratch(Padded(logits.size(1)));
    for (; row < end; ++row) {
      const RowScore score = CpuKernels().cross_entropy(
          Row(logits, row), logits.size(1), labels.data_ptr<int64_t>()[row],
          factors.data_ptr<float>()[row], scratch.data());
      losses.data_ptr<float>()[row] = score.loss;
      guesses.data_ptr<int64_t>()[row] = score.best;
    }
  });
  return {losses, guesses};
}

}  // namespace trainbench::worker::libtorch
