#include "agent/worker/engines/libtorch/gpu/functions.h"

#include <ATen/ops/linear.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/gpu/kernels.h"
#include "agent/worker/kernels/memory.h"

namespace trainbench::worker::libtorch {
namespace {

// Each thread gets one vector of a row, if there are enough.
gpu::Grid BlockForEach(int64_t rows, int64_t width) {
  const int64_t threads = DivideUp(width, gpu::kVector * gpu::kWarp) * gpu::kWarp;
  return {rows, static_cast<int>(std::min<int64_t>(threads, gpu::kMostThreads))};
}

// Returns the values such that kernels can load them as vectors.
Tensor Vectors(const Tensor& x) {
  const Tensor values = x.detach().contiguous();
  const bool aligned = reinterpret_cast<uintptr_t>(values.data_ptr()) % alignof(gpu::Vector) == 0;
  return aligned ? values : values.clone();
}

}  // namespace

bool FitsGpuKernels(const LayerOptions& options, int64_t width) {
  return options.gpu && options.low_type != at::kHalf && width % gpu::kVector == 0 &&
         width <= gpu::CrossEntropy::kMostWidth;
}

// A narrower row would not keep one warp busy.
bool FitsGpuNorm(const LayerOptions& options, int64_t width) {
  return FitsGpuKernels(options, width) && width >= gpu::kWarp * gpu::kVector;
}

bool HasWideGpuProducts(const LayerOptions& options) {
  return options.gpu && options.low_type == at::kBFloat16 &&
         options.gpu->Computes(Precision::kBf16);
}

Tensor LinearOnGpu(Device& gpu, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const auto low = [](const Tensor& it) { return it.detach().to(at::kBFloat16); };
  const Tensor rows = low(x).reshape({-1, x.size(-1)}).contiguous(), factor = low(weight);
  const Tensor y = at::linear(rows, factor, bias.defined() ? low(bias) : bias);
  const std::vector<int64_t> shape = x.sizes().vec();
  std::vector<int64_t> result_shape = shape;
  result_shape.back() = weight.size(0);
  return WithNeededGradients(
      y.view(result_shape), Defined({x, weight, bias}),
      [&gpu, rows, factor, shape](const Tensor& gradient, const Needed& needed) {
        const Tensor dy = gradient.reshape({rows.size(0), -1}).contiguous();
        Tensors found(needed.size());
        if (needed[0]) found[0] = dy.mm(factor).view(shape);
        if (needed[1]) {
          found[1] = factor.new_empty(factor.sizes(), at::kFloat);
          gpu.SumOuterProducts(dy, rows, /*adds=*/false, found[1]);
        }
        if (needed.size() > 2 && needed[2]) found[2] = dy.sum(0, false, at::kFloat);
        return found;
      });
}

Tensor NormOnGpu(Device& gpu, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 double epsilon, at::ScalarType result_type) {
  const Tensor values = Vectors(x.detach().to(at::kFloat));
  const int64_t rows = RowsOf(x), width = x.size(-1);
  const Tensor y = values.new_empty(x.sizes(), result_type),
               statistics = values.new_empty({rows, 2});
  const gpu::Norm norm{static_cast<int>(width), static_cast<float>(epsilon),
                       FloatsOf(values),        FloatsOf(weight),
                       FloatsOf(bias),          RealsOf(y),
                       FloatsOf(statistics)};
  gpu.Launch({BlockForEach(rows, width), norm}, {values, y, statistics});
  return WithGradient(y, Defined({x, weight, bias}), [=, &gpu](const Tensor& gradient) {
    // So many blocks fill a large GPU, and their sums are still small beside the rows.
    const int64_t blocks = std::min<int64_t>(rows, 1024);
    const Tensor dy = Vectors(gradient), dx = values.new_empty(values.sizes());
    const Tensor sums = values.new_empty({blocks, norm.bias ? 2 : 1, width});
    gpu.Launch({BlockForEach(blocks, width),
                gpu::NormGradient{norm, rows, RealsOf(dy), FloatsOf(dx), FloatsOf(sums)}},
               {values, statistics, dy, dx, sums});
    Tensors found = sums.sum(0).unbind();
    found.insert(found.begin(), dx);
    return found;
  });
}

Tensor RotationOnGpu(Device& gpu, const Tensor& projections, int64_t heads, const Tensor& cosines,
                     const Tensor& sines) {
  const auto turn = [=, &gpu](const Tensor& given, float direction) {
    Tensor all = Vectors(given);
    const int half = cosines.size(1);
    const gpu::Rotate rotate{static_cast<int>(all.size(1)),
                             static_cast<int>(heads),
                             half,
                             static_cast<int>(cosines.size(0)),
                             direction,
                             FloatsOf(cosines),
                             FloatsOf(sines),
                             RealsOf(all)};
    gpu.Launch({BlockForEach(all.size(0), heads * half), rotate}, {all});
    return all;
  };
  return WithGradient(turn(projections, 1), {projections},
                      [turn](const Tensor& gradient) { return Tensors{turn(gradient, -1)}; });
}

Tensor GateOnGpu(Device& gpu, model::Activation function, const Tensor& x) {
  const Tensor values = Vectors(x);
  const int width = x.size(-1) / 2;
  const auto launch = [=, &gpu](const Tensor& dy) {
    Tensor result = EmptyWithWidth(values, dy.defined() ? 2 * width : width, values.scalar_type());
    gpu.Launch({BlockForEach(RowsOf(values), width),
                gpu::Gate{function, width, RealsOf(values), RealsOf(dy), RealsOf(result)}},
               {values, dy, result});
    return result;
  };
  return WithGradient(launch({}), {x}, [launch](const Tensor& gradient) {
    return Tensors{launch(Vectors(gradient))};
  });
}

std::pair<Tensor, Tensor> CrossEntropyOnGpu(Device& gpu, const Tensor& logits, const Tensor& labels,
                                            const Tensor& factors) {
  const Tensor losses = factors.new_empty(labels.sizes()),
               guesses = labels.new_empty(labels.sizes());
  const gpu::CrossEntropy score{static_cast<int>(logits.size(1)),
                                RealsOf(logits),
                                labels.data_ptr<int64_t>(),
                                FloatsOf(factors),
                                FloatsOf(losses),
                                guesses.data_ptr<int64_t>()};
  gpu.Launch({BlockForEach(logits.size(0), logits.size(1)), score},
             {logits, labels, factors, losses, guesses});
  return {losses, guesses};
}

void UpdateOnGpu(Device& gpu, const model::Optimizer& settings, const UpdateTensors& tensors) {
  constexpr int kThreads = 256;
  gpu::Update update{.rule = UpdateRule(settings, /*step=*/INT64_MAX),
                     .log_beta1 = static_cast<float>(std::log(settings.beta1)),
                     .log_beta2 = static_cast<float>(std::log(settings.beta2)),
                     .steps = FloatsOf(tensors.steps),
                     .divisor = FloatsOf(tensors.divisor),
                     .skip = FloatsOf(tensors.skip)};
  Tensors passing = tensors.gradients;
  passing.push_back(tensors.divisor);
  int blocks = 0;
  for (size_t i = 0; i < tensors.weights.size(); ++i) {
    const Tensor& weight = tensors.weights[i];
    TORCH_CHECK(weight.is_contiguous() && tensors.gradients[i].is_contiguous(),
                "a gradient is not laid out as its weight is");
    const auto own = [i](const Tensors& all) { return all.empty() ? nullptr : FloatsOf(all[i]); };
    update.parts[update.part_count++] = {own(tensors.weights),
                                         own(tensors.gradients),
                                         own(tensors.means),
                                         own(tensors.squares),
                                         weight.numel(),
                                         blocks,
                                         weight.dim() >= 2 ? update.rule.kept : 1};
    blocks += DivideUp(weight.numel(), gpu::Update::kBlockValues);
    if (update.part_count < gpu::Update::kMostParts && i + 1 < tensors.weights.size()) continue;
    gpu.Launch({{std::exchange(blocks, 0), kThreads}, update}, passing);
    update.part_count = 0;
  }
}

}  // namespace trainbench::worker::libtorch
