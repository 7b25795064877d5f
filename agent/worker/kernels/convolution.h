// Convolutions of any size as products of matrices, on all threads.
#pragma once

#include "agent/worker/kernels/team.h"

namespace trainbench::worker {

// How windows slide along one side of an image.
struct Side {
  int64_t in, out;
  int64_t kernel, stride, pad;
};

// Returns the windows of an image that is [height, width, channels], with a run for each pixel.
Runs WindowsOf(const Side& down, const Side& across, int64_t channels);

// Images are [batch, height, width, channels], and weights [filters, kernel, kernel, channels].
class Convolution {
 public:
  Convolution(const Side& down, const Side& across, int64_t channels, int64_t filters, bool bf16);

  // The bias is optional.
  void Forward(const Team& team, int64_t batch, Reals x, const float* weight, const float* bias,
               Reals y) const;
  void InputGradient(const Team& team, int64_t batch, Reals dy, const float* weight,
                     Reals dx) const;
  void WeightGradient(const Team& team, int64_t batch, Reals x, Reals dy, float* dweight) const;

 private:
  // The input's pixels that have one remainder by the stride are read by the same taps.
  struct Phase {
    Runs pixels;
    Runs readers;  // For each pixel, the output's pixel that reads it with each tap.
    Runs weights;  // For each tap and filter, its channels.
  };

  Phase PhaseOf(int64_t top, int64_t left) const;
  int64_t Pixels() const { return down_.out * across_.out; }
  int64_t Depth() const { return down_.kernel * across_.kernel * channels_; }
  int64_t ImageSize() const { return down_.in * across_.in * channels_; }
  Matrix WindowsIn(Reals x) const;

  Side down_, across_;
  int64_t channels_, filters_;
  bool bf16_;
  bool pointwise_;  // Each pixel is its own window, so the images are matrices as they are.
  Runs windows_;
  std::vector<Phase> phases_;
};

}  // namespace trainbench::worker
