#include <ATen/Parallel.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>

#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::Function;

// Packs a layer's weights for multiplying its inputs, or else the gradient of its outputs.
Tensor Packed(const Tensor& weight, bool forward) {
  const Tensor packed = weight.new_empty(weight.sizes());
  CpuKernels().pack(weight.contiguous().data_ptr<float>(), weight.size(forward ? 1 : 0),
                    weight.size(forward ? 0 : 1), /*transposed=*/forward, packed.data_ptr<float>());
  return packed;
}

// Calls work(sequences, offset) on each thread's part of a [steps, batch, units] tensor.
template <typename Work>
void ForSequences(const Tensor& like, Work work) {
  const int64_t batch = like.size(1), units = like.size(2);
  at::parallel_for(0, batch, 4, [&](int64_t first, int64_t end) {
    work(Sequences{like.size(0), batch * units, end - first, units}, first * units);
  });
}

// Calls work(head, offset in the projections, offset in the result) for each head of each sequence.
template <typename Work>
void ForHeads(const Tensor& projections, int64_t heads, bool causal, Work work) {
  const int64_t steps = projections.size(1), pitch = projections.size(2) / 3, width = pitch / heads;
  const Head head{steps, width, pitch, 1 / std::sqrt(static_cast<float>(width)), causal};
  at::parallel_for(0, projections.size(0) * heads, 1, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      const int64_t sequence = i / heads * steps * pitch, column = i % heads * width;
      work(head, 3 * sequence + column, sequence + column);
    }
  });
}

// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param): autograd's form.

// The input is a matrix with a row for each step of each sequence.
struct DenseFunction : Function<DenseFunction> {
  // This many rows stay in the cache through all three products. No thread takes fewer, since each
  // has its own copy of the weights' gradient.
  static constexpr int64_t kRows = 64;

  static Tensor forward(AutogradContext* context, const Tensor& inputs, const Tensor& weight,
                        const Tensor& bias, bool relu) {
    const int64_t units = weight.size(0), width = weight.size(1);
    const Tensor packed = Packed(weight, /*forward=*/true);
    const Tensor outputs = inputs.new_empty({inputs.size(0), units});
    at::parallel_for(0, inputs.size(0), kRows, [&](int64_t first, int64_t end) {
      for (int64_t row = first; row < end; row += kRows) {
        CpuKernels().dense({std::min(kRows, end - row), width, units, relu},
                           inputs.data_ptr<float>() + row * width, packed.data_ptr<float>(),
                           bias.data_ptr<float>(), outputs.data_ptr<float>() + row * units);
      }
    });
    context->save_for_backward({inputs, weight, relu ? outputs : Tensor()});
    return outputs;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const Tensors saved = context->get_saved_variables();
    const Tensor &inputs = saved[0], &weight = saved[1], given = gradients[0].contiguous();
    const int64_t rows = inputs.size(0), units = weight.size(0), width = weight.size(1);
    const int64_t parts = std::clamp<int64_t>(rows / kRows, 1, at::get_num_threads());
    const Tensor for_inputs =
        context->needs_input_grad(0) ? inputs.new_empty(inputs.sizes()) : Tensor();
    // Each part has the gradients of the weights and of the bias.
    const int64_t size = (width + 1) * units;
    const Tensor sums = inputs.new_empty({parts, size}),
                 scratch = inputs.new_empty({parts, kRows, units});
    const auto from = [](const Tensor& all, int64_t row) {
      return all.defined() ? all.data_ptr<float>() + row * all.stride(0) : nullptr;
    };
    at::parallel_for(0, parts, 1, [&](int64_t part, int64_t last) {
      for (; part < last; ++part) {
        float* const own = from(sums, part);
        std::fill_n(own, size, 0.0F);
        const int64_t end = rows * (part + 1) / parts;
        for (int64_t row = rows * part / parts; row < end; row += kRows) {
          CpuKernels().dense_backward(
              {std::min(kRows, end - row), width, units, saved[2].defined()},
              {from(inputs, row), from(weight, 0), from(saved[2], row), from(given, row),
               from(scratch, part), from(for_inputs, row), own, own + width * units});
        }
      }
    });
    const Tensor sum = sums.sum(0);
    return {for_inputs, sum.slice(0, 0, -units).view({units, width}), sum.slice(0, -units), {}};
  }
};

