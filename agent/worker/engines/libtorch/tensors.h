#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "agent/worker/engine.h"
#include "agent/worker/kernels/reals.h"

namespace trainbench::worker::libtorch {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// Shares the array's values, and keeps them alive.
Tensor AsTensor(const Array& array);

// Returns row-major copies on the host. Narrower floating-point types become float.
Arrays ToArrays(const Tensors& tensors);

// Gives a weight its first values, without a copy of them where it can.
void LoadInitialValues(const Job& job, size_t network, size_t parameter, const Tensor& weight);

WeightsDigest DigestOf(const Tensors& weights);

// Returns the type that autocast lowers to, if the spec asks for one.
std::optional<at::ScalarType> LowType(const Spec& spec);

// An undefined tensor gives no array.
Reals RealsOf(const Tensor& tensor);
float* FloatsOf(const Tensor& tensor);

// Returns those of the tensors that are defined.
Tensors Defined(const Tensors& tensors);

// A row is as wide as the last dimension.
int64_t RowsOf(const Tensor& all);
Tensor EmptyWithWidth(const Tensor& like, int64_t width, at::ScalarType type);

}  // namespace trainbench::worker::libtorch
