#pragma once

#include "agent/worker/engines/libtorch/cpu/tiles-inl.h"

namespace trainbench::worker::libtorch {
namespace {

inline void Dense(const DenseRows& dense, const float* inputs, const float* strips,
                  const float* bias, float* outputs) {
  Multiply(dense.count, dense.units, dense.inputs, {inputs, dense.inputs, 1},
           {strips, kTileWidth, dense.inputs * kTileWidth},
           [=](int64_t row, int64_t column, Floats sums) {
             sums += Load(bias + column);
             Store(outputs + row * dense.units + column, dense.relu ? (sums < 0 ? 0 : sums) : sums);
           });
}

inline void DenseBackward(const DenseRows& dense, const DenseArrays& arrays) {
  const int64_t units = dense.units, inputs = dense.inputs;
  const float* gradient = dense.relu ? arrays.room : arrays.output_gradient;
  for (int64_t column = 0; column < units; column += kLanes) {
    Floats sum = Load(arrays.bias_gradient + column);
    for (int64_t at = column; at < dense.count * units; at += units) {
      Floats value = Load(arrays.output_gradient + at);
      if (dense.relu) Store(arrays.room + at, value = Load(arrays.outputs + at) <= 0 ? 0 : value);
      sum += value;
    }
    Store(arrays.bias_gradient + column, sum);
  }
  Multiply(units, inputs, dense.count, {gradient, 1, units}, {arrays.inputs, inputs},
           [inputs, all = arrays.weight_gradient](int64_t row, int64_t column, Floats sums) {
             float* to = all + row * inputs + column;
             Store(to, Load(to) + sums);
           });
  if (!arrays.input_gradient) return;
  Product(dense.count, inputs, units, {gradient, units, 1}, {arrays.weights, inputs},
          arrays.input_gradient, inputs);
}

}  // namespace
}  // namespace trainbench::worker::libtorch
