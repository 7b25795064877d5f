#include "agent/worker/engines/libtorch/head_loss.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/fused.h"
#include "agent/worker/kernels/memory.h"
#include "common/model/memory.h"

namespace trainbench::worker::libtorch {
namespace {

// Returns the values in `type`, with `fill` in further rows up to `rows`.
Tensor CastAndPad(const Tensor& values, at::ScalarType type, int64_t rows, double fill) {
  if (rows == values.size(0)) return values.to(type);
  std::vector<int64_t> shape = values.sizes().vec();
  shape[0] = rows;
  Tensor padded = values.new_empty(shape, type);
  padded.slice(0, 0, values.size(0)).copy_(values);
  padded.slice(0, values.size(0)).fill_(fill);
  return padded;
}

// Does what CrossEntropyOnCpu does, on any device.
std::pair<Tensor, Tensor> CrossEntropy(Tensor& logits, const Tensor& labels, const Tensor& factors,
                                       const LayerOptions& options) {
  if (HasCpuKernels(options)) return CrossEntropyOnCpu(logits, labels, factors);
  if (FitsGpuKernels(options, logits.size(1)))
    return CrossEntropyOnGpu(*options.gpu, logits, labels, factors);
  const at::ScalarType wide = factors.scalar_type();
  const Tensor places = labels.unsqueeze(1);
  const auto [largest, best] = logits.max(1, /*keepdim=*/true);
  const Tensor gaps = largest.to(wide).sub(logits.gather(1, places));
  Tensor chances = logits.to(wide);
  at::_softmax_out(chances, chances, 1, /*half_to_float=*/false);
  // A label's chance may underflow, but the largest cannot.
  const Tensor losses = gaps.sub(chances.gather(1, best).log_());
  chances.scatter_add_(1, places, at::full_like(losses, -1));
  at::mul_out(logits, chances, factors.unsqueeze(1));
  return {losses.squeeze(1), best.squeeze(1)};
}

// Writes a * b + bias to the result. The bias is optional.
void Multiply(const Tensor& a, const Tensor& b, const Tensor& bias, Tensor result,
              const LayerOptions& options) {
  if (HasOwnProducts(options)) {
    MultiplyOnCpu(a, b, bias, /*adds=*/false, result);
  } else if (bias.defined()) {
    at::addmm_out(result, bias, a, b);
  } else {
    at::mm_out(result, a, b);
  }
}

// Adds a * b to the sum, which has the weights' type. An undefined sum is zero.
void AddProduct(Tensor& sum, const Tensor& a, const Tensor& b, const LayerOptions& options) {
  const bool adds = sum.defined();
  if (HasOwnProducts(options)) {
    if (!adds) sum = a.new_empty({a.size(0), b.size(1)}, options.weights);
    MultiplyOnCpu(a, b, /*bias=*/{}, adds, sum);
  } else if (HasWideGpuProducts(options)) {
    if (!adds) sum = a.new_empty({a.size(0), b.size(1)}, at::kFloat);
    options.gpu->SumOuterProducts(a.t(), b, adds, sum);
  } else if (!adds) {
    sum = a.mm(b).to(options.weights);
  } else if (a.scalar_type() == sum.scalar_type()) {
    sum.addmm_(a, b);
  } else {
    sum.add_(a.mm(b));
  }
}

}  // namespace

Score ScoreInChunks(const Tensor& hidden, const Tensors& head, const Tensor& labels,
                    const Tensor& seed, const LayerOptions& options, const PhaseMark& mark) {
  std::optional<at::NoGradGuard> no_grad(std::in_place);
  const at::ScalarType wide = head[0].scalar_type(), type = options.low_type.value_or(wide);
  const int64_t vocabulary = head[0].size(0);
  // Tensor cores are several times slower on a size such as GPT-2's 50,257.
  const int64_t columns =
      options.on_cpu || type == wide ? vocabulary : DivideUp(vocabulary, 64) * 64;
  const Tensor weight = CastAndPad(head[0], type, columns, 0);
  Tensor bias = head.size() > 1 ? head[1] : Tensor();
  if (!bias.defined() && columns > vocabulary) bias = head[0].new_zeros({vocabulary});
  if (bias.defined())
    bias = CastAndPad(bias, HasOwnProducts(options) ? wide : type, columns, -INFINITY);

  const Tensor x = hidden.flatten(0, 1).to(type).contiguous(),
               targets = labels.flatten().clamp_min(0);
  const Tensor scored = labels.flatten().ne(kUnscored).to(wide);
  const Tensor factors = seed.defined() ? scored.mul(seed) : scored;
  const int64_t rows = x.size(0), step = model::TokensInChunk(rows, vocabulary, options.on_cpu);
  const Tensor buffer = x.new_empty({step, columns});
  const Tensor for_x = seed.defined() ? x.new_empty(x.sizes()) : Tensor();
  Tensor for_weight, for_bias;
  Tensors losses, guesses;
  for (int64_t first = 0; first < rows; first += step) {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, first + step); };
    Tensor logits = buffer.slice(0, 0, rows - first);
    Multiply(part(x), weight.t(), bias, logits, options);
    std::tie(losses.emplace_back(), guesses.emplace_back()) =
        CrossEntropy(logits, part(targets), part(factors), options);
    NoteProgress();
    if (!seed.defined()) continue;
    if (mark) mark(StepPhase::kForward);
    Multiply(logits, weight, /*bias=*/{}, part(for_x), options);
    AddProduct(for_weight, logits.t(), part(x), options);
    if (head.size() > 1)
      for_bias =
          first == 0 ? logits.sum(0, false, wide) : for_bias.add_(logits.sum(0, false, wide));
    if (mark) mark(StepPhase::kBackward);
  }
  Score score{at::cat(losses).mul_(scored).sum(), at::cat(guesses).view(labels.sizes())};
  if (!seed.defined()) return score;

  Tensors inputs = {hidden},
          gradients = {for_x.view(hidden.sizes()), for_weight.slice(0, 0, vocabulary)};
  inputs.insert(inputs.end(), head.begin(), head.end());
  if (head.size() > 1) gradients.push_back(for_bias.slice(0, 0, vocabulary));
  no_grad.reset();
  score.loss =
      WithGradient(score.loss, inputs, [gradients](const Tensor& /*seed*/) { return gradients; });
  return score;
}

}  // namespace trainbench::worker::libtorch
