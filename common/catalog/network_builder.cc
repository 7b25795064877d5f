#include "common/catalog/network_builder.h"

#include <algorithm>

#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/layers.h"

namespace trainbench::catalog {
namespace {

using model::Shape;
using model::ShapeText;

constexpr size_t kMaxOperators = 10000;
// Lists of layers may be empty, so a limit on operators alone would not bound the work.
constexpr size_t kMaxEffort = 100 * kMaxOperators;

InputError TooLong(const Yaml& where) {
  return where.Problem(
      Concat("the model grows beyond ", kMaxOperators, " layers or parameter tensors"),
      "repeat less");
}

}  // namespace

bool IsTooLarge(const Shape& shape) {
  double values = 1;
  for (const int64_t extent : shape) values *= static_cast<double>(extent);
  return values > 0x1p31;
}

NetworkBuilder::NetworkBuilder(std::string name, std::string prefix, const Yaml* blocks,
                               int64_t cut)
    : network_{.name = std::move(name)}, prefix_(std::move(prefix)), blocks_(blocks), cut_(cut) {}

void NetworkBuilder::AddInput(const Yaml& where, const Shape& shape, int64_t vocabulary,
                              bool source) {
  where_ = where;
  name_ = prefix_ + (source ? "source" : "input");
  CheckSize(shape);
  vocabulary_ = vocabulary;
  tip_ = static_cast<int>(network_.operators.size());
  network_.operators.push_back({name_, model::Input{source}, {}, {}, shape});
}

void NetworkBuilder::AddLayers(const Yaml& layers, const Variables& variables) {
  if (++depth_ > kMaxYamlDepth) {
    throw layers.Problem(Concat("layers are nested more than ", kMaxYamlDepth, " deep"),
                         "check that no block uses itself");
  }
  effort_ += (1 + layers.Items().size()) * (1 + variables.size() / 4);
  if (effort_ > kMaxEffort) throw TooLong(layers);
  for (const Yaml& layer : layers.Items()) AddLayer(layer, variables);
  --depth_;
}

model::Network NetworkBuilder::Finish(const Yaml& where) && {
  if (encoder_ && !encoder_used_) {
    throw where.Problem("no layer reads the encoder", "add 'attention: {heads: 1, cross: true}'");
  }
  if (network_.parameters.empty()) {
    throw where.Problem("'" + where.Key() + "' has nothing to train", "add a layer such as dense");
  }
  return std::move(network_);
}

void NetworkBuilder::AddLayer(const Yaml& layer, const Variables& variables) {
  const std::string kind = NameOf(layer, variables);
  if (kind == "repeat")
    return AddRepeat(Fields::OfNamed(layer, {"times", "over", "counter", "layers"}, variables));
  if (kind == "residual")
    return AddResidual(Fields::OfNamed(layer, {"layers", "shortcut"}, variables));
  if (kind == "concat") return AddConcat(Fields::OfNamed(layer, {"branches"}, variables));
  if (kind == "use") return AddBlock(layer.IsMap() ? layer.Entries().front() : layer, variables);

  const auto found = LayerKinds().find(kind);
  if (found == LayerKinds().end()) {
    std::vector<std::string> known = KeysOf(LayerKinds());
    known.insert(known.end(), {"concat", "repeat", "residual", "use"});
    throw layer.Problem(UnknownNameError("layer", kind, known).what());
  }
  Begin(kind, layer);
  if (TipIsTokens() && kind != "embedding") {
    throw Needs("numbers rather than tokens", "put an embedding before it");
  }
  found->second.add(*this, Fields::OfNamed(layer, found->second.keys, variables));
}

void NetworkBuilder::AddRepeat(const Fields& fields) {
  const Yaml& layers = fields.Get("layers");
  const Yaml* over = fields.Find("over");
  if (over ? over->Entries().empty() : !fields.Find("times")) {
    throw fields.Value().Problem("repeat needs either 'times' or 'over'",
                                 "write 'times: 2' or 'over: {width: [16, 32]}'");
  }
  const std::vector<Yaml> lists = over ? over->Entries() : std::vector<Yaml>();
  const int64_t listed = lists.empty() ? 0 : std::ssize(lists.front().Items());
  for (const Yaml& values : lists) {
    if (std::ssize(values.Items()) == listed) continue;
    throw values.Problem(
        Concat("'", values.Key(), "' has ", values.Items().size(), " values, not ", listed),
        "make the lists under 'over' equally long");
  }
  int64_t rounds = fields.Integer("times", listed, 0);
  if (cut_ > 0 && fields.Find("times")) rounds = std::min(rounds, cut_);
  if (over && listed == 0 && rounds > 0) throw over->Problem("'over' has no values", "list some");
  const std::string counter = fields.Word("counter", "");
  Variables inner = fields.Scope();
  for (int64_t round = 0; round < rounds; ++round) {
    for (const Yaml& values : lists) {
      inner[values.Key()] = Evaluate(values.Items()[std::min(round, listed - 1)], fields.Scope());
    }
    if (!counter.empty()) inner[counter] = Concat(round + 1);
    AddLayers(layers, inner);
  }
}

void NetworkBuilder::AddBlock(const Yaml& use, const Variables& variables) {
  const Yaml* name = use.IsMap() ? use.Find("block") : &use;
  if (!name) throw use.Problem("use needs 'block'", "add it");
  const std::string wanted = Evaluate(*name, variables);
  const Yaml* block = blocks_ ? blocks_->Find(wanted) : nullptr;
  if (!block) {
    const Words known = blocks_ ? blocks_->Keys() : Words();
    throw use.Problem(UnknownNameError("block", wanted, known).what());
  }
  Variables inner = variables;
  if (use.IsMap()) {
    for (const Yaml& entry : use.Entries()) {
      if (&entry != name) inner[entry.Key()] = Evaluate(entry, variables);
    }
  }
  AddLayers(*block, inner);
}

int NetworkBuilder::Branch(int start, const Yaml& layers, const Variables& variables) {
  tip_ = start;
  AddLayers(layers, variables);
  return tip_;
}

void NetworkBuilder::AddResidual(const Fields& fields) {
  if (TipIsTokens()) throw fields.Value().Problem("tokens cannot be added", "embed them first");
  const int start = tip_;
  const int body = Branch(start, fields.Get("layers"), fields.Scope());
  const Yaml* shortcut = fields.Find("shortcut");
  const int other = shortcut ? Branch(start, *shortcut, fields.Scope()) : start;
  tip_ = body;
  Begin("residual", fields.Value());
  if (const Shape& shape = network_.operators[other].shape; shape != Tip().shape) {
    throw Needs(Concat("the shape of its ", shortcut ? "shortcut, " : "input, ", ShapeText(shape)),
                "keep the shape, or give it a 'shortcut' that changes it in the same way");
  }
  Emit(model::Add{}, Tip().shape, {other});
}

void NetworkBuilder::AddConcat(const Fields& fields) {
  if (TipIsTokens()) throw fields.Value().Problem("tokens cannot be joined", "embed them first");
  const int start = tip_;
  const auto end_of = [&](const Yaml& branch) { return Branch(start, branch, fields.Scope()); };
  const std::vector<int> ends = Mapped(fields.Get("branches").Items(), end_of);
  Begin("concat", fields.Value());
  if (ends.size() < 2) throw Problem("needs two or more branches", "[] passes the input on");
  const Shape first = network_.operators[ends.front()].shape;
  Shape joined = first;
  for (size_t i = 1; i < ends.size(); ++i) {
    tip_ = ends[i];
    const Shape& shape = Tip().shape;
    if (!std::equal(shape.begin() + 1, shape.end(), first.begin() + 1, first.end())) {
      throw Needs(Concat("branches that differ from the first, ", ShapeText(first),
                         ", only in the first dimension"),
                  "pad or pool them to one size");
    }
    joined[0] += shape[0];
  }
  tip_ = ends.front();
  Emit(model::Concatenate{}, joined, {ends.begin() + 1, ends.end()});
}

void NetworkBuilder::Begin(const std::string& kind, const Yaml& where) {
  name_ = Concat(prefix_, kind, ++counts_[kind]);
  where_ = where;
}

InputError NetworkBuilder::Problem(const std::string& cause, const std::string& advice) const {
  return where_->Problem(Concat("layer ", name_, " ", cause), advice);
}

InputError NetworkBuilder::Needs(const std::string& what, const std::string& advice) const {
  return Problem(Concat("needs ", what, ", but ", Tip().name, " gives ", ShapeText(Tip().shape)),
                 advice);
}

void NetworkBuilder::CheckSize(const Shape& shape) const {
  if (IsTooLarge(shape)) {
    throw Problem("has a tensor of " + ShapeText(shape) + ", which is more than 2^31 values",
                  "make it smaller");
  }
}

void NetworkBuilder::Emit(const model::Operation& operation, Shape shape,
                          const std::vector<int>& more_inputs) {
  // The logits of a long sequence may pass the limit, since a loss can take them in pieces.
  const bool logits =
      std::holds_alternative<model::Dense>(operation) && shape.back() == vocabulary_;
  if (!logits) CheckSize(shape);
  if (network_.operators.size() >= kMaxOperators) throw TooLong(*where_);
  std::vector<int> inputs = {tip_};
  for (const int input : more_inputs) inputs.push_back(input);
  tip_ = static_cast<int>(network_.operators.size());
  network_.operators.push_back({name_, operation, std::move(inputs), {}, std::move(shape)});
}

void NetworkBuilder::AddParameter(const std::string& role, Shape shape,
                                  model::Distribution distribution, double scale) {
  CheckSize(shape);
  if (network_.parameters.size() >= kMaxOperators) throw TooLong(*where_);
  network_.operators.back().parameters.push_back(static_cast<int>(network_.parameters.size()));
  network_.parameters.push_back({name_ + "." + role, std::move(shape), distribution, scale});
}

model::Parameter& NetworkBuilder::TieToEmbedding(const Shape& shape) {
  const auto first = std::ranges::find_if(network_.operators, [](const model::Operator& op) {
    return As<model::Embedding>(op) && !op.parameters.empty();
  });
  if (first == network_.operators.end()) {
    throw Problem("is tied, but no embedding comes before it", "remove 'tied'");
  }
  model::Parameter& weight = network_.parameters[first->parameters.front()];
  if (weight.shape != shape) {
    throw Problem(Concat("needs a weight of ", ShapeText(shape), ", but ", weight.name, " is ",
                         ShapeText(weight.shape)),
                  "make them equal, or remove 'tied'");
  }
  network_.operators.back().parameters.push_back(first->parameters.front());
  return weight;
}

std::pair<int, Shape> NetworkBuilder::UseEncoder() {
  if (!encoder_) throw Problem("has no encoder to attend to", "add 'encoder', or remove 'cross'");
  encoder_used_ = true;
  return {*encoder_, network_.operators[*encoder_].shape};
}

}  // namespace trainbench::catalog
