#include "common/catalog/layers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

using model::Cell;
using model::Function;
using model::Shape;
using Range = Fields::Range;
using enum model::Distribution;

Shape ImageInput(const NetworkBuilder& network) {
  if (network.Tip().shape.size() == 3) return network.Tip().shape;
  throw network.Needs("an image [channels, height, width]", "move it earlier, or reshape first");
}

// Returns the output of a window that slides over the tip.
Shape WindowOutput(const NetworkBuilder& network, int64_t kernel, int64_t stride, int64_t pad) {
  Shape shape = ImageInput(network);
  if (std::min(shape[1], shape[2]) + 2 * pad < kernel) {
    throw network.Needs(Concat("an image of at least ", kernel - 2 * pad, "x", kernel - 2 * pad),
                        "use a larger image (--set image=N), or shrink it less before this layer");
  }
  for (const int axis : {1, 2}) shape[axis] = (shape[axis] + 2 * pad - kernel) / stride + 1;
  return shape;
}

void AddDense(NetworkBuilder& network, const Fields& fields) {
  const model::Dense dense{fields.Integer("units"), fields.Flag("bias", true)};
  Shape shape = network.Tip().shape;
  if (shape.size() > 2) throw network.Needs("a vector or a sequence", "put 'flatten' before it");
  const int64_t width = std::exchange(shape.back(), dense.units);
  network.Emit(dense, shape);
  AddWeightAndBias(network, fields, {dense.units, width}, dense.bias);
}

void AddConv(NetworkBuilder& network, const Fields& fields) {
  const model::Conv conv{fields.Integer("filters"), fields.Integer("kernel", 3),
                         fields.Integer("stride", 1), fields.Integer("pad", 0, 0),
                         fields.Flag("bias", true)};
  Shape shape = WindowOutput(network, conv.kernel, conv.stride, conv.pad);
  const int64_t channels = std::exchange(shape[0], conv.filters);
  network.Emit(conv, shape);
  AddWeightAndBias(network, fields, {conv.filters, channels, conv.kernel, conv.kernel}, conv.bias);
}

void AddMaxPool(NetworkBuilder& network, const Fields& fields) {
  const int64_t kernel = fields.Integer("kernel", 2);
  const model::MaxPool pool{kernel, fields.Integer("stride", kernel), fields.Integer("pad", 0, 0)};
  if (2 * pool.pad > kernel) throw fields.Get("pad").Problem("'pad' is over half the kernel");
  network.Emit(pool, WindowOutput(network, kernel, pool.stride, pool.pad));
}

void AddAvgPool(NetworkBuilder& network, const Fields& fields) {
  const int64_t kernel = fields.Integer("kernel", 2);
  const model::AvgPool pool{kernel, fields.Integer("stride", kernel)};
  network.Emit(pool, WindowOutput(network, kernel, pool.stride, 0));
}

void AddAdaptiveAvgPool(NetworkBuilder& network, const Fields& fields) {
  const int64_t size = fields.Integer("size", 1);
  network.Emit(model::AdaptiveAvgPool{size}, {ImageInput(network)[0], size, size});
}

void EmitNorm(NetworkBuilder& network, const model::Operation& norm, int64_t width) {
  network.Emit(norm, network.Tip().shape);
  network.AddParameter("weight", {width}, kConstant, 1);
  network.AddParameter("bias", {width}, kConstant, 0);
}

void AddBatchNorm(NetworkBuilder& network, const Fields& fields) {
  if (network.Tip().shape.size() == 2) {
    throw network.Needs("an image or a vector", "use layer_norm for sequences");
  }
  model::BatchNorm norm;
  norm.epsilon = fields.Number("epsilon", Range::kPositive, norm.epsilon);
  norm.momentum = fields.Number("momentum", Range::kFraction, norm.momentum);
  EmitNorm(network, norm, network.Tip().shape.front());
}

void AddLayerNorm(NetworkBuilder& network, const Fields& fields) {
  if (network.Tip().shape.size() > 2) {
    throw network.Needs("a vector or a sequence", "use batch_norm for images");
  }
  model::LayerNorm norm;
  norm.epsilon = fields.Number("epsilon", Range::kPositive, norm.epsilon);
  EmitNorm(network, norm, network.Tip().shape.back());
}

void AddDropout(NetworkBuilder& network, const Fields& fields) {
  const double rate = fields.Number("rate", Range::kFraction, model::Dropout().rate);
  if (rate > 0) network.Emit(model::Dropout{rate}, network.Tip().shape);
}

template <Function kFunction>
void AddActivation(NetworkBuilder& network, const Fields& fields) {
  const double slope =
      kFunction == Function::kLeakyRelu ? fields.Number("slope", Range::kFraction, 0.01) : 0;
  network.Emit(model::Activation{kFunction, slope}, network.Tip().shape);
}

void AddClassToken(NetworkBuilder& network, const Fields& /*fields*/) {
  const Shape shape = SequenceInput(network);
  network.Emit(model::ClassToken{}, {shape[0] + 1, shape[1]});
  network.AddParameter("weight", {1, shape[1]}, kConstant, 0);
}