struct RecurrenceFunction : Function<RecurrenceFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& inputs, const Tensor& weight) {
    const Tensor packed = Packed(weight, /*forward=*/true),
                 states = inputs.new_empty(inputs.sizes());
    ForSequences(states, [&](const Sequences& part, int64_t at) {
      CpuKernels().recur_tanh(part, inputs.data_ptr<float>() + at, packed.data_ptr<float>(),
                              states.data_ptr<float>() + at);
    });
    context->save_for_backward({states, weight});
    return states;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const Tensors saved = context->get_saved_variables();
    const Tensor &states = saved[0], packed = Packed(saved[1], /*forward=*/false);
    const Tensor given = gradients[0].contiguous(), for_inputs = states.new_empty(states.sizes());
    ForSequences(states, [&](const Sequences& part, int64_t at) {
      CpuKernels().recur_tanh_backward(part, states.data_ptr<float>() + at,
                                       given.data_ptr<float>() + at, packed.data_ptr<float>(),
                                       for_inputs.data_ptr<float>() + at);
    });
    return {for_inputs,
            for_inputs.slice(0, 1).flatten(0, 1).t().mm(states.slice(0, 0, -1).flatten(0, 1))};
  }
};

struct AttentionFunction : Function<AttentionFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& projections, int64_t heads,
                        bool causal) {
    const Tensor mixed =
        projections.new_empty({projections.size(0), projections.size(1), projections.size(2) / 3});
    ForHeads(projections, heads, causal, [&](const Head& head, int64_t in, int64_t out) {
      CpuKernels().attend(head, projections.data_ptr<float>() + in, mixed.data_ptr<float>() + out);
    });
    context->save_for_backward({projections});
    context->saved_data = {{"heads", heads}, {"causal", causal}};
    return mixed;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const Tensor projections = context->get_saved_variables()[0], given = gradients[0].contiguous();
    const Tensor found = projections.new_empty(projections.sizes());
    auto& saved = context->saved_data;
    ForHeads(projections, saved["heads"].toInt(), saved["causal"].toBool(),
             [&](const Head& head, int64_t in, int64_t out) {
               CpuKernels().attend_backward(head, projections.data_ptr<float>() + in,
                                            given.data_ptr<float>() + out,
                                            found.data_ptr<float>() + in);
             });
    return {found, {}, {}};
  }
};

// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)

Tensor Linear(const Tensor& sequences, const Tensor& weight, const Tensor& bias) {
  return FitsDenseKernel(weight) ? FusedDense(sequences, weight, bias, /*relu=*/false)
                                 : at::linear(sequences, weight, bias);
}

}  // namespace

Tensor FusedDense(const Tensor& sequences, const Tensor& weight, const Tensor& bias, bool relu) {
  return DenseFunction::apply(sequences.flatten(0, 1).contiguous(), weight, bias, relu)
      .unflatten(0, {sequences.size(0), sequences.size(1)});
}

bool FitsDenseKernel(const Tensor& weight) {
  constexpr int64_t kMostWeights = 1 << 15;  // With their gradient, they stay in a core's cache.
  return weight.size(0) % kLine == 0 && weight.size(1) % kLine == 0 &&
         weight.numel() <= kMostWeights;
}

Tensor FusedTanhRecurrence(const Tensor& sequences, const Tensors& weights) {
  Tensor states = sequences.transpose(0, 1).contiguous();
  for (auto layer = weights.begin(); layer != weights.end(); layer += 4) {
    const Tensor inputs = Linear(states, layer[0], layer[2].add(layer[3]));
    states = RecurrenceFunction::apply(inputs.contiguous(), layer[1]);
  }
  return states.transpose(0, 1);
}

Tensor FusedSelfAttention(const Tensor& sequences, const Tensors& weights,
                          const model::Attention& attention) {
  const Tensor projections = Linear(sequences, weights[0], weights[1]).contiguous();
  return Linear(AttentionFunction::apply(projections, attention.heads, attention.causal),
                weights[2], weights[3]);
}

}  // namespace trainbench::worker::libtorch
