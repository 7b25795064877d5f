#include "common/model/engine_limits.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/model/layout.h"
#include "common/model/names.h"
#include "common/run/refusal.h"

namespace trainbench::model {
namespace {

using run::Engine;

// Returns what the engine would need for this layer, if it lacks that. A new layer must be named
// in one of the lists.
template <typename Layer>
std::string Lacks(Engine engine, const Layer& layer, const Shape& input) {
  constexpr bool kBasic = InNative<Layer> || OneOf<Layer, Input>;
  constexpr bool kInFrameworks =
      OneOf<Layer, LayerNorm, Dropout, Embedding, Concatenate, Transpose>;
  static_assert(
      kBasic || kInFrameworks ||
          OneOf<Layer, Positions, ClassToken, Attention, GatedDense, RmsNorm, GroupedAttention>,
      "say which engines have the new layer");
  switch (engine) {
    case Engine::kLibTorch:
    case Engine::kPyTorch:
    case Engine::kSlide:  // A description with sparse input has only the layers that it needs.
      return "";
    case Engine::kNative:
      if constexpr (OneOf<Layer, Recurrent>) {
        if (layer.cell != Cell::kTanh) return Name(layer.cell);
      } else if constexpr (OneOf<Layer, MaxPool>) {
        constexpr int64_t kWidest = 255;  // It keeps the place of a maximum in 16 bits.
        if (layer.kernel > kWidest) return Concat("max_pool wider than ", kWidest);
      }
      return kBasic ? "" : Name(Operation(layer));
    case Engine::kTensorFlow:
    case Engine::kJax:
      if constexpr (OneOf<Layer, AdaptiveAvgPool>) {
        if (input[1] % layer.size != 0 || input[2] % layer.size != 0) {
          return Concat("uneven adaptive_avg_pool from ", input[1], 'x', input[2], " to ",
                        layer.size, 'x', layer.size);
        }
      }
      return kBasic || kInFrameworks ? "" : Name(Operation(layer));
  }
  return "";
}

// Does the same for the engine native in a language model.
template <typename Layer>
std::string LacksInLanguage(const Layer& layer, const Operator& op) {
  if constexpr (OneOf<Layer, Dropout>) {
    if (layer.rate > 0) return "dropout";
  } else if constexpr (OneOf<Layer, Attention, GroupedAttention>) {
    if (layer.dropout > 0) return "dropout";
    if (op.inputs.size() > 1) return "cross-attention";
  }
  return InNativeLanguage<Layer> || OneOf<Layer, Input>
             ? ""
             : Concat(Name(Operation(layer)), " in a language model");
}

bool HasObjective(Engine engine, Objective objective) {
  switch (objective) {
    case Objective::kClassify:
    case Objective::kReconstruct:
    case Objective::kNextToken:
      return true;
    case Objective::kMultiLabel:
      return TraitsOf(engine).sparse_input;
    case Objective::kAdversarial:
      return engine == Engine::kLibTorch;
  }
  return false;
}

bool IsPruned(const Model& model) {
  return std::ranges::any_of(model.networks, [](const Network& network) {
    return std::ranges::any_of(network.parameters,
                               [](const Parameter& it) { return it.sparsity > 0; });
  });
}

// The result completes "the engine NAME ...", or is empty.
std::string Obstacle(const Model& model, Engine engine) {
  const run::EngineTraits traits = TraitsOf(engine);
  const bool sparse = model.data.kind == DataKind::kSparse;
  if (!sparse && !traits.dense_input) return "trains only on sparse input, as xmc has";
  if (!traits.pruning && IsPruned(model)) return "cannot prune";
  const bool native = engine == Engine::kNative,
             language = native && model.objective == Objective::kNextToken;
  Words kinds, named;
  const std::vector<Operator>& operators = model.networks[0].operators;
  for (const Operator& op : operators) {
    const Shape& input = op.inputs.empty() ? op.shape : operators[op.inputs[0]].shape;
    const std::string kind = std::visit(
        [&](const auto& layer) {
          return language ? LacksInLanguage(layer, op) : Lacks(engine, layer, input);
        },
        op.operation);
    if (kind.empty() || std::ranges::count(kinds, kind) > 0) continue;
    kinds.push_back(kind);
    named.push_back(Concat(kind, " (layer ", op.name, ")"));
  }
  if (!named.empty()) return "has no " + Join(named, ", no ");
  if (language && !As<Dense>(operators.back()))
    return "needs a dense layer at a language model's end";
  if (!traits.full_recipe && !native && model.optimizer.weight_decay > 0) return "has no AdamW";
  if (!traits.full_recipe && !native && model.optimizer.clip_norm > 0)
    return "cannot clip gradients";
  if (!traits.full_recipe && model.data.source_tokens > 0) return "cannot translate";
  if (HasObjective(engine, model.objective)) return "";
  return Concat("lacks the objective ", Name(model.objective));
}

// The engine native has plain loops and a GPU's form only for its small networks, and bf16 only for
// language models.
std::optional<InputError> RefusalOfNative(const Model& model,
                                          const run::Configuration& configuration) {
  const auto refuse = [](const std::string& cause, const std::string& remedy) {
    return InputError("the engine native " + cause, remedy + ", or use --engine libtorch");
  };
  if (model.objective != Objective::kNextToken) {
    if (configuration.precision != run::Precision::kBf16) return std::nullopt;
    return refuse("cannot compute in bf16, except for language models", "leave out --precision");
  }
  if (configuration.tuning == run::Tuning::kStock)
    return refuse("has no stock form of language models", "give --tuning tuned");
  if (IsGpu(configuration.device))
    return refuse("runs language models only on a CPU", "use --device cpu");
  return std::nullopt;
}

std::optional<InputError> Refusal(const Model& model, const run::Configuration& configuration,
                                  const std::function<bool(Engine)>& accepts) {
  const std::string obstacle = Obstacle(model, configuration.engine);
  const bool shards = configuration.shard != run::Shard::kNone || configuration.tensor_parallel > 1;
  if (!obstacle.empty()) {
    return InputError(Concat("the engine ", Name(configuration.engine), ' ', obstacle),
                      shards ? "use --engine libtorch, without --shard and --tensor-parallel"
                      : configuration.device == run::Device::kTpu
                          ? "use --engine libtorch, without --device"
                          : "use --engine libtorch");
  }
  if (model.data.kind == DataKind::kSparse) {
    const std::string subject = "a workload with sparse input ";
    if (configuration.ranks > 1)
      return InputError(subject + "runs as one rank", "leave out --nodes and --ranks-per-node");
    if (IsHalf(configuration.precision)) {
      return InputError(subject + "cannot compute in " + Name(configuration.precision),
                        "leave out --precision");
    }
  }
  if (auto refusal = run::Refusal(configuration, accepts)) return refusal;
  if (configuration.engine == Engine::kNative) return RefusalOfNative(model, configuration);
  return shards ? RefusalToSplit(model, configuration) : std::nullopt;
}

}  // namespace

std::optional<InputError> Refusal(const Model& model, const run::Configuration& configuration) {
  return Refusal(model, configuration, [&](Engine engine) {
    run::Configuration other = configuration;
    other.engine = engine;
    return !Refusal(model, other, [](Engine /*any*/) { return false; }) &&
           !RefusalOfRanks(other, /*nodes=*/1);
  });
}

}  // namespace trainbench::model
