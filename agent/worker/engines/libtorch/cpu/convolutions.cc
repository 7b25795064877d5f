#include <ATen/Parallel.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::Function;

// These convert between ATen's [batch, channels, height, width] and the kernels' [batch, height,
// width, channels].
Tensor ChannelsLast(const Tensor& images) { return images.permute({0, 2, 3, 1}).contiguous(); }
Tensor ChannelsFirst(const Tensor& images) { return images.permute({0, 3, 1, 2}); }

// Returns where sample `index` of a contiguous batch starts.
template <typename Value = float>
Value* Sample(const Tensor& batch, int64_t index) {
  return batch.data_ptr<Value>() + index * (batch.numel() / batch.size(0));
}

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

  // The result is valid until the next call.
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

int64_t WindowCount(int64_t side, int64_t kernel, int64_t stride, int64_t pad) {
  return (side + 2 * pad - kernel) / stride + 1;
}

// Applies Kernels::unfold or Kernels::fold to each sample.
void MoveWindows(decltype(Kernels::fold) move, const Windows& windows, const Tensor& from,
                 const Tensor& to) {
  at::parallel_for(0, from.size(0), 1, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) move(windows, Sample(from, i), Sample(to, i));
  });
}

Windows WindowsOf(const Tensor& images, const Tensor& unfolded, int64_t stride, int64_t pad) {
  return {images.size(1),   images.size(2),   images.size(3), unfolded.size(1),
          unfolded.size(2), unfolded.size(3), stride,         pad};
}

// Some neighbouring pixels in one row of each image or filter, as a matrix with a row for each.
struct Run {
  int64_t y;
  int64_t x;
  int64_t pixels;

  Tensor Of(const Tensor& all) const {
    return all.as_strided({all.size(0), pixels * all.size(3)}, {all.numel() / all.size(0), 1},
                          all.storage_offset() + (y * all.size(2) + x) * all.size(3));
  }
};

// Calls visit(result, image, filter) for each row of each window, with its part inside the image.
template <typename Visit>
void ForWindowRows(const Tensor& images, const Tensor& result, int64_t kernel, int64_t stride,
                   int64_t pad, Visit visit) {
  for (int64_t row = 0; row < result.size(1); ++row) {
    for (int64_t column = 0; column < result.size(2); ++column) {
      const int64_t top = row * stride - pad, left = column * stride - pad;
      const int64_t x = std::max<int64_t>(left, 0);
      const int64_t pixels = std::min(left + kernel, images.size(2)) - x;
      const int64_t bottom = pixels > 0 ? std::min(top + kernel, images.size(1)) : 0;
      for (int64_t y = std::max<int64_t>(top, 0); y < bottom; ++y) {
        visit(Run{row, column, 1}, Run{y, x, pixels}, Run{y - top, x - left, pixels});
      }
    }
  }
}

// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param): autograd's form.

