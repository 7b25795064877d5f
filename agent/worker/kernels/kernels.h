// The vector kernels of all CPU engines. They run on the calling thread. Counts, columns, filters
// and units are multiples of kLine, unless a comment says "any".
#pragma once

#include <cstdint>
#include <span>

#include "agent/worker/kernels/matrices.h"
#include "agent/worker/kernels/memory.h"
#include "agent/worker/kernels/update_rule.h"
#include "common/model/model.h"

namespace trainbench::worker {

// `depth` steps of a product's sum, which start at these offsets in its two factors.
struct Segment {
  int64_t a = 0;
  int64_t b = 0;
  int64_t depth = 0;
};

// The depth at which a panel of b still stays in the fastest cache. No segment may be deeper.
inline constexpr int64_t kMostDepth = 192;

// c[m, n] = bias[n] + addend[m, n] + the sum over all segments s and their steps k of
//           a[s.a + m * a_row + k * a_step] * b[s.b + k * b_step + n].
// It serves all three passes of convolutions, dense and recurrent layers.
struct Product {
  int64_t rows = 0;     // Any.
  int64_t columns = 0;  // At most Kernels::panel.
  std::span<const Segment> segments;
  const float* a = nullptr;  // Any.
  int64_t a_row = 0;
  int64_t a_step = 0;
  const int64_t* a_rows = nullptr;  // If given, a_rows[m] replaces m * a_row.
  const float* b = nullptr;
  int64_t b_step = 0;
  float* c = nullptr;
  int64_t c_row = 0;
  const float* addend = nullptr;  // Optional. It is laid out like c, and may be c.
  const float* bias = nullptr;    // Optional.
  bool relu = false;
};

// Rows of values, each `pitch` after the one before.
struct Block {
  int64_t rows = 0;  // Any.
  int64_t columns = 0;
  int64_t pitch = 0;
};

// out = addend + (x - centre) * scale + y * y_scale + shift, with factors for each column. All of
// its Reals are of one type.
struct Blend {
  Reals x;
  const float* centre = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  Reals y;  // Optional.
  const float* y_scale = nullptr;
  Reals addend;  // Optional.
  bool relu = false;
};

// The place in a pool's window that the largest value came from.
using Winner = uint16_t;
inline constexpr Winner kNoWinner = 0xFFFF;

// Two rows of a sparse matrix with equally many entries, which alternate in the lists of entries.
struct RowPair {
  uint16_t first = 0;
  uint16_t second = 0;
  uint16_t entries = 0;  // Each row has this many.
};

// y[row] += weight * x[offset] for all entries, where rows of x and y are Kernels::strip apart.
struct SparseProduct {
  std::span<const RowPair> pairs;
  const float* weights = nullptr;  // Any.
  const uint16_t* offsets = nullptr;
  const float* x = nullptr;
  float* y = nullptr;
  int64_t columns = 0;  // Any, up to the strip.
};

// Some rows of a matrix, in any order.
struct ChosenRows {
  std::span<const int32_t> numbers;
  float* matrix = nullptr;
  int64_t pitch = 0;
  int64_t columns = 0;
};

struct Exponentials {
  float largest = 0;
  float sum = 0;
  int64_t first_largest = 0;
};

// A convolution of stride 1 over one padded image, which is [height, width, channels]. A tap is one
// weight of a filter, in the order [kernel, kernel, channels], and the weights are [taps, filters].
// If the image is in bfloat16, each tap is a pair of neighbouring values, and so is its weight.
struct ConvBlock {
  int64_t width;     // It includes the padding.
  int64_t channels;  // Any.
  int64_t filters;
  int64_t out_height;  // This and the next count the pixels before any pool.
  int64_t out_width;
  int64_t taps;
  const int64_t* tap_offsets;  // Where each tap reads, from the first value of its window.
};

// The windows of any convolution over one image, which is [height, width, channels]. Unfolded, they
// are [rows, columns, kernel, kernel, channels].
struct Windows {
  int64_t height, width, channels;
  int64_t rows, columns;
  int64_t kernel, stride, pad;
};

// Any number of rows of a dense layer's input.
struct DenseRows {
  int64_t count;
  int64_t inputs;
  int64_t units;
  bool relu;
};

// The arrays of a dense layer's backward pass.
struct DenseArrays {
  const float* inputs;
  const float* weights;  // [units, inputs].
  const float* outputs;  // Only ReLU reads them.
  const float* output_gradient;
  float* scratch;          // It is as large as the outputs.
  float* input_gradient;   // Optional.
  float* weight_gradient;  // This and the next are added to.
  float* bias_gradient;
};

// Any number of sequences of a batch that is stored as [steps, batch, units].
struct Sequences {
  int64_t steps;
  int64_t step_stride;  // batch * units.
  int64_t count;
  int64_t units;
};

// A head has at most this many steps and this width, so that its weights stay in the fastest cache.
inline constexpr int64_t kLargestHead = 64;

// One head of one sequence's self-attention. The projections are [steps, 3, pitch], with queries,
// keys and values in turn, and the result is [steps, pitch].
struct Head {
  int64_t steps;  // Any.
  int64_t width;
  int64_t pitch;  // heads * width.
  float scale;
  bool causal;
};

// Any number of rows of any width that each pass an RMSNorm, or with a bias a LayerNorm.
struct NormRows {
  int64_t count;
  int64_t width;
  float epsilon;
  const float* weight;
  const float* bias = nullptr;
};

// The arrays of a norm's backward pass.
struct NormGradients {
  Reals dy;
  Reals dx;
  bool adds;  // Whether dx is added to. The next two always are.
  float* weight;
  float* bias;  // Only a LayerNorm has it.
};

// The heads of one step. In each, elements i and i + pairs turn by the angle number i.
struct Rotation {
  int64_t heads;  // This and the next are any.
  int64_t pairs;
  const float* cosines;
  const float* sines;
};

// function(gate) * up, for any count of values. `up` is optional.
struct Gate {
  model::Activation function;
  int64_t count;
  Reals gate;
  Reals up;
};

struct RowScore {
  float loss = 0;
  int64_t best = 0;
};

// The kernels for one instruction set.
struct Kernels {
  const char* name;  // The set's name, such as "AVX2".
  int64_t bits;      // The width of a vector.
  bool bf16;         // Whether it has an instruction for products of bfloat16.
  int64_t panel;     // The most columns of a Product.
  int64_t strip;     // The most columns of a SparseProduct.

