// The fastest matrix products that a CPU has.
#pragma once

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/device.h"

namespace trainbench::worker::libtorch {

// Multiplies by a matrix that oneDNN has laid out beforehand, which saves it a fifth of its time.
class PackedMatrix {
 public:
  // Whether oneDNN is there, and computes in that type on this processor.
  static bool Has(at::ScalarType type);

  // It will multiply matrices of so many rows.
  PackedMatrix(const Tensor& right, int64_t rows);

  Tensor MultiplyFromLeft(const Tensor& left) const;

 private:
  Tensor packed_;
};

// Measures what MFU on a CPU is a share of. Each thread multiplies alone and in its own caches, so
// the result holds however ranks divide the cores. It takes the best of the libraries at hand.
std::unique_ptr<Ceiling> MakeCpuPeak(const Spec& spec);

}  // namespace trainbench::worker::libtorch
