#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "agent/worker/kernels/kernels.h"

namespace trainbench::worker::slide {

// A matrix of weights of which a step trains only some rows. A row's gradient and optimizer state
// lie beside it, so that they come from memory together.
class Rows {
 public:
  // `columns` is padded to whole lines. The kernels must outlive it.
  Rows(int64_t rows, int64_t columns, const Kernels& kernels);

  int64_t Columns() const { return columns_; }
  int64_t Pitch() const { return kArrays * columns_; }
  float* Row(int64_t row) const { return memory_.Data() + row * Pitch(); }
  ChosenRows Chosen(std::span<const int32_t> rows) const {
    return {rows, memory_.Data(), Pitch(), columns_};
  }
  void Zero() { memory_.Zero(); }

  // Adds factors[i] * x to the gradient of rows[i], and appends those that no thread has touched
  // since their last update. Threads call it at once and without locks (HOGWILD), so of two
  // additions to one row at one moment, one may be lost.
  void AddGradients(std::span<const int32_t> rows, const float* factors, const float* x,
                    std::vector<int32_t>& touched);
  // Applies and clears the gradients of what the thread has touched, and forgets those.
  void Update(const UpdateRule& rule, std::vector<int32_t>& touched);

 private:
  static constexpr int64_t kArrays = 4;  // Weights, gradients, means and squares.

  const Kernels& kernels_;
  int64_t columns_;
  Floats memory_;
  std::vector<std::atomic<bool>> touched_;
};

}  // namespace trainbench::worker::slide