  void (*multiply)(const Product& product);
  // The scratch has kProductScratch floats.
  void (*multiply_part)(const Multiplication& it, const ProductPart& part, float* scratch);
  void (*multiply_sparse)(const SparseProduct& product);
  // Turns any number of columns into rows, which it pads with zeros to whole lines.
  void (*transpose)(const float* from, Block block, float* to, int64_t to_pitch);

  void (*activate)(model::Activation function, const float* x, int64_t count, float* y);
  // dx = addend + dy * f'(x), where y = f(x). Only GELU and SiLU read x, and the addend is
  // optional.
  void (*activate_backward)(model::Activation function, const float* x, const float* y,
                            const float* dy, const float* addend, int64_t count, float* dx);
  // out = addend + scale * x, with an optional addend.
  void (*add_scaled)(const float* x, float scale, const float* addend, bool relu, int64_t count,
                     float* out);
  // out = x + addend for any count, with an optional addend.
  void (*sum)(Reals x, Reals addend, int64_t count, Reals out);

  // Finds the largest of the sources' values, of which the first or a NaN wins. With `relu`, none
  // wins unless it is above 0. Winners are optional.
  void (*largest)(std::span<const float* const> sources, bool relu, int64_t count, float* out,
                  Winner* winners);
  // Gives each of the targets the gradients that it won, and elsewhere zero; or adds that.
  void (*route)(const float* gradient, const Winner* winners, std::span<float* const> targets,
                bool add, int64_t count);

  // Does both for all windows of one image, whose runs are its pixels. This `route` always adds.
  void (*pool_windows)(const Runs& windows, Reals image, Reals pooled, Winner* winners);
  void (*route_windows)(const Runs& windows, Reals gradient, const Winner* winners, Reals image);

  // Adds the sum of each of any number of columns.
  void (*add_rows)(Reals x, Block block, float* sums);
  // Adds those of x - x_centre and of (x - x_centre) * (y - y_centre). x and y are of one type.
  void (*add_moments)(Reals x, const float* x_centre, Reals y, const float* y_centre, Block block,
                      float* sums, float* products);
  void (*blend)(const Blend& blend, Block block, Reals out);

