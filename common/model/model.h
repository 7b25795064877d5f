// A workload as engines see it: flat lists of fully shaped operators, with the data that they
// read and the way they are trained. The catalog makes these from YAML descriptions.
//
// Shapes leave out the batch. Images are [channels, height, width], sequences [steps, width] and
// tokens [steps]. Operators compute what PyTorch's modules of the same name compute, and
// parameters have PyTorch's layout.
//
// The defaults of fields are part of every stored work hash: add fields, never change a default.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/run/vocabulary.h"

namespace trainbench::model {

using Shape = std::vector<int64_t>;

// kGelu is the exact one, with the error function, and kGeluTanh its approximation.
enum class Function : uint8_t { kRelu, kLeakyRelu, kGelu, kTanh, kSigmoid, kSilu, kGeluTanh };

// Each operator takes one input, and no parameters, unless its comment lists them in order.
// A parameter followed by "?" is present only with `bias`.

// Takes no input. Yields the samples, or for a generator its noise. With `source`, it yields the
// source tokens of a translation (Data::source_tokens).
struct Input {
  bool source = false;
};

// Works along the last dimension. weight [units, in], bias? [units].
struct Dense {
  int64_t units = 0;
  bool bias = true;
};

// The first half of a gated MLP: function(gate x) * up x, along the last dimension.
// gate.weight [units, in], gate.bias? [units], up.weight [units, in], up.bias? [units].
struct GatedDense {
  int64_t units = 0;
  bool bias = false;
  Function function = Function::kSilu;
};

// It pads with zeros. weight [filters, channels, kernel, kernel], bias? [filters].
struct Conv {
  int64_t filters = 0;
  int64_t kernel = 3;
  int64_t stride = 1;
  int64_t pad = 0;
  bool bias = true;
};

// Pools round their output size down.
struct MaxPool {
  int64_t kernel = 2;
  int64_t stride = 2;
  int64_t pad = 0;
};

struct AvgPool {
  int64_t kernel = 2;
  int64_t stride = 2;
};

// Pools to [channels, size, size]; a size of 1 is global average pooling.
struct AdaptiveAvgPool {
  int64_t size = 1;
};

// Normalises each channel of an image, or each entry of a vector. weight, bias. The engine keeps
// the running mean (from 0) and variance (from 1), which evaluation and inference use.
struct BatchNorm {
  double epsilon = 1e-5;
  double momentum = 0.1;
};

// Normalises the last dimension. weight, bias.
struct LayerNorm {
  double epsilon = 1e-5;
};

// Divides the last dimension by sqrt(mean of squares + epsilon) in at least fp32, casts back, and
// then multiplies by weight.
struct RmsNorm {
  double epsilon = 1e-6;
};

struct Dropout {
  double rate = 0.5;
};

struct Activation {
  Function function = Function::kRelu;
  double slope = 0;  // kLeakyRelu has this slope below zero.
};

// Turns tokens into [steps, width]. weight [vocabulary, width].
struct Embedding {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t padding = -1;  // Looking this token up passes no gradient. -1 is none.
};

// Adds a table of [steps, width] to a sequence: if `learned`, the first rows of the parameter
// weight [at least steps, width], else SinusoidTable().
struct Positions {
  bool learned = true;
};

// Puts the parameter weight [1, width] in front of a sequence, which grows by one step.
struct ClassToken {};

enum class Cell : uint8_t { kTanh, kLstm, kGru };

// torch.nn.RNN, LSTM or GRU with batch_first, from a zero state. Yields every step of the top
// layer. For each layer: weight_ih [gates * units, in], weight_hh [gates * units, units], bias_ih
// and bias_hh [gates * units].
struct Recurrent {
  Cell cell = Cell::kTanh;
  int64_t units = 0;
  int64_t layers = 1;
};

// torch.nn.MultiheadAttention. Queries come from the first input. Keys and values come from the
// second if there is one, which is as wide but may have other steps, else from the first.
// in_proj_weight [3 * width, width] (queries, keys, values), in_proj_bias [3 * width],
// out_proj.weight [width, width], out_proj.bias [width].
struct Attention {
  int64_t heads = 1;
  bool causal = false;
  double dropout = 0;  // It applies to the attention weights.
  double scale = 0;    // It multiplies the scores. 0 stands for 1 / sqrt(width / heads).
};

// The causal self-attention of Llama and its kin. Query head j uses key and value head
// j / (heads / key_heads), and scores are scaled by 1 / sqrt(head_size). The parameters are:
//   q.weight [heads * head_size, width], k.weight and v.weight [key_heads * head_size, width],
//   out.weight [width, heads * head_size];
//   with `input_bias` q.bias, k.bias and v.bias; with `output_bias` out.bias;
//   with `norm_epsilon` q_norm.weight and k_norm.weight [head_size].
struct GroupedAttention {
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t head_size = 0;
  int64_t window = 0;  // Query i sees the keys from i - window + 1. It is 0 or below the steps.
  bool input_bias = false;
  bool output_bias = false;
  double dropout = 0;
  // Unless it is 0, each head of queries and keys passes an RmsNorm before it is turned.
  double norm_epsilon = 0;
  // Rotary positions: at step p, elements i and i + head_size / 2 of each query and key turn by
  // the angle p * frequencies[i]. There are head_size / 2 of them, each exact in fp32, or none.
  std::vector<double> frequencies;
  double rotary_scale = 1;  // It multiplies the cosines and sines.
};

// The sum of two inputs of one shape.
struct Add {};

// Joins two or more inputs along their first dimension: for images, the channels.
struct Concatenate {};

// Reshapes to Operator::shape, in row-major order, whatever the engine's own layout is.
struct Reshape {};

// Turns [a, b] into [b, a].
struct Transpose {};

// Takes one step of a sequence: [steps, width] to [width].
struct Select {
  int64_t step = 0;  // It counts from 0.
};

using Operation =
    std::variant<Input, Dense, Conv, MaxPool, AvgPool, AdaptiveAvgPool, BatchNorm, LayerNorm,
                 Dropout, Activation, Embedding, Positions, ClassToken, Recurrent, Attention, Add,
                 Concatenate, Reshape, Transpose, Select, GatedDense, RmsNorm, GroupedAttention>;

// Code that treats each layer in its own way ends by asserting that the rest are OneOf some list,
// so that the compiler names every place that a new layer needs.
template <typename Kind, typename... Kinds>
concept OneOf = (std::is_same_v<Kind, Kinds> || ...);

struct Operator {
  std::string name;  // Such as "conv2"; unique in the model.
  Operation operation;
  // Indices of earlier operators of the network. An output may have several readers.
  std::vector<int> inputs;
  // Indices into Network::parameters. Operators with tied weights name the same one.
  std::vector<int> parameters;
  Shape shape;  // The shape of the output.
  // With --recompute, a run of operators with the same number keeps only its inputs, and is
  // computed again in the backward pass. Only its last output is read outside it. 0 is no block.
  int block = 0;
};

// Returns null if the operator is of another kind.
template <typename Kind>
const Kind* As(const Operator& op) {
  return std::get_if<Kind>(&op.operation);
}

// kConstant: every value is `scale`. kUniform: within ±scale. kNormal: of deviation `scale`.
enum class Distribution : uint8_t { kConstant, kUniform, kNormal };

struct Parameter {
  std::string name;  // Such as "conv2.weight"; unique in the model.
  Shape shape;
  Distribution distribution = Distribution::kConstant;
  double scale = 0;
  // In a dense layer's weight, this share of the initial values, the smallest in magnitude, is
  // zero, and training keeps them so.
  double sparsity = 0;
};

struct Network {
  std::string name;
  // They can run in this order. The first is an Input, and the last yields the output.
  std::vector<Operator> operators;
  // They are in order of first use, and all are trained.
  std::vector<Parameter> parameters;
};

// Every loss is a mean.
enum class Objective : uint8_t {
  // Cross-entropy of the output [classes] against the label.
  kClassify,
  // A stored sample has one token more than Data::shape says. The network reads all but the last,
  // and its output [steps, classes] is scored by cross-entropy against all but the first.
  kNextToken,
  // Squared error of the output against the normalised input, whose shape it has.
  kReconstruct,
  // networks[0] turns standard normal noise into a sample, and networks[1] turns a sample into a
  // probability [1], scored by binary cross-entropy. Each has its own optimizer. A step updates
  // the discriminator on the loss of the real batch plus that of as many detached fakes, and then
  // the generator on fakes from new noise. Inference runs the generator alone.
  kAdversarial,
  // Cross-entropy of the output [classes] against 1/n for each of a sample's n labels. The accuracy
  // is precision@1. The network is always a dense layer on kSparse data, ReLU and a dense layer.
  kMultiLabel,
};

// All but values can be real data. What the comments describe is the synthetic data.
enum class DataKind : uint8_t {
  // Bytes, from which the class can be learnt. The network reads (byte / 255 - mean) / deviation.
  kImages,
  // Standard normal values, with uniform labels.
  kNormalValues,
  // Uniform values within ±0.5, with uniform labels.
  kUniformValues,
  kUniformTokens,
  // Four uniform tokens, then x[t] = (x[t - 4] + 1) mod classes.
  kCountingTokens,
  // A few of shape[0] features, which tell a few labels from a long-tailed distribution.
  kSparse,
  // Tokens of long-tailed frequency, each of which makes a few successors likely, as words do.
  kMarkovTokens,
};

inline bool IsTokens(DataKind kind) {
  return kind == DataKind::kUniformTokens || kind == DataKind::kCountingTokens ||
         kind == DataKind::kMarkovTokens;
}

struct Data {
  DataKind kind = DataKind::kImages;
  Shape shape;
  int64_t classes = 0;  // For tokens, the vocabulary.
  double mean = 0;
  double deviation = 1;
  // For translation: each sample also has this many uniform tokens, which Input{.source} yields.
  int64_t source_tokens = 0;
  // For kNextToken: only a prefix of each sample's targets is scored, of a length that is uniform
  // from 1 to all. The network still computes every step.
  bool random_prefix = false;
  // Synthetic samples to store. Engines round train_samples up to whole global batches.
  int64_t train_samples = 0;
  int64_t test_samples = 0;
  // For kSparse: the features of a synthetic sample, which are also those that costs count.
  int64_t nonzeros = 0;
};

// As in torch.optim, so RMSProp's epsilon is outside the root.
enum class Algorithm : uint8_t { kSgd, kAdam, kRmsProp };

struct Optimizer {
  Algorithm algorithm = Algorithm::kSgd;
  double learning_rate = 0;
  double momentum = 0;    // SGD and RMSProp.
  double beta1 = 0.9;     // Adam.
  double beta2 = 0.999;   // Adam.
  double decay = 0.99;    // RMSProp; torch's alpha.
  double epsilon = 1e-8;  // Adam and RMSProp.
  // With it Adam is AdamW. It applies only to parameters of two or more dimensions.
  double weight_decay = 0;
  // Unless it is 0, a network's gradients are clipped to this norm, as by clip_grad_norm_.
  double clip_norm = 0;
};

enum class HashFamily : uint8_t { kSimHash, kWinnerTakeAll };

// How the engine slide chooses the labels that a sample trains.
struct Sampling {
  HashFamily hash = HashFamily::kSimHash;
  int64_t hashes = 9;  // Each table has so many.
  int64_t tables = 50;
  int64_t active = 1000;
  int64_t rebuild = 50;  // Steps before the tables are first rebuilt.
};

struct Model {
  std::string summary;
  int64_t batch = 0;  // The workload's default batch for one rank.
  Data data;
  Objective objective = Objective::kClassify;
  Optimizer optimizer;
  std::vector<Network> networks;  // There is one, except for kAdversarial.
  Sampling sampling;
  // Steps between the tests of a run that seeks an accuracy, beside those at the ends of epochs.
  int64_t test_interval = 0;
};

// Writes every field under its name above. Enumerators and an operator's "type" are in snake_case
// without the k, and an operation's fields stand beside its "type".
std::string ToJson(const Model& model);
// Absent fields take their defaults. Throws Error if `json` is not a model.
Model FromJson(std::string_view json);

// Writes only what decides the work, with sorted keys. It leaves out names, summary, batch,
// sampling, test interval, blocks, and every field that has its default.
std::string CanonicalJson(const Model& model);

int64_t Elements(const Shape& shape);
// Returns a text such as "[16, 28, 28]".
std::string ShapeText(const Shape& shape);

// Draws the initial values of networks[network].parameters[parameter], row by row. They depend
// on the seed alone. `out` has the parameter's size.
void FillInitialValues(const Model& model, size_t network, size_t parameter, uint64_t seed,
                       std::span<float> out);

// Sets Operator::block. A block is a transformer's layer, a residual block, or some plain layers.
void MarkBlocks(Network& network);

// Returns how many of the parameter's values pruning sets to zero.
int64_t PrunedCount(const Parameter& parameter);

// In row t of the table, columns 2i and 2i + 1 are the sine and cosine of t / 10000^(2i / width).
std::vector<double> SinusoidTable(int64_t steps, int64_t width);

int64_t ParameterCount(const Model& model);

// Counts the forward multiply-adds in convolutions and matrix products, with attention in full and
// without pruned weights. A GAN's training step runs the generator twice and the discriminator
// three times.
int64_t MacsPerSample(const Model& model, run::Task task);
// Counts the same, but only the attention that the masks allow.
int64_t UnmaskedMacsPerSample(const Model& model, run::Task task);
// Counts the multiply-adds of one operator in one pass.
int64_t Macs(const Data& data, const Network& network, const Operator& op);

// Whether the output predicts labels or tokens.
bool HasAccuracy(const Model& model);

struct LayerRow {
  std::string network;
  std::string name;
  std::string type;  // With its settings: "conv 3x3, 16 filters, pad 1".
  Shape shape;
  int64_t parameters = 0;  // A tied weight counts where it is first used.
  int64_t macs = 0;
};

// Returns a row for each operator.
std::vector<LayerRow> LayerRows(const Model& model);

}  // namespace trainbench::model
