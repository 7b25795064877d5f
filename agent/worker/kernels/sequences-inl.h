// The dense and recurrent layers of sequences, whose weights are small enough to stay in the cache.

inline void Dense(const DenseRows& dense, const float* inputs, const float* packed,
                  const float* bias, float* outputs) {
  MultiplyMatrices(dense.count, dense.units, dense.inputs, {inputs, dense.inputs, 1}, {packed},
                   {.c = outputs, .c_row = dense.units, .bias = bias, .relu = dense.relu});
}

inline void DenseBackward(const DenseRows& dense, const DenseArrays& arrays) {
  const int64_t count = dense.count, units = dense.units, inputs = dense.inputs;
  const float* gradient = arrays.output_gradient;
  if (dense.relu) {
    ActivateBackward({Function::kRelu}, nullptr, arrays.outputs, gradient, nullptr, count * units,
                     arrays.scratch);
    gradient = arrays.scratch;
  }
  AddRows(gradient, {count, units, units}, arrays.bias_gradient);
  MultiplyMatrices(
      units, inputs, count, {gradient, 1, units}, {arrays.inputs, inputs},
      {.c = arrays.weight_gradient, .c_row = inputs, .addend = arrays.weight_gradient});
  if (!arrays.input_gradient) return;
  MultiplyMatrices(count, inputs, units, {gradient, units, 1}, {arrays.weights, inputs},
                   {.c = arrays.input_gradient, .c_row = inputs});
}

// Computes out = addend + previous * packed. The first step has no `previous`.
inline void MultiplyStep(const Sequences& sequences, const float* previous, const float* packed,
                         const float* addend, float* out) {
  const int64_t units = sequences.units;
  if (previous) {
    MultiplyMatrices(sequences.count, units, units, {previous, units, 1}, {packed},
                     {.c = out, .c_row = units, .addend = addend});
  } else {
    std::copy_n(addend, sequences.count * units, out);
  }
}

inline void RecurTanh(const Sequences& sequences, const float* inputs, const float* packed,
                      float* states) {
  const float* previous = nullptr;
  for (int64_t step = 0; step < sequences.steps; ++step) {
    const int64_t at = step * sequences.step_stride;
    MultiplyStep(sequences, previous, packed, inputs + at, states + at);
    ActivateAll({Function::kTanh}, states + at, sequences.count * sequences.units, states + at);
    previous = states + at;
  }
}

inline void RecurTanhBackward(const Sequences& sequences, const float* states,
                              const float* state_gradients, const float* packed, float* gradients) {
  const float* previous = nullptr;
  for (int64_t step = sequences.steps - 1; step >= 0; --step) {
    const int64_t at = step * sequences.step_stride;
    MultiplyStep(sequences, previous, packed, state_gradients + at, gradients + at);
    ActivateBackward({Function::kTanh}, nullptr, states + at, gradients + at, nullptr,
                     sequences.count * sequences.units, gradients + at);
    previous = gradients + at;
  }
}
