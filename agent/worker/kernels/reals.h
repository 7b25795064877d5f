#pragma once

#include <cstdint>

namespace trainbench::worker {

// An array of floats or of bfloat16, or none. Kernels compute in float either way.
struct Reals {
  Reals(const float* floats = nullptr) : data(const_cast<float*>(floats)) {}
  Reals(void* values, bool is_bf16) : data(values), bf16(is_bf16) {}

  explicit operator bool() const { return data != nullptr; }
  // An absent array stays so.
  Reals operator+(int64_t offset) const {
    return {data ? static_cast<char*>(data) + offset * (bf16 ? 2 : 4) : nullptr, bf16};
  }

  void* data;
  bool bf16 = false;
};

}  // namespace trainbench::worker
