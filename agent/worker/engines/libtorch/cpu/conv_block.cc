// A convolution with its ReLU and pool, which each thread takes one image at a time through.
#include <ATen/ops/convolution_backward.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/cpu/functions.h"
#include "agent/worker/engines/libtorch/cpu/kernels.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

// One thread's view of a batch of images, with a border of zeros around each.
class PaddedImages {
 public:
  PaddedImages(const Tensor& images, int64_t filters, int64_t kernel, int64_t pad, bool bf16)
      : images_(images), pad_(pad) {
    const int64_t height = images.size(1) + 2 * pad, width = images.size(2) + 2 * pad;
    const int64_t channels = images.size(3);
    for (int64_t y = 0; y < kernel; ++y) {
      for (int64_t i = 0; i < kernel * channels; i += bf16 ? 2 : 1)
        offsets_.push_back(y * width * channels + i);
    }
    block_ = {width,
              channels,
              filters,
              height - kernel + 1,
              width - kernel + 1,
              std::ssize(offsets_),
              offsets_.data()};
    size_ = height * width * channels;
    if (pad == 0 && !bf16) return;
    memory_.Reserve(size_);
    padded_ = {memory_.Data(), bf16};
  }

  const ConvBlock& Block() const { return block_; }
  int64_t Size() const { return size_; }

  // The result is valid until the next call.
  Reals Image(int64_t index) const {
    const float* image = Sample(images_, index);
    if (!padded_) return image;
    const Kernels& kernels = CpuKernels();
    const int64_t row = images_.size(2) * block_.channels;
    for (int64_t y = 0, height = images_.size(1); y < height; ++y)
      kernels.sum(image + y * row, {}, row,
                  padded_ + ((y + pad_) * block_.width + pad_) * block_.channels);
    return padded_;
  }

 private:
  const Tensor& images_;
  int64_t pad_, size_ = 0;
  std::vector<int64_t> offsets_;
  Floats memory_;
  Reals padded_;
  ConvBlock block_{};
};

// Lays filters that are [kernel, kernel, channels, filters] out as ConvBlock wants them. In
// bfloat16, an odd last tap of a row is paired with zero.
Tensor ByTap(const Tensor& filters, bool bf16) {
  Tensor single = filters.contiguous();
  if (!bf16) return single;
  const int64_t rows = single.size(0), taps = single.size(1) * single.size(2),
                count = single.size(3);
  Tensor pairs = single.new_empty({rows, DivideUp(taps, 2), count});
  const std::vector<float> zeros(count);
  float* to = FloatsOf(pairs);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = Sample(single, row);
    for (int64_t tap = 0; tap < taps; tap += 2, from += 2 * count, to += count)
      CpuKernels().pair_up(from, tap + 1 < taps ? from + count : zeros.data(), count, to);
  }
  return pairs;
}

// The images have their channels last.
struct ConvBlockPass {
  Tensor Forward(const Tensor& bias) {
    const Tensor by_tap = ByTap(weight.permute({2, 3, 1, 0}), bf16);
    Tensor pooled =
        images.new_empty({images.size(0), OutSide(1) / 2, OutSide(2) / 2, weight.size(0)});
    winners = pooled.new_empty(pooled.sizes(), at::kInt);
    const Team team = CpuTeam();
    team.Split(images.size(0), Products(), [&](Range part, int /*thread*/) {
      const PaddedImages padded(images, weight.size(0), weight.size(2), pad, bf16);
      for (int64_t i = part.first; i < part.end; ++i) {
        team.kernels.conv_relu_pool(padded.Block(), padded.Image(i), FloatsOf(by_tap),
                                    FloatsOf(bias), Sample(pooled, i), Sample<int32_t>(winners, i));
      }
    });
    return pooled;
  }

  Tensors Backward(const Tensor& pooled, bool for_images_too) const {
    const Team team = CpuTeam();
    const int64_t filters = weight.size(0), kernel = weight.size(2), channels = images.size(3);
    // The images' gradient is a convolution too, which the kernels take where they can.
    const bool own = for_images_too && channels % kLine == 0 && pad < kernel;
    const Tensor flipped = own ? ByTap(weight.permute({2, 3, 0, 1}).flip({0, 1}), bf16) : Tensor();
    Tensor for_images = own ? images.new_empty(images.sizes()) : Tensor();
    // Unless oneDNN needs all of it, each thread reuses the memory for one sample's gradient.
    const bool keeps = for_images_too && !own;
    const Tensor unpooled =
        images.new_empty({keeps ? images.size(0) : team.threads, OutSide(1), OutSide(2), filters});
    const Tensor sums = images.new_zeros({weight.numel() + filters});
    team.SplitAndSum(
        images.size(0), Products(), std::span(FloatsOf(sums), sums.numel()),
        [&](Range part, int thread, float* by_tap) {
          const PaddedImages padded(images, filters, kernel, pad, /*bf16=*/false);
          const PaddedImages back(unpooled, channels, kernel, own ? kernel - 1 - pad : 0,
                                  own && bf16);
          const Floats image_pairs(bf16 ? padded.Size() : 0),
              pairs(bf16 ? unpooled.stride(0) / 2 : 0);
          for (int64_t i = part.first; i < part.end; ++i) {
            float* const gradient =
                for_images_too || !bf16 ? Sample(unpooled, keeps ? i : thread) : nullptr;
            team.kernels.unpool(padded.Block(), Sample(pooled, i), Sample<int32_t>(winners, i),
                                gradient, pairs.Data(), by_tap + weight.numel());
            const auto* image = static_cast<const float*>(padded.Image(i).data);
            if (bf16)
              team.kernels.pair_up(image, image + channels, padded.Size() - channels,
                                   image_pairs.Data());
            team.kernels.add_weight_gradient(padded.Block(), bf16,
                                             bf16 ? image_pairs.Data() : image,
                                             bf16 ? pairs.Data() : gradient, by_tap);
            if (own)
              team.kernels.convolve(back.Block(), back.Image(thread), FloatsOf(flipped),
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
    return {
        for_images,
        sums.slice(0, 0, -filters).view({kernel, kernel, channels, filters}).permute({3, 2, 0, 1}),
        sums.slice(0, -filters)};
  }

  int64_t OutSide(int side) const { return images.size(side) + 2 * pad - weight.size(2) + 1; }
  int64_t Products() const { return OutSide(1) * OutSide(2) * weight.numel(); }

  Tensor images, weight;
  int64_t pad;
  bool bf16;
  Tensor winners;
};

}  // namespace

Tensor FusedConvBlock(const Tensor& images, const Tensor& weight, const Tensor& bias, int64_t pad,
                      bool bf16) {
  const Tensor x = ChannelsLast(images).to(at::kFloat);
  ConvBlockPass pass{x.detach(), weight.detach(), pad, bf16};
  const Tensor pooled = pass.Forward(bias);
  return WithNeededGradients(ChannelsFirst(pooled), {x, weight, bias},
                             [pass](const Tensor& gradient, const Needed& needed) {
                               return pass.Backward(ChannelsLast(gradient), needed[0]);
                             });
}

}  // namespace trainbench::worker::libtorch
