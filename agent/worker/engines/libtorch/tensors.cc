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

}  // namespace

Tensor AsTensor(const Array& array) {
  return at::from_blob(
      array.values.get(), array.shape, [owner = array.values](void* /*values*/) {},
      at::TensorOptions(kScalarTypes[static_cast<size_t>(array.type)]));
}

Arrays ToArrays(const Tensors& tensors) { return Mapped(tensors, ToArray); }

WeightsDigest DigestOf(const Tensors& weights) {
  WeightsDigest digest;
  for (const Tensor& weight : weights) {
    const Array values = ToArray(weight);
    digest.hash = Hash(std::span(values.values.get(), values.Bytes()), digest.hash);
    for (const Tensor& part : AsTensor(values).flatten().split(1 << 20)) {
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

}  // namespace trainbench::worker::libtorch