  UpdateFunction update;

  // For each row i: dots[i] = row * x; sum += factors[i] * row; and row += factors[i] * x.
  void (*dot_rows)(ChosenRows rows, const float* x, float* dots);
  void (*gather_rows)(ChosenRows rows, const float* factors, float* sum);
  void (*scatter_rows)(ChosenRows rows, const float* factors, const float* x);
  // Replaces any count of values with exp(x - largest), and the rest of their last line with zeros.
  Exponentials (*exponentiate)(float* x, int64_t count);
  // Turns the gradient of a softmax's weights into that of its scores, in place.
  void (*softmax_backward)(const float* weights, float* gradient, int64_t count);

  void (*convolve)(const ConvBlock& block, Reals image, const float* weights, float* result);
  // Also applies the bias, ReLU and a 2x2 max pool. For each pooled value, `winners` gets its place
  // in the pool's window, from 0 to 3, or -1 where ReLU cut it off.
  void (*conv_relu_pool)(const ConvBlock& block, Reals image, const float* weights,
                         const float* bias, float* pooled, int32_t* winners);
  // Adds the gradient of the bias, and writes that of the convolution's output to either array that
  // is given. `pairs` gets a word of two bfloat16 for the two pixels in each row of a pool's
  // window.
  void (*unpool)(const ConvBlock& block, const float* pooled_gradient, const int32_t* winners,
                 float* gradient, float* pairs, float* bias_gradient);
  // Makes any count of words, each with a bfloat16 of the first and one of the second.
  void (*pair_up)(const float* first, const float* second, int64_t count, float* pairs);
  // Here taps are always single. With `pairs`, the gradient is unpool's, and each value of the
  // image is paired with that of the next pixel.
  void (*add_weight_gradient)(const ConvBlock& block, bool pairs, const float* image,
                              const float* gradient, float* weight_gradient);

  // Copies out the windows, with zeros for the padding.
  void (*unfold)(const Windows& windows, const float* image, float* unfolded);
  // Adds each value of each window to its place in the image.
  void (*fold)(const Windows& windows, const float* unfolded, float* image);

  // Lays out the right factor of a product for the kernels below. `b` is [depth, columns], or the
  // reverse if it is `transposed`.
  void (*pack)(const float* b, int64_t depth, int64_t columns, bool transposed, float* packed);
  // `packed` holds the weights as [inputs, units].
  void (*dense)(const DenseRows& dense, const float* inputs, const float* packed, const float* bias,
                float* outputs);
  void (*dense_backward)(const DenseRows& dense, const DenseArrays& arrays);

  // states[t] = tanh(inputs[t] + states[t - 1] * packed), from a zero state.
  void (*recur_tanh)(const Sequences& sequences, const float* inputs, const float* packed,
                     float* states);
  // Writes its gradient for `inputs`. Here `packed` holds the transpose of those weights.
  void (*recur_tanh_backward)(const Sequences& sequences, const float* states,
                              const float* state_gradients, const float* packed, float* gradients);

  void (*attend)(const Head& head, const float* projections, float* result);
  void (*attend_backward)(const Head& head, const float* projections, const float* result_gradient,
                          float* gradients);

  void (*norm)(const NormRows& rows, Reals x, Reals y);
  void (*norm_backward)(const NormRows& rows, Reals x, const NormGradients& gradients);
  // Works in place. Turning back is the backward pass.
  void (*rotate)(const Rotation& rotation, bool back, Reals x);
  void (*gate)(const Gate& gate, Reals y);
  // With `adds`, it adds to dgate.
  void (*gate_backward)(const Gate& gate, Reals dy, bool adds, Reals dgate, Reals dup);
  // Returns the cross-entropy of any count of logits, and replaces them with `factor` times its
  // gradient. `scratch` has Padded(count) values.
  RowScore (*cross_entropy)(Reals logits, int64_t count, int64_t label, float factor,
                            float* scratch);
};

// Returns the kernels for the processor's widest vectors up to `most_bits`, or else its narrowest.
Kernels ChooseKernels(int64_t most_bits);

// Chooses likewise, within TRAINBENCH_VECTOR_BITS too. Throws Failure if that is not a width.
Kernels AllowedKernels(int64_t most_bits = 512);

}  // namespace trainbench::worker
