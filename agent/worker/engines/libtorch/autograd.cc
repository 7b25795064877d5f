#include "agent/worker/engines/libtorch/autograd.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <numeric>

namespace trainbench::worker::libtorch {
namespace {

using torch::autograd::AutogradContext;

struct Closure : torch::CustomClassHolder {
  Tensor output;
  size_t inputs = 0;
  PartialBackward backward;
};

// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param): autograd's form.
struct ClosureFunction : torch::autograd::Function<ClosureFunction> {
  static Tensor forward(AutogradContext* context, at::TensorList /*inputs*/,
                        c10::intrusive_ptr<Closure> closure) {
    context->saved_data["closure"] = c10::IValue::make_capsule(closure);
    return std::exchange(closure->output, {});
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const auto closure =
        c10::static_intrusive_pointer_cast<Closure>(context->saved_data["closure"].toCapsule());
    Needed needed;
    for (size_t i = 0; i < closure->inputs; ++i) needed.push_back(context->needs_input_grad(i));
    Tensors found = std::exchange(closure->backward, nullptr)(gradients[0], needed);
    // Autograd adds gradients in place only if they are not views.
    for (Tensor& one : found) {
      if (one.defined() && one.is_view()) one = one.variable_data();
    }
    found.emplace_back();
    return found;
  }
};
// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)

}  // namespace

Tensor WithGradient(const Tensor& output, const Tensors& inputs, Backward backward) {
  return WithNeededGradients(
      output, inputs,
      [backward = std::move(backward)](const Tensor& gradient, const Needed& /*needed*/) {
        return backward(gradient);
      });
}

Tensor WithNeededGradients(const Tensor& output, const Tensors& inputs, PartialBackward backward) {
  const auto closure = c10::make_intrusive<Closure>();
  closure->inputs = inputs.size();
  closure->output = output.variable_data();
  closure->backward = std::move(backward);
  return ClosureFunction::apply(at::TensorList(inputs), closure);
}

Tensor Recomputed(const std::function<Tensor(const Tensors&, bool)>& compute, const Tensors& inputs,
                  const Tensors& weights) {
  Tensor output;
  {
    const at::NoGradGuard no_grad;
    output = compute(inputs, /*again=*/false);
  }
  Tensors all = inputs;
  all.insert(all.end(), weights.begin(), weights.end());
  return WithGradient(
      output, all, [compute, all, count = std::ssize(inputs)](const Tensor& gradient) {
        const at::AutoGradMode with_gradients(true);
        Tensors leaves = all, wanted;
        for (int64_t i = 0; i < count; ++i)
          leaves[i] = all[i].detach().set_requires_grad(all[i].requires_grad());
        std::ranges::copy_if(leaves, std::back_inserter(wanted), &Tensor::requires_grad);
        // The weights' gradients are returned, so that their exchange starts as it always does.
        Tensors found = torch::autograd::grad(
            {compute({leaves.begin(), leaves.begin() + count}, /*again=*/true)}, wanted,
            {gradient});
        auto next = found.begin();
        for (Tensor& leaf : leaves) leaf = leaf.requires_grad() ? std::move(*next++) : Tensor();
        return leaves;
      });
}

JoinedWeights::JoinedWeights(Tensors parts) : parts_(std::move(parts)) {
  if (parts_.empty()) return;
  for (const Tensor& part : parts_) rows_.push_back(part.size(0));
  std::vector<int64_t> shape = parts_[0].sizes().vec();
  shape[0] = std::reduce(rows_.begin(), rows_.end());
  whole_ = parts_[0].detach().new_empty(shape);
  for (size_t i = 0; const Tensor& place : whole_.split_with_sizes(rows_))
    parts_[i++].set_data(place);
}

Tensor JoinedWeights::Whole(std::optional<at::ScalarType> type) const {
  if (parts_.empty()) return {};
  const at::ScalarType own = whole_.scalar_type();
  return WithGradient(whole_.to(type.value_or(own)), parts_,
                      [rows = rows_, own](const Tensor& gradient) {
                        return gradient.to(own).split_with_sizes(rows);
                      });
}

}  // namespace trainbench::worker::libtorch
