// Embeddings, positions, attention, and the other layers of language models.
#include <array>
#include <cmath>

#include "common/base/text.h"
#include "common/catalog/layers.h"
#include "common/catalog/rotary.h"
#include "common/model/names.h"

namespace trainbench::catalog {
namespace {

using model::Function;
using model::Shape;
using Range = Fields::Range;
using enum model::Distribution;

// It is normal if `deviation` is above 0, and else uniform within `bound`.
void AddMatrix(NetworkBuilder& network, const std::string& role, const Shape& shape,
               double deviation, double bound) {
  network.AddParameter(role, shape, deviation > 0 ? kNormal : kUniform,
                       deviation > 0 ? deviation : bound);
}

void AddEmbedding(NetworkBuilder& network, const Fields& fields) {
  if (!network.TipIsTokens()) {
    throw network.Needs("tokens", "put it first, with 'input: {tokens: N, vocabulary: N}'");
  }
  const int64_t vocabulary = network.Vocabulary(), width = fields.Integer("width");
  const int64_t padding = fields.Integer("padding", -1, 0);
  if (padding >= vocabulary) {
    throw fields.Get("padding").Problem(
        Concat("the padding token ", padding, " is beyond the vocabulary of ", vocabulary),
        "tokens count from 0");
  }
  network.Emit(model::Embedding{vocabulary, width, padding}, {network.Tip().shape[0], width});
  const Yaml* init = fields.Find("init");
  network.NoteEmbedding(init != nullptr);
  if (fields.Flag("tied", false)) {
    if (init) throw init->Problem("a tied embedding has no 'init'", "give it to the first one");
    network.TieToEmbedding({vocabulary, width});
  } else {
    network.AddParameter("weight", {vocabulary, width}, kNormal,
                         fields.Number("init", Range::kPositive, 1));
  }
}

void AddPositions(NetworkBuilder& network, const Fields& fields) {
  const bool learned = fields.Choice("kind", {"learned", "sinusoidal"}) == 0;
  const double deviation = fields.Number("init", Range::kPositive, 1);
  const Shape shape = SequenceInput(network);
  const int64_t rows = fields.Integer("rows", shape[0]);
  if (shape[0] > rows) {
    throw network.Needs(Concat("at most ", rows, " steps, as many as it has positions"),
                        Concat("shorten the input, as with --set length=", rows));
  }
  network.Emit(model::Positions{learned}, shape);
  if (learned) network.AddParameter("weight", {rows, shape[1]}, kNormal, deviation);
}

void AddRmsNorm(NetworkBuilder& network, const Fields& fields) {
  const Shape shape = network.Tip().shape;
  if (shape.size() > 2) throw network.Needs("a vector or a sequence", "use batch_norm for images");
  model::RmsNorm norm;
  norm.epsilon = fields.Number("epsilon", Range::kPositive, norm.epsilon);
  network.Emit(norm, shape);
  network.AddParameter("weight", {shape.back()}, kConstant, 1);
}

void AddGatedMlp(NetworkBuilder& network, const Fields& fields) {
  const Words functions = {"silu", "gelu", "gelu_tanh", "relu", "tanh", "sigmoid"};
  const model::GatedDense gated{
      fields.Integer("units"), fields.Flag("bias", false),
      FromName<Function>(functions[fields.Choice("activation", functions)]).value()};
  const Shape shape = network.Tip().shape;
  if (shape.size() > 2) throw network.Needs("a vector or a sequence", "put 'flatten' before it");
  const int64_t width = shape.back();
  Shape inner = shape;
  inner.back() = gated.units;
  network.Emit(gated, inner);
  AddWeightAndBias(network, fields, {gated.units, width}, gated.bias, "gate.");
  AddWeightAndBias(network, fields, {gated.units, width}, gated.bias, "up.");
  network.Begin("mlp_down", fields.Value());
  network.Emit(model::Dense{width, gated.bias}, shape);
  AddWeightAndBias(network, fields, {width, gated.units}, gated.bias);
}

void AddAttention(NetworkBuilder& network, const Fields& fields) {
  const model::Attention attention{fields.Integer("heads"), fields.Flag("causal", false),
                                   fields.Number("dropout", Range::kFraction, 0),
                                   fields.Number("scale", Range::kPositive, 0)};
  const Shape shape = SequenceInput(network);
  const int64_t width = shape[1];
  if (width % attention.heads != 0) {
    throw network.Needs(Concat("a width that divides into ", attention.heads, " heads"),
                        "change one of them");
  }
  std::vector<int> memory;
  if (fields.Flag("cross", false)) {
    if (attention.causal) throw fields.Value().Problem("cross-attention cannot be causal");
    const auto [index, encoded] = network.UseEncoder();
    if (encoded.size() != 2 || encoded[1] != width) {
      throw network.Needs("a sequence as wide as the encoder's " + model::ShapeText(encoded),
                          "make them equally wide");
    }
    memory.push_back(index);
  }
  network.Emit(attention, shape, memory);
  const double init = fields.Number("init", Range::kPositive, 0);
  const double output_init = fields.Number("output_init", Range::kPositive, init);
  AddMatrix(network, "in_proj_weight", {3 * width, width}, init, std::sqrt(1.5 / width));
  network.AddParameter("in_proj_bias", {3 * width}, kConstant, 0);
  AddMatrix(network, "out_proj.weight", {width, width}, output_init, 1 / std::sqrt(width));
  network.AddParameter("out_proj.bias", {width}, kConstant, 0);
}

model::GroupedAttention ReadGroupedAttention(const NetworkBuilder& network, const Fields& fields) {
  const Shape shape = SequenceInput(network);
  model::GroupedAttention attention;
  attention.heads = fields.Integer("heads");
  attention.key_heads = fields.Integer("key_heads", attention.heads);
  if (attention.heads % attention.key_heads != 0) {
    throw fields.Get("key_heads")
        .Problem(Concat(attention.heads, " heads cannot share ", attention.key_heads, " key heads"),
                 "make 'heads' a multiple of 'key_heads'");
  }
  if (!fields.Find("head_size") && shape[1] % attention.heads != 0) {
    throw network.Needs(Concat("a width that divides into ", attention.heads, " heads"),
                        "change one of them, or give 'head_size'");
  }
  attention.head_size = fields.Integer("head_size", shape[1] / attention.heads);
  network.CheckSize({shape[0], attention.heads, attention.head_size});
  const int64_t window = fields.Integer("window", 0, 0);
  attention.window = window < shape[0] ? window : 0;
  const size_t bias = fields.Choice("bias", {"none", "qkv", "all"});
  attention.input_bias = bias > 0;
  attention.output_bias = bias > 1;
  attention.dropout = fields.Number("dropout", Range::kFraction, 0);
  attention.norm_epsilon = fields.Number("qk_norm", Range::kPositive, 0);
  if (const Yaml* rotary = fields.Find("rotary"))
    ReadRotary(*rotary, fields.Scope(), shape[0], attention);
  return attention;
}

void AddGroupedAttention(NetworkBuilder& network, const Fields& fields) {
  const model::GroupedAttention attention = ReadGroupedAttention(network, fields);
  const Shape shape = network.Tip().shape;
  const int64_t width = shape[1], queries = attention.heads * attention.head_size;
  const int64_t keys = attention.key_heads * attention.head_size;
  const double init = fields.Number("init", Range::kPositive, 0);
  network.Emit(attention, shape);
  const struct {
    std::string name;
    Shape shape;
    bool bias;
  } projections[] = {{"q", {queries, width}, attention.input_bias},
                     {"k", {keys, width}, attention.input_bias},
                     {"v", {keys, width}, attention.input_bias},
                     {"out", {width, queries}, attention.output_bias}};
  for (const auto& it : projections)
    AddMatrix(network, it.name + ".weight", it.shape, init, 1 / std::sqrt(it.shape[1]));
  for (const auto& it : projections) {
    if (it.bias) network.AddParameter(it.name + ".bias", {it.shape[0]}, kConstant, 0);
  }
  if (attention.norm_epsilon == 0) return;
  network.AddParameter("q_norm.weight", {attention.head_size}, kConstant, 1);
  network.AddParameter("k_norm.weight", {attention.head_size}, kConstant, 1);
}

}  // namespace

std::map<std::string, LayerKind> TransformerLayerKinds() {
  return {
      {"embedding", {{"width", "tied", "init", "padding"}, AddEmbedding}},
      {"positions", {{"kind", "init", "rows"}, AddPositions}},
      {"rms_norm", {{"epsilon"}, AddRmsNorm}},
      {"gated_mlp", {{"units", "activation", "bias", "init"}, AddGatedMlp}},
      {"attention",
       {{"heads", "causal", "cross", "dropout", "scale", "init", "output_init"}, AddAttention}},
      {"grouped_attention",
       {{"heads", "key_heads", "head_size", "window", "bias", "qk_norm", "dropout", "init",
         "rotary"},
        AddGroupedAttention}},
  };
}

}  // namespace trainbench::catalog
