// Convolutions of small images as products of the BLAS.
#include <ATen/Parallel.h>
#include <ATen/ops/linear.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/kernels.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::Function;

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
