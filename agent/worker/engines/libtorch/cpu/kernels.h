// Single-threaded float kernels for the fusions of a CPU, free of torch. Images are [height, width,
// channels].
#pragma once

#include <cstdint>

namespace trainbench::worker::libtorch {

// Filters, units, inputs of dense layers and the widths of heads come in multiples of this.
inline constexpr int64_t kTileWidth = 16;
// The most steps and width of a head, whose attention weights then stay in the fastest cache.
inline constexpr int64_t kLargestHead = 64;

// A convolution of stride 1 over an image that is already padded. A tap is one weight of a filter,
// in the order [kernel, kernel, channels], and weights are [taps, filters].
struct ConvBlock {
  int64_t width;  // Of the padded input.
  int64_t channels;
  int64_t filters;
  int64_t out_height;  // Of the convolution, before any pool.
  int64_t out_width;
  int64_t taps;
  const int64_t* tap_offsets;  // Where each tap reads, from the first value of its window.
};

// Some rows of a dense layer's input.
struct DenseRows {
  int64_t count;
  int64_t inputs;
  int64_t units;
  bool relu;
};

// What their backward pass reads and writes.
struct DenseArrays {
  const float* inputs;
  const float* weights;  // [units, inputs].
  const float* outputs;  // Only ReLU reads them.
  const float* output_gradient;
  float* room;             // As large as the outputs.
  float* input_gradient;   // Optional.
  float* weight_gradient;  // This and the next are added to.
  float* bias_gradient;
};

// Some sequences of a batch that is stored as [steps, batch, units].
struct Sequences {
  int64_t steps;
  int64_t step_stride;  // batch * units.
  int64_t count;
  int64_t units;
};

// One head of one sequence's self-attention. The projections are [steps, 3, pitch], with queries,
// keys and values in turn, and the result is [steps, pitch].
struct Head {
  int64_t steps;
  int64_t width;
  int64_t pitch;  // heads * width.
  float scale;
  bool causal;
};

struct CpuKernels {
  void (*convolve)(const ConvBlock& block, const float* image, const float* weights, float* result);
  // With ReLU and a 2x2 max pool. For each pooled value, `winners` gets its place in the pool's
  // window, from 0 to 3, or -1 where ReLU cut it off.
  void (*conv_relu_pool)(const ConvBlock& block, const float* image, const float* weights,
                         const float* bias, float* pooled, int32_t* winners);
  // Writes the gradient of the convolution's output, and adds that of the bias.
  void (*unpool)(const ConvBlock& block, const float* pooled_gradient, const int32_t* winners,
                 float* gradient, float* bias_gradient);
  void (*add_weight_gradient)(const ConvBlock& block, const float* image, const float* gradient,
                              float* weight_gradient);

  // `strips` is [inputs, units], in strips of kTileWidth columns.
  void (*dense)(const DenseRows& dense, const float* inputs, const float* strips, const float* bias,
                float* outputs);
  void (*dense_backward)(const DenseRows& dense, const DenseArrays& arrays);

  // states[t] = tanh(inputs[t] + states[t - 1] * weights), from a zero state. The weights are in
  // strips of kTileWidth columns.
  void (*recur_tanh)(const Sequences& sequences, const float* inputs, const float* weights,
                     float* states);
  // Its gradient for `inputs`. `transposed` is the transpose of those weights, also in strips.
  void (*recur_tanh_backward)(const Sequences& sequences, const float* states,
                              const float* state_gradients, const float* transposed,
                              float* gradients);

  void (*attend)(const Head& head, const float* projections, float* result);
  void (*attend_backward)(const Head& head, const float* projections, const float* result_gradient,
                          float* gradients);
};

// On x86-64 the first need AVX2 and FMA, and the second AVX-512.
extern const CpuKernels kKernels256;
extern const CpuKernels kKernels512;
// The second again, with each vector in two AVX2 registers, so that any machine can test its tiles.
extern const CpuKernels kKernels512OnAvx2;

}  // namespace trainbench::worker::libtorch
