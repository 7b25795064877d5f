#include "agent/worker/engines/libtorch/cpu/images.h"

#include <ATen/ops/constant_pad_nd.h>

#include <cstring>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/cpu/kernels.h"
#include "agent/worker/kernels/batch_norm.h"
#include "agent/worker/kernels/convolution.h"
#include "agent/worker/kernels/transformer.h"

namespace trainbench::worker::libtorch {
namespace {

// A side of a convolution without the taps that only ever read padding, as most do on the smallest
// images.
struct LiveSide {
  explicit LiveSide(const Side& whole)
      : first(std::clamp<int64_t>(whole.pad - (whole.out - 1) * whole.stride, 0, whole.kernel - 1)),
        side{whole.in, whole.out, std::min(whole.kernel, whole.in + whole.pad) - first,
             whole.stride, whole.pad - first} {}

  int64_t first;
  Side side;
};

class ConvLayer {
 public:
  ConvLayer(const model::Conv& conv, const model::Shape& in, const model::Shape& out,
            const Tensors& state, bool bf16)
      // With a border, each row of a window is one run, which is far quicker for few channels.
      : border_(in[0] < kLine ? conv.pad : 0),
        down_({in[1] + 2 * border_, out[1], conv.kernel, conv.stride, conv.pad - border_}),
        across_({in[2] + 2 * border_, out[2], conv.kernel, conv.stride, conv.pad - border_}),
        convolution_(down_.side, across_.side, in[0], conv.filters, bf16),
        weight_(state[0]),
        bias_(conv.bias ? state[1] : Tensor()),
        type_(bf16 ? at::kBFloat16 : at::kFloat) {}

  // The layer outlives its backward pass.
  Tensor Forward(const Tensor& images) const {
    Tensor x = ChannelsLast(images);
    if (border_ > 0) x = at::constant_pad_nd(x, {0, 0, border_, border_, border_, border_});
    const Tensor values = x.detach(), filters = Live(ChannelsLast(weight_.detach())).contiguous();
    const Tensor y =
        values.new_empty({x.size(0), down_.side.out, across_.side.out, weight_.size(0)}, type_);
    convolution_.Forward(CpuTeam(), x.size(0), RealsOf(values), FloatsOf(filters), FloatsOf(bias_),
                         RealsOf(y));
    return WithNeededGradients(ChannelsFirst(y), Defined({x, weight_, bias_}),
                               [=, this](const Tensor& gradient, const Needed& needed) {
                                 return Backward(values, filters, ChannelsLast(gradient), needed);
                               });
  }

 private:
  Tensor Live(const Tensor& filters) const {
    return filters.narrow(1, down_.first, down_.side.kernel)
        .narrow(2, across_.first, across_.side.kernel);
  }

  Tensors Backward(const Tensor& x, const Tensor& filters, const Tensor& dy,
                   const Needed& needed) const {
    const Team team = CpuTeam();
    const int64_t batch = x.size(0), count = filters.size(0);
    Tensors found(needed.size());
    if (needed[0])
      convolution_.InputGradient(team, batch, RealsOf(dy), FloatsOf(filters),
                                 RealsOf(found[0] = x.new_empty(x.sizes())));
    if (needed[1]) {
      Tensor all = filters.new_empty(filters.sizes());
      convolution_.WeightGradient(team, batch, RealsOf(x), RealsOf(dy), FloatsOf(all));
      if (all.numel() < weight_.numel()) {
        const Tensor live =
            std::exchange(all, all.new_zeros({count, weight_.size(2), weight_.size(3), x.size(3)}));
        Live(all).copy_(live);
      }
      found[1] = ChannelsFirst(all);
    }
    if (bias_.defined() && needed[2])
      AddColumnSums(team, RealsOf(dy), {dy.numel() / count, count, count},
                    FloatsOf(found[2] = filters.new_zeros({count})));
    return found;
  }

