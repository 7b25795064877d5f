#pragma once

#include "agent/worker/engines/libtorch/cpu/tiles-inl.h"

namespace trainbench::worker::libtorch {
namespace {

// As e / (e + 2) with e = exp(2x) - 1, which is within a few units in the last place even near 0.
inline Floats Tanh(Floats x) {
  x = x > 10 ? 10 : x;
  const Exponential power(2 * (x < -10 ? -10 : x));
  const Floats e = power.scale * power.excess + (power.scale - 1);
  return e / (e + 2);
}

// Calls finish(index, sums) for all of `previous` times `weights`; zeros if there is no `previous`.
template <typename Finish>
void MultiplyStep(const Sequences& sequences, const float* previous, const float* weights,
                  Finish finish) {
  const int64_t units = sequences.units;
  Multiply(sequences.count, units, previous ? units : 0, {previous, units, 1},
           {weights, kTileWidth, units * kTileWidth},
           [=](int64_t row, int64_t column, Floats sums) { finish(row * units + column, sums); });
}

inline void RecurTanh(const Sequences& sequences, const float* inputs, const float* weights,
                      float* states) {
  for (int64_t step = 0; step < sequences.steps; ++step) {
    const int64_t now = step * sequences.step_stride;
    const float* previous = step > 0 ? states + now - sequences.step_stride : nullptr;
    MultiplyStep(sequences, previous, weights, [=](int64_t at, Floats sums) {
      Store(states + now + at, Load(inputs + now + at) + sums);
    });
    for (int64_t at = now; at < now + sequences.count * sequences.units; at += kLanes) {
      Store(states + at, Tanh(Load(states + at)));
    }
  }
}

inline void RecurTanhBackward(const Sequences& sequences, const float* states,
                              const float* state_gradients, const float* transposed,
                              float* gradients) {
  for (int64_t step = sequences.steps - 1; step >= 0; --step) {
    const int64_t now = step * sequences.step_stride;
    const float* next =
        step + 1 < sequences.steps ? gradients + now + sequences.step_stride : nullptr;
    MultiplyStep(sequences, next, transposed, [=](int64_t at, Floats sums) {
      const Floats state = Load(states + now + at);
      Store(gradients + now + at, (Load(state_gradients + now + at) + sums) * (1 - state * state));
    });
  }
}

}  // namespace
}  // namespace trainbench::worker::libtorch