void AddRecurrent(NetworkBuilder& network, const Fields& fields) {
  constexpr std::array<std::pair<Cell, int>, 3> kCellsAndGates = {
      {{Cell::kTanh, 1}, {Cell::kLstm, 4}, {Cell::kGru, 3}}};
  const auto [cell, gates] = kCellsAndGates.at(fields.Choice("cell", {"basic", "lstm", "gru"}));
  const int64_t units = fields.Integer("units"), layers = fields.Integer("layers", 1);
  const Shape input = SequenceInput(network);
  network.Emit(model::Recurrent{cell, units, layers}, {input[0], units});
  const double bound = 1 / std::sqrt(units);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const int64_t rows = gates * units, width = layer == 0 ? input[1] : units;
    network.AddParameter(Concat("weight_ih_l", layer), {rows, width}, kUniform, bound);
    network.AddParameter(Concat("weight_hh_l", layer), {rows, units}, kUniform, bound);
    network.AddParameter(Concat("bias_ih_l", layer), {rows}, kUniform, bound);
    network.AddParameter(Concat("bias_hh_l", layer), {rows}, kUniform, bound);
  }
}

void AddFlatten(NetworkBuilder& network, const Fields& /*fields*/) {
  const Shape& shape = network.Tip().shape;
  if (shape.size() > 1) network.Emit(model::Reshape{}, {model::Elements(shape)});
}

void AddReshape(NetworkBuilder& network, const Fields& fields) {
  const Shape wanted = ReadShape(fields.Get("shape"), fields.Scope(), -1);
  const int64_t values = model::Elements(network.Tip().shape);
  Shape shape = wanted;
  // Dividing in turn cannot overflow, as multiplying could.
  int64_t rest = values;
  for (const int64_t extent : shape) {
    if (extent != -1) rest = extent > 0 && rest % extent == 0 ? rest / extent : 0;
  }
  const auto open = std::ranges::count(shape, -1);
  if (rest == 0 || open > 1 || (open == 0 && rest != 1)) {
    throw network.Needs("values that fill " + model::ShapeText(wanted),
                        Concat("make the sizes multiply to ", values, "; one may be -1"));
  }
  std::ranges::replace(shape, -1, rest);
  network.Emit(model::Reshape{}, shape);
}

void AddTranspose(NetworkBuilder& network, const Fields& /*fields*/) {
  const Shape shape = SequenceInput(network);
  network.Emit(model::Transpose{}, {shape[1], shape[0]});
}

void AddSelect(NetworkBuilder& network, const Fields& fields) {
  const Shape shape = SequenceInput(network);
  const std::string word = fields.Word("step");
  const int64_t step = word == "first"  ? 0
                       : word == "last" ? shape[0] - 1
                                        : fields.Integer("step", {}, 0);
  if (step >= shape[0]) {
    throw network.Needs(Concat("more than ", step, " steps"), "steps count from 0");
  }
  network.Emit(model::Select{step}, {shape[1]});
}

}  // namespace

Shape SequenceInput(const NetworkBuilder& network) {
  if (network.Tip().shape.size() == 2) return network.Tip().shape;
  throw network.Needs("a sequence [steps, width]", "reshape first");
}

void AddWeightAndBias(NetworkBuilder& network, const Fields& fields, const Shape& shape, bool bias,
                      const std::string& prefix) {
  const int64_t window = shape.size() == 4 ? shape[2] * shape[3] : 1;
  const double bound = 1 / std::sqrt(static_cast<double>(shape[1]) * window);
  const bool normal = fields.Word("init", "default") != "default";
  const std::string weight = prefix + "weight";
  if (fields.Flag("tied", false)) {
    model::Parameter& tied = network.TieToEmbedding(shape);
    // At an embedding's usual deviation of 1, the first logits would be huge.
    if (!network.EmbeddingHasInit()) tied.scale = bound;
  } else if (!normal) {
    network.AddParameter(weight, shape, kUniform, bound);
  } else if (fields.Word("init") == "he") {
    network.AddParameter(weight, shape, kNormal, std::sqrt(2.0 / shape[0] / window));
  } else {
    network.AddParameter(weight, shape, kNormal, fields.Number("init", Range::kPositive));
  }
  if (!bias) return;
  network.AddParameter(prefix + "bias", {shape[0]}, normal ? kConstant : kUniform,
                       normal ? 0 : bound);
}

const std::map<std::string, LayerKind>& LayerKinds() {
  static const std::map<std::string, LayerKind> kinds = [] {
    std::map<std::string, LayerKind> all = TransformerLayerKinds();
    all.insert({
        {"dense", {{"units", "bias", "init", "tied"}, AddDense}},
        {"conv", {{"filters", "kernel", "stride", "pad", "bias", "init"}, AddConv}},
        {"max_pool", {{"kernel", "stride", "pad"}, AddMaxPool}},
        {"avg_pool", {{"kernel", "stride"}, AddAvgPool}},
        {"adaptive_avg_pool", {{"size"}, AddAdaptiveAvgPool}},
        {"batch_norm", {{"epsilon", "momentum"}, AddBatchNorm}},
        {"layer_norm", {{"epsilon"}, AddLayerNorm}},
        {"dropout", {{"rate"}, AddDropout}},
        {"relu", {{}, AddActivation<Function::kRelu>}},
        {"leaky_relu", {{"slope"}, AddActivation<Function::kLeakyRelu>}},
        {"gelu", {{}, AddActivation<Function::kGelu>}},
        {"tanh", {{}, AddActivation<Function::kTanh>}},
        {"sigmoid", {{}, AddActivation<Function::kSigmoid>}},
        {"silu", {{}, AddActivation<Function::kSilu>}},
        {"gelu_tanh", {{}, AddActivation<Function::kGeluTanh>}},
        {"class_token", {{}, AddClassToken}},
        {"recurrent", {{"units", "cell", "layers"}, AddRecurrent}},
        {"flatten", {{}, AddFlatten}},
        {"reshape", {{"shape"}, AddReshape}},
        {"transpose", {{}, AddTranspose}},
        {"select", {{"step"}, AddSelect}},
    });
    return all;
  }();
  return kinds;
}

}  // namespace trainbench::catalog