  int64_t border_;
  LiveSide down_, across_;
  Convolution convolution_;
  Tensor weight_, bias_;
  at::ScalarType type_;
};

Tensor CopyOf(const float* values, const Tensor& like) {
  Tensor copy = like.new_empty(like.sizes());
  std::copy_n(values, copy.numel(), FloatsOf(copy));
  return copy;
}

// Calls work(offset in the images, offset in the pooled ones) for each sample.
template <typename Work>
void ForSamples(const Tensor& images, const Tensor& pooled, const Work& work) {
  const int64_t batch = images.size(0), in = images.numel() / batch, out = pooled.numel() / batch;
  CpuTeam().Split(batch, in, [&](Range part, int /*thread*/) {
    for (int64_t i = part.first; i < part.end; ++i) work(i * in, i * out);
  });
}

}  // namespace

Layer MakeConvOnCpu(const model::Conv& conv, const model::Shape& in, const model::Shape& out,
                    const Tensors& state, bool bf16) {
  return [layer = std::make_shared<ConvLayer>(conv, in, out, state, bf16)](
             const Tensors& inputs, bool /*training*/) { return layer->Forward(inputs[0]); };
}

Layer MakeBatchNormOnCpu(const model::BatchNorm& settings, const Tensors& state, bool relu) {
  return [=](const Tensors& in, bool training) {
    const bool adds = in.size() > 1;
    const at::ScalarType type = c10::promoteTypes(in[0].scalar_type(), in.back().scalar_type());
    const Tensor x = ChannelsLast(in[0].detach()).to(type), y = x.new_empty(x.sizes());
    const Tensor addend = adds ? ChannelsLast(in[1].detach()).to(type) : Tensor();
    const int64_t channels = x.size(3);
    const auto pass = std::make_shared<BatchNormPass>(settings, channels);
    pass->Forward(CpuTeam(),
                  {FloatsOf(state[0]), FloatsOf(state[1]), FloatsOf(state[2]), FloatsOf(state[3])},
                  training, {x.numel() / channels, channels, channels}, RealsOf(x), RealsOf(addend),
                  relu, RealsOf(y));
    Tensors inputs = {state[0], state[1]};
    inputs.insert(inputs.end(), in.begin(), in.end());
    return WithGradient(ChannelsFirst(y), inputs,
                        [=, weight = state[0], kept = relu ? y : Tensor()](const Tensor& gradient) {
                          const Tensor dy = ChannelsLast(gradient), dx = x.new_empty(x.sizes());
                          const Tensor dsum = !relu ? dy : adds ? x.new_empty(x.sizes()) : dx;
                          pass->Backward(CpuTeam(),
                                         {RealsOf(dy), RealsOf(kept), RealsOf(dsum), RealsOf(dx)});
                          return Defined({CopyOf(pass->WeightGradient(), weight),
                                          CopyOf(pass->BiasGradient(), weight), ChannelsFirst(dx),
                                          adds ? ChannelsFirst(dsum) : Tensor()});
                        });
  };
}

Layer MakeMaxPoolOnCpu(const model::MaxPool& pool, const model::Shape& in,
                       const model::Shape& out) {
  const auto side = [&](int at) {
    return Side{in[at], out[at], pool.kernel, pool.stride, pool.pad};
  };
  return [out, windows = std::make_shared<Runs>(WindowsOf(side(1), side(2), in[0]))](
             const Tensors& inputs, bool /*training*/) {
    const Kernels& kernels = CpuTeam().kernels;
    const Tensor x = ChannelsLast(inputs[0].detach()),
                 y = x.new_empty({x.size(0), out[1], out[2], out[0]});
    const Tensor winners = y.new_empty(y.sizes(), at::kUInt16);
    ForSamples(x, y, [&](int64_t from, int64_t to) {
      kernels.pool_windows(*windows, RealsOf(x) + from, RealsOf(y) + to,
                           winners.data_ptr<Winner>() + to);
    });
    return WithGradient(
        ChannelsFirst(y), inputs,
        [&kernels, windows, winners, shape = x.sizes().vec()](const Tensor& gradient) {
          const Tensor dy = ChannelsLast(gradient), dx = dy.new_empty(shape);
          ForSamples(dx, dy, [&](int64_t from, int64_t to) {
            std::memset((RealsOf(dx) + from).data, 0, dx.nbytes() / shape[0]);
            kernels.route_windows(*windows, RealsOf(dy) + to, winners.data_ptr<Winner>() + to,
                                  RealsOf(dx) + from);
          });
          return Tensors{ChannelsFirst(dx)};
        });
  };
}

}  // namespace trainbench::worker::libtorch
