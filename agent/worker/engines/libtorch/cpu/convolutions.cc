#include <ATen/Parallel.h>
#include <ATen/ops/convolution_backward.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/images.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::Function;

// One thread's view of a batch of images, with a border of zeros around each.
class PaddedImages {
 public:
  PaddedImages(const Tensor& images, int64_t filters, int64_t kernel, int64_t pad)
      : images_(images), pad_(pad) {
    const int64_t height = images.size(1) + 2 * pad, width = images.size(2) + 2 * pad;
    const int64_t channels = images.size(3);
    for (int64_t y = 0; y < kernel; ++y) {
      for (int64_t i = 0; i < kernel * channels; ++i) offsets_.push_back(y * width * channels + i);
    }
    block_ = {width,
              channels,
              filters,
              height - kernel + 1,
              width - kernel + 1,
              std::ssize(offsets_),
              offsets_.data()};
    if (pad > 0) padded_.resize(height * width * channels);
  }

  const ConvBlock& Block() const { return block_; }

  // Valid until the next call.
  const float* Image(int64_t index) {
    const float* image = Sample(images_, index);
    if (pad_ == 0) return image;
    const int64_t row = images_.size(2) * block_.channels;
    for (int64_t y = 0; y < images_.size(1); ++y) {
      std::copy_n(image + y * row, row,
                  &padded_[((y + pad_) * block_.width + pad_) * block_.channels]);
    }
    return padded_.data();
  }

 private:
  const Tensor& images_;
  int64_t pad_;
  std::vector<int64_t> offsets_;
  std::vector<float> padded_;
  ConvBlock block_{};
};

// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param): autograd's form.

// On images with their channels last.
struct ConvBlockFunction : Function<ConvBlockFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& images, const Tensor& weight,
                        const Tensor& bias, int64_t pad) {
    const int64_t growth = 2 * pad - weight.size(2) + 1;
    const Tensor by_tap = weight.permute({2, 3, 1, 0}).contiguous();
    const Tensor pooled = images.new_empty({images.size(0), (images.size(1) + growth) / 2,
                                            (images.size(2) + growth) / 2, weight.size(0)});
    const Tensor winners = pooled.new_empty(pooled.sizes(), at::kInt);
    at::parallel_for(0, images.size(0), 1, [&](int64_t first, int64_t end) {
      PaddedImages padded(images, weight.size(0), weight.size(2), pad);
      for (int64_t i = first; i < end; ++i) {
        BestKernels()->conv_relu_pool(padded.Block(), padded.Image(i), by_tap.data_ptr<float>(),
                                      bias.data_ptr<float>(), Sample(pooled, i),
                                      Sample<int32_t>(winners, i));
      }
    });
    context->save_for_backward({images, weight, winners});
    context->saved_data["pad"] = pad;
    return pooled;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const Tensors saved = context->get_saved_variables();
    const Tensor &images = saved[0], &weight = saved[1], &winners = saved[2];
    const Tensor pooled = gradients[0].contiguous();
    const int64_t pad = context->saved_data["pad"].toInt(), threads = at::get_num_threads();
    const int64_t filters = weight.size(0), kernel = weight.size(2), growth = 2 * pad - kernel + 1;
    // The images' gradient is a convolution too, which the kernels take where they can.
    const bool goes_on = context->needs_input_grad(0);
    const bool own = goes_on && images.size(3) % kTileWidth == 0 && pad < kernel;
    const Tensor flipped = own ? weight.permute({2, 3, 0, 1}).flip({0, 1}).contiguous() : Tensor();
    Tensor for_images = own ? images.new_empty(images.sizes()) : Tensor();
    // Unless oneDNN needs all of it, each thread reuses the room for one sample's gradient.
    const bool keeps = goes_on && !own;
    const Tensor unpooled =
        images.new_empty({keeps ? images.size(0) : threads, images.size(1) + growth,
                          images.size(2) + growth, filters});
    const Tensor by_tap = images.new_zeros({threads, kernel, kernel, weight.size(1), filters});
    const Tensor biases = images.new_zeros({threads, filters});
    const CpuKernels& kernels = *BestKernels();
    at::parallel_for(0, images.size(0), 1, [&](int64_t first, int64_t end) {
      const int thread = at::get_thread_num();
      PaddedImages padded(images, filters, kernel, pad);
      PaddedImages back(unpooled, images.size(3), kernel, own ? kernel - 1 - pad : 0);
      for (int64_t i = first; i < end; ++i) {
        float* gradient = Sample(unpooled, keeps ? i : thread);
        kernels.unpool(padded.Block(), Sample(pooled, i), Sample<int32_t>(winners, i), gradient,
                       Sample(biases, thread));
        kernels.add_weight_gradient(padded.Block(), padded.Image(i), gradient,
                                    Sample(by_tap, thread));
        if (!own) continue;
        kernels.convolve(back.Block(), back.Image(thread), flipped.data_ptr<float>(),
                         Sample(for_images, i));
      }
    });
    if (keeps) {
      for_images =
          std::get<0>(at::convolution_backward(ChannelsFirst(unpooled), ChannelsFirst(images),
                                               weight, {}, {1, 1}, {pad, pad}, {1, 1}, false,
                                               {0, 0}, 1, {true, false, false}))
              .permute({0, 2, 3, 1});
    }
    return {for_images, by_tap.sum(0).permute({3, 2, 0, 1}), biases.sum(0), {}};
  }
};

// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)

}  // namespace

Tensor FusedConvBlock(const Tensor& images, const Tensor& weight, const Tensor& bias, int64_t pad) {
  return ChannelsFirst(ConvBlockFunction::apply(ChannelsLast(images), weight, bias, pad));
}

}  // namespace trainbench::worker::libtorch
