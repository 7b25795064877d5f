#pragma once

#include "agent/worker/engines/native/network.h"

namespace trainbench::worker::native {

// A network's whole output as the loss reads it. To classify, each row is a sample.
struct Output {
  const float* values;
  const float* targets;  // A reconstruction's input, laid out alike.
  float* gradient;       // The loss fills it.
  int64_t rows, width, pitch;
};

// Adds up the loss of classifying or reconstructing, and writes the gradient of its mean.
Tally ScoreOutput(const Setup& setup, const Output& out, const Samples& samples,
                  std::span<const int64_t> rows);

}  // namespace trainbench::worker::native
