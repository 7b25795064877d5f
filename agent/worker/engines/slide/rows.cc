#include "agent/worker/engines/slide/rows.h"

#include <algorithm>

namespace trainbench::worker::slide {

Rows::Rows(int64_t rows, int64_t columns, const Kernels& kernels)
    : kernels_(kernels), columns_(Padded(columns)), memory_(rows * Pitch()), touched_(rows) {}

void Rows::AddGradients(std::span<const int32_t> rows, const float* factors, const float* x,
                        std::vector<int32_t>& touched) {
  for (const int32_t row : rows) {
    std::atomic<bool>& flag = touched_[row];
    if (flag.load(std::memory_order_relaxed)) continue;
    if (!flag.exchange(true, std::memory_order_relaxed)) touched.push_back(row);
  }
  kernels_.scatter_rows({rows, memory_.Data() + columns_, Pitch(), columns_}, factors, x);
}

void Rows::Update(const UpdateRule& rule, std::vector<int32_t>& touched) {
  constexpr size_t kRowsAhead = 2;
  for (size_t i = 0; i < touched.size(); ++i) {
    if (i + kRowsAhead < touched.size()) {
      const float* later = Row(touched[i + kRowsAhead]);
      for (int64_t at = 0; at < Pitch(); at += kLine) __builtin_prefetch(later + at);
    }
    float *const weights = Row(touched[i]), *const gradients = weights + columns_;
    kernels_.update(rule,
                    {weights, gradients, nullptr, weights + 2 * columns_, weights + 3 * columns_},
                    columns_);
    std::fill_n(gradients, columns_, 0.0F);
    touched_[touched[i]].store(false, std::memory_order_relaxed);
  }
  touched.clear();
}

}  // namespace trainbench::worker::slide
