#include "agent/worker/engines/libtorch/tensors.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "common/base/ranges.h"

namespace trainbench::worker::libtorch {
namespace {

// These are in the order of Type.
constexpr std::array kScalarTypes = {at::kByte, at::kLong, at::kFloat, at::kDouble};

Array ToArray(const Tensor& tensor) {
  const auto* known = std::ranges::find(kScalarTypes, tensor.scalar_type());
  const Type type =
      known == kScalarTypes.end() ? Type::kFloat : static_cast<Type>(known - kScalarTypes.begin());
  Array array = Array::Allocate(type, tensor.sizes().vec());
  AsTensor(array).copy_(tensor.detach());
  return array;
}

bool IsFloatArray(const Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_contiguous() && tensor.scalar_type() == at::kFloat;
}

}  // namespace

Tensor AsTensor(const Array& array) {
  return at::from_blob(
      array.values.get(), array.shape, [owner = array.values](void* /*values*/) {},
      at::TensorOptions(kScalarTypes[static_cast<size_t>(array.type)]));
}

Arrays ToArrays(const Tensors& tensors) { return Mapped(tensors, ToArray); }

void LoadInitialValues(const Job& job, size_t network, size_t parameter, const Tensor& weight) {
  const std::string& name = job.model.networks[network].parameters[parameter].name;
  if (!IsFloatArray(weight) || job.spec.probe.Given("weights/" + name)) {
    weight.copy_(AsTensor(InitialValues(job, network, parameter)));
    return;
  }
  model::FillInitialValues(job.model, network, parameter, job.spec.seed,
                           std::span(weight.data_ptr<float>(), weight.numel()));
  NoteProgress();
}

WeightsDigest DigestOf(const Tensors& weights) {
  WeightsDigest digest;
  for (const Tensor& weight : weights) {
    const Tensor values = IsFloatArray(weight) ? weight.detach() : AsTensor(ToArray(weight));
    digest.hash = Hash(std::span(static_cast<const std::byte*>(values.data_ptr()), values.nbytes()),
                       digest.hash);
    for (const Tensor& part : values.flatten().split(1 << 20)) {
      digest.checksum += part.abs().sum(at::kDouble).item<double>();
    }
    NoteProgress();
  }
  return digest;
}

std::optional<at::ScalarType> LowType(const Spec& spec) {
  if (!IsHalf(spec.precision)) return std::nullopt;
  return spec.precision == Precision::kBf16 ? at::kBFloat16 : at::kHalf;
}

Reals RealsOf(const Tensor& tensor) {
  return tensor.defined() ? Reals{tensor.data_ptr(), tensor.scalar_type() == at::kBFloat16}
                          : Reals();
}

float* FloatsOf(const Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

Tensors Defined(const Tensors& tensors) {
  Tensors defined;
  std::ranges::copy_if(tensors, std::back_inserter(defined), &Tensor::defined);
  return defined;
}

int64_t RowsOf(const Tensor& all) { return all.numel() / all.size(-1); }

Tensor EmptyWithWidth(const Tensor& like, int64_t width, at::ScalarType type) {
  std::vector<int64_t> shape = like.sizes().vec();
  shape.back() = width;
  return like.new_empty(shape, type);
}

}  // namespace trainbench::worker::libtorch