// The images have their channels last.
struct ConvBlockFunction : Function<ConvBlockFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& images, const Tensor& weight,
                        const Tensor& bias, int64_t pad) {
    const int64_t margin = 2 * pad - weight.size(2) + 1;
    const Tensor by_tap = weight.permute({2, 3, 1, 0}).contiguous();
    const Tensor pooled = images.new_empty({images.size(0), (images.size(1) + margin) / 2,
                                            (images.size(2) + margin) / 2, weight.size(0)});
    const Tensor winners = pooled.new_empty(pooled.sizes(), at::kInt);
    const Kernels& kernels = CpuKernels();
    at::parallel_for(0, images.size(0), 1, [&](int64_t first, int64_t end) {
      PaddedImages padded(images, weight.size(0), weight.size(2), pad);
      for (int64_t i = first; i < end; ++i) {
        kernels.conv_relu_pool(padded.Block(), padded.Image(i), by_tap.data_ptr<float>(),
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
    const int64_t filters = weight.size(0), kernel = weight.size(2), margin = 2 * pad - kernel + 1;
    // The images' gradient is a convolution too, which the kernels take where they can.
    const bool needed = context->needs_input_grad(0);
    const bool own = needed && images.size(3) % kLine == 0 && pad < kernel;
    const Tensor flipped = own ? weight.permute({2, 3, 0, 1}).flip({0, 1}).contiguous() : Tensor();
    Tensor for_images = own ? images.new_empty(images.sizes()) : Tensor();
    // Unless oneDNN needs all of it, each thread reuses the memory for one sample's gradient.
    const bool keeps = needed && !own;
    const Tensor unpooled =
        images.new_empty({keeps ? images.size(0) : threads, images.size(1) + margin,
                          images.size(2) + margin, filters});
    const Tensor by_tap = images.new_zeros({threads, kernel, kernel, weight.size(1), filters});
    const Tensor biases = images.new_zeros({threads, filters});
    const Kernels& kernels = CpuKernels();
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

// Turns images with their channels last into [batch, rows, columns, kernel, kernel, channels].
struct WindowsFunction : Function<WindowsFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& images, int64_t kernel,
                        int64_t stride, int64_t pad) {
    const auto count = [&](int side) {
      return WindowCount(images.size(side), kernel, stride, pad);
    };
    const Tensor windows =
        images.new_empty({images.size(0), count(1), count(2), kernel, kernel, images.size(3)});
    MoveWindows(CpuKernels().unfold, WindowsOf(images, windows, stride, pad), images, windows);
    context->saved_data = {{"shape", images.sizes()}, {"stride", stride}, {"pad", pad}};
    return windows;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    auto& saved = context->saved_data;
    const Tensor images = gradients[0].new_zeros(saved["shape"].toIntVector());
    const Windows windows =
        WindowsOf(images, gradients[0], saved["stride"].toInt(), saved["pad"].toInt());
    MoveWindows(CpuKernels().fold, windows, gradients[0].contiguous(), images);
    return {images, {}, {}, {}};
  }
};

// The images and filters have their channels last.
struct PixelsFunction : Function<PixelsFunction> {
  static Tensor forward(AutogradContext* context, const Tensor& images, const Tensor& filters,
                        int64_t stride, int64_t pad) {
    const int64_t kernel = filters.size(1);
    const Tensor result =
        images.new_zeros({images.size(0), WindowCount(images.size(1), kernel, stride, pad),
                          WindowCount(images.size(2), kernel, stride, pad), filters.size(0)});
    ForWindowRows(images, result, kernel, stride, pad, [&](Run out, Run in, Run taps) {
      out.Of(result).addmm_(in.Of(images), taps.Of(filters).t());
    });
    context->save_for_backward({images, filters});
    context->saved_data = {{"stride", stride}, {"pad", pad}};
    return result;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const Tensors saved = context->get_saved_variables();
    const Tensor &images = saved[0], &filters = saved[1], given = gradients[0].contiguous();
    const Tensor for_images =
        context->needs_input_grad(0) ? images.new_zeros(images.sizes()) : Tensor();
    const Tensor for_filters = filters.new_zeros(filters.sizes());
    ForWindowRows(images, given, filters.size(1), context->saved_data["stride"].toInt(),
                  context->saved_data["pad"].toInt(), [&](Run out, Run in, Run taps) {
                    taps.Of(for_filters).addmm_(out.Of(given).t(), in.Of(images));
                    if (!for_images.defined()) return;
                    in.Of(for_images).addmm_(out.Of(given), taps.Of(filters));
                  });
    return {for_images, for_filters, {}, {}};
  }
};

// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)

}  // namespace

Tensor FusedConvBlock(const Tensor& images, const Tensor& weight, const Tensor& bias, int64_t pad) {
  return ChannelsFirst(ConvBlockFunction::apply(ChannelsLast(images), weight, bias, pad));
}

Tensor ConvAsProduct(const Tensor& images, const Tensor& weight, const std::optional<Tensor>& bias,
                     const model::Conv& conv) {
  Tensor windows = ChannelsLast(images);
  if (conv.kernel > 1 || conv.stride > 1 || conv.pad > 0) {
    windows = WindowsFunction::apply(windows, conv.kernel, conv.stride, conv.pad).flatten(3);
  }
  return ChannelsFirst(at::linear(windows, ChannelsLast(weight).flatten(1), bias));
}

Tensor ConvByPixels(const Tensor& images, const Tensor& weight, const std::optional<Tensor>& bias,
                    const model::Conv& conv) {
  const Tensor result =
      PixelsFunction::apply(ChannelsLast(images), ChannelsLast(weight), conv.stride, conv.pad);
  return ChannelsFirst(bias ? result.add(*bias) : result);
}

}  // namespace trainbench::worker::libtorch
