// The activation functions of single values, for plain loops on a CPU or a GPU.
#pragma once

#include <cmath>

#include "common/model/model.h"

#ifdef __CUDACC__
#define TRAINBENCH_ANYWHERE __host__ __device__
#else
#define TRAINBENCH_ANYWHERE
#endif

namespace trainbench::worker {

TRAINBENCH_ANYWHERE inline float NormalShareBelow(float x) {
  return 0.5F * (1 + erff(x * 0.70710678F));
}

TRAINBENCH_ANYWHERE inline float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

// GELU's tanh form is x * Sigmoid(x * (kGeluLinear + kGeluCubic * x * x)).
inline constexpr float kGeluLinear = 1.5957691216F, kGeluCubic = kGeluLinear * 0.044715F;

TRAINBENCH_ANYWHERE inline float Activate(model::Activation function, float x) {
  switch (function.function) {
    case model::Function::kRelu:
    case model::Function::kLeakyRelu:
      return x < 0 ? static_cast<float>(function.slope) * x : x;
    case model::Function::kGelu:
      return x * NormalShareBelow(x);
    case model::Function::kTanh:
      return tanhf(x);
    case model::Function::kSilu:
      return x * Sigmoid(x);
    case model::Function::kGeluTanh:
      return x * Sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
    case model::Function::kSigmoid:
      break;
  }
  return Sigmoid(x);
}

// Returns the derivative at x, where the function's value is y.
TRAINBENCH_ANYWHERE inline float Derivative(model::Activation function, float x, float y) {
  switch (function.function) {
    case model::Function::kRelu:
    case model::Function::kLeakyRelu:
      return x > 0 ? 1 : static_cast<float>(function.slope);
    case model::Function::kGelu:
      return NormalShareBelow(x) + x * 0.39894228F * expf(-x * x / 2);
    case model::Function::kTanh:
      return 1 - y * y;
    case model::Function::kSilu:
      return Sigmoid(x) + y * (1 - Sigmoid(x));
    case model::Function::kGeluTanh: {
      const float gate = Sigmoid(x * (kGeluLinear + kGeluCubic * x * x));
      return gate + y * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x);
    }
    case model::Function::kSigmoid:
      break;
  }
  return y * (1 - y);
}

}  // namespace trainbench::worker
