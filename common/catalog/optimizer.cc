#include "common/catalog/optimizer.h"

#include <algorithm>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::catalog {
namespace {

using model::Algorithm;
using Range = Fields::Range;

struct Kind {
  std::string name;
  Algorithm algorithm;
  Words keys;
  double weight_decay = 0;  // It is PyTorch's default.
};

}  // namespace

model::Optimizer ReadOptimizer(const std::string& origin, const Fields& top,
                               ParameterReader& parameters) {
  const std::vector<Kind> kinds = {
      {"sgd", Algorithm::kSgd, {"lr", "momentum"}},
      {"adam", Algorithm::kAdam, {"lr", "beta1", "beta2", "epsilon"}},
      {"adamw", Algorithm::kAdam, {"lr", "beta1", "beta2", "epsilon", "weight_decay"}, 0.01},
      {"rmsprop", Algorithm::kRmsProp, {"lr", "decay", "momentum", "epsilon"}}};
  const Words names = Mapped(kinds, &Kind::name);
  const Yaml& named = top.Get("optimizer");
  const std::string name = NameOf(named, top.Scope());
  const size_t written = std::ranges::find(names, name) - names.begin();
  if (written == names.size())
    throw named.Problem(UnknownNameError("optimizer", name, names).what());
  const Fields fields = Fields::OfNamed(named, kinds[written].keys, top.Scope());
  const Kind& chosen = kinds[parameters.Choice("optimizer", written, names)];

  model::Optimizer optimizer{.algorithm = chosen.algorithm, .weight_decay = chosen.weight_decay};
  optimizer.learning_rate =
      parameters.Number("lr", fields.Number("lr", Range::kPositive), Range::kPositive);
  if (chosen.name == name) {
    optimizer.momentum = fields.Number("momentum", Range::kFraction, optimizer.momentum);
    optimizer.beta1 = fields.Number("beta1", Range::kFraction, optimizer.beta1);
    optimizer.beta2 = fields.Number("beta2", Range::kFraction, optimizer.beta2);
    optimizer.decay = fields.Number("decay", Range::kFraction, optimizer.decay);
    optimizer.epsilon = fields.Number("epsilon", Range::kPositive, optimizer.epsilon);
    optimizer.weight_decay =
        fields.Number("weight_decay", Range::kNotNegative, chosen.weight_decay);
  }
  optimizer.momentum = parameters.Number("momentum", optimizer.momentum, Range::kFraction);
  if (optimizer.algorithm == Algorithm::kAdam && optimizer.momentum != 0) {
    throw InputError(origin + ": Adam has no momentum to set", "add --set optimizer=sgd");
  }
  optimizer.weight_decay =
      parameters.Number("weight_decay", optimizer.weight_decay, Range::kNotNegative);
  if (chosen.name != "adamw" && optimizer.weight_decay != 0) {
    throw InputError(origin + ": only AdamW has a weight decay to set",
                     "add --set optimizer=adamw");
  }
  optimizer.clip_norm = parameters.Number(
      "clip_norm", top.Number("clip_norm", Range::kNotNegative, 0), Range::kNotNegative);
  return optimizer;
}

}  // namespace trainbench::catalog
