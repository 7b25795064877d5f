#include <algorithm>
#include <deque>
#include <map>
#include <ranges>

#include "agent/worker/engines/native/language/layer.h"
#include "agent/worker/operators.h"
#include "common/model/memory.h"

namespace trainbench::worker::native {
namespace language {
namespace {

// Types are those of PyTorch's autocast: products yield bfloat16, and the residual stream stays in
// floats. The last layer is dense, and training computes it with the loss, a chunk at a time.
class LanguageNetwork : public Network {
 public:
  LanguageNetwork(const Setup& setup, const Kernels& kernels, bool bf16)
      : setup_(setup),
        operators_(setup.description.operators),
        context_{TeamOf(setup.pool, kernels), bf16, setup.model.data.shape[0]},
        value_of_(operators_.size()) {
    keeps_gradients = true;
    for (const model::Parameter& parameter : setup.description.parameters) {
      weights.push_back(std::make_unique<Weights>(parameter, Packing{}, setup.optimizer));
      if (setup.optimizer) weights.back()->Gradient();
    }
    for (index_ = 1; index_ + 1 < operators_.size(); ++index_) {
      value_of_[index_] = std::visit([&](const auto& op) { return Add(op); }, Current().operation);
    }
    hidden_ = &In();
    head_ = DenseOf(*hidden_, 0, Has(1) ? 1 : kNone);
    PlanMemory();
    if (setup.optimizer) optimisations.insert("logits and loss in chunks");
  }

  void Feed(const Samples& samples, std::span<const int64_t> rows) override {
    for (auto* tokens : {&context_.tokens, &labels_}) tokens->resize(rows.size() * context_.steps);
    samples.Gather(rows, reinterpret_cast<std::byte*>(context_.tokens.data()),
                   reinterpret_cast<std::byte*>(labels_.data()));
  }

  void Forward(bool /*training*/) override {
    for (const LayerPointer& layer : layers_) {
      layer->Forward();
      NoteProgress();
    }
    if (setup_.optimizer && !setup_.optimizer->copies_gradients) return;
    all_logits_.Reserve(FloatsFor(context_.Rows() * head_.units, context_.bf16));
    head_.Forward(context_, context_.Rows(), hidden_->Values(),
                  {{all_logits_.Data(), context_.bf16}, head_.units});
  }

  Tally Score(const Samples& samples, std::span<const int64_t> rows, bool training,
              const PhaseMark& mark) override {
    Tally tally{.targets = static_cast<double>(samples.Targets(rows))};
    context_.with_gradient.clear();
    const Matrix logits{{chunk_, context_.bf16}, head_.units};
    for (int64_t first = 0; first < context_.Rows(); first += ChunkRows()) {
      const int64_t count = std::min(ChunkRows(), context_.Rows() - first),
                    at = first * hidden_->width;
      head_.Forward(context_, count, hidden_->Values() + at, logits);
      ScoreChunk(std::span(labels_).subspan(first, count), logits, tally);
      NoteProgress();
      if (!training) continue;
      if (mark) mark(StepPhase::kForward);
      head_.Backward(context_, count, hidden_->Values() + at, logits, /*adds=*/false,
                     hidden_->Gradient() + at);
      if (mark) mark(StepPhase::kBackward);
    }
    return tally;
  }

  void Backward() override {
    for (Value& value : values_) value.has_gradient = false;
    for (const LayerPointer& layer : layers_ | std::views::reverse) {
      layer->Backward();
      NoteProgress();
    }
  }

  std::vector<float> ResultValues() override {
    std::vector<float> values(context_.Rows() * head_.units);
    context_.team.kernels.sum({all_logits_.Data(), context_.bf16}, {}, std::ssize(values),
                              values.data());
    return values;
  }

 private:
  static constexpr int kNone = -1;

  static int64_t FloatsFor(int64_t count, bool bf16) { return bf16 ? DivideUp(count, 2) : count; }
  int64_t MostRows() const { return setup_.capacity * context_.steps; }
  int64_t ChunkRows() const {
    return model::TokensInChunk(MostRows(), head_.units, /*on_cpu=*/true);
  }

  void ScoreChunk(std::span<const int64_t> labels, const Matrix& logits, Tally& tally) const {
    std::vector<int64_t> targets;
    std::vector<float> factors;
    for (const int64_t label : labels) {
      targets.push_back(std::max<int64_t>(label, 0));
      factors.push_back(label == kUnscored ? 0 : 1 / tally.targets);
    }
    std::vector<RowScore> scores(labels.size());
    ScoreRows(context_.team, logits.values, {std::ssize(labels), head_.units, head_.units},
              targets.data(), factors.data(), scores.data());
    for (size_t i = 0; i < labels.size(); ++i) {
      if (labels[i] != kUnscored)
        tally.Add({scores[i].loss, scores[i].best == labels[i] ? 1.0 : 0.0});
    }
  }

  // These speak of the operator that is being added.
  const model::Operator& Current() const { return operators_[index_]; }
  Value& In(int number = 0) const { return *value_of_[Current().inputs[number]]; }
  bool Has(size_t parameter) const { return parameter < Current().parameters.size(); }
  Weights* Parameter(int number) const {
    return number == kNone ? nullptr : weights[Current().parameters[number]].get();
  }
  DenseWeights DenseOf(const Value& in, int weight, int bias) const {
    return {{Parameter(weight), Parameter(bias)},
            in.width,
            setup_.description.parameters[Current().parameters[weight]].shape[0]};
  }

  // Adds the layer that make(out) returns, and returns its output.
  template <typename Make>
  Value* Append(int64_t width, bool bf16, const Make& make) {
    Value& out = values_.emplace_back(Value{width, bf16});
    layers_.push_back(make(out));
    return &out;
  }

  Value* AddDense(Value& in, const std::vector<DenseWeights>& parts) {
    int64_t width = 0;
    for (const DenseWeights& part : parts) width += part.units;
    return Append(width, context_.bf16,
                  [&](Value& out) { return MakeDense(context_, parts, in, out); });
  }

  // A product would round the result anyway.
  Value* AddNorm(double epsilon, Affine affine) {
    const model::Operator& next = operators_[index_ + 1];
    const bool multiplied =
        feeds_only_next_[index_] && model::Macs(setup_.model.data, setup_.description, next) > 0;
    return Append(In().width, context_.bf16 && multiplied,
                  [&](Value& out) { return MakeNorm(context_, epsilon, affine, In(), out); });
  }

  Value* Add(const model::Embedding& op) {
    return Append(op.width, false,
                  [&](Value& out) { return MakeEmbedding(context_, op, *Parameter(0), out); });
  }

  Value* Add(const model::Positions& op) {
    return Append(In().width, false, [&](Value& out) {
      return MakePositions(context_, op.learned ? Parameter(0) : nullptr, In(), out);
    });
  }

  // model::Refusal lets only a rate of zero pass.
  Value* Add(const model::Dropout& /*op*/) { return &In(); }

  Value* Add(const model::Add& /*op*/) {
    return Append(In().width, In().bf16 && In(1).bf16,
                  [&](Value& out) { return MakeSum(context_, In(), In(1), out); });
  }

  Value* Add(const model::Activation& op) {
    return Append(In().width, In().bf16,
                  [&](Value& out) { return MakeActivation(context_, op, In(), out); });
  }

  Value* Add(const model::LayerNorm& op) {
    return AddNorm(op.epsilon, {Parameter(0), Parameter(1)});
  }
  Value* Add(const model::RmsNorm& op) { return AddNorm(op.epsilon, {Parameter(0)}); }
  Value* Add(const model::Dense& op) {
    return AddDense(In(), {DenseOf(In(), 0, op.bias ? 1 : kNone)});
  }

  Value* Add(const model::GatedDense& op) {
    const auto& [units, bias, function] = op;
    Value& both = *AddDense(
        In(), {DenseOf(In(), 0, bias ? 1 : kNone), DenseOf(In(), bias ? 2 : 1, bias ? 3 : kNone)});
    return Append(units, both.bf16,
                  [&](Value& out) { return MakeActivation(context_, {op.function}, both, out); });
  }

  Value* Add(const model::Attention& op) {
    const auto& [heads, causal, dropout, scale] = op;
    const int64_t size = In().width / heads;
    const SelfAttention attention{
        .heads = heads,
        .key_heads = heads,
        .head_size = size,
        .scale = static_cast<float>(scale > 0 ? scale : 1 / std::sqrt(size)),
        .causal = causal};
    Value& all = *AddDense(In(), {DenseOf(In(), 0, 1)});
    Value& mixed = *Append(In().width, all.bf16, [&](Value& out) {
      return MakeAttention(context_, attention, {}, 1, all, out);
    });
    return AddDense(mixed, {DenseOf(mixed, 2, 3)});
  }

  Value* Add(const model::GroupedAttention& op) {
    const auto& [heads, key_heads, head_size, window, input_bias, output_bias, dropout,
                 norm_epsilon, frequencies, rotary_scale] = op;
    const SelfAttention attention{.heads = heads,
                                  .key_heads = key_heads,
                                  .head_size = head_size,
                                  .scale = static_cast<float>(1 / std::sqrt(head_size)),
                                  .causal = true,
                                  .window = window};
    std::vector<DenseWeights> parts;
    for (const int part : {0, 1, 2})
      parts.push_back(DenseOf(In(), part, input_bias ? 4 + part : kNone));
    Value* all = AddDense(In(), parts);
    if (norm_epsilon > 0) {
      const int last = std::ssize(Current().parameters) - 1;
      all = Append(all->width, false, [&](Value& out) {
        return MakeHeadNorm(context_, op, *Parameter(last - 1), *Parameter(last), *all, out);
      });
    }
    Value& mixed = *Append(heads * head_size, context_.bf16, [&](Value& out) {
      return MakeAttention(context_, attention, op.frequencies, op.rotary_scale, *all, out);
    });
    return AddDense(mixed, {DenseOf(mixed, 3, !output_bias ? kNone : input_bias ? 7 : 4)});
  }

  // model::Refusal keeps all other layers away.
  template <typename Other>
    requires(!model::InNativeLanguage<Other>)
  Value* Add(const Other& /*op*/) {
    throw Failure(Reason::kEngineError, "a language model cannot have " + Current().name, "");
  }

  // Layer i runs forward at the time i, and backward at 2 * count - i. The loss comes between.
  void PlanMemory() {
    const int count = layers_.size();
    std::map<const Value*, int> last_reader;
    for (int i = 0; i < count; ++i) {
      for (const Value* input : layers_[i]->Inputs()) last_reader[input] = i;
    }
    last_reader[hidden_] = count;
    MemoryPlan plan;
    for (int i = 0; i < count; ++i) {
      Value& out = layers_[i]->Out();
      const int64_t size = FloatsFor(MostRows() * out.width, out.bf16);
      plan.Add(out.values, size, i, setup_.optimizer ? 2 * count - i : last_reader[&out]);
    }
    plan.Add(chunk_, FloatsFor(ChunkRows() * head_.units, context_.bf16), count, count);
    for (int i = count - 1; i >= 0 && setup_.optimizer; --i) {
      Value& out = layers_[i]->Out();
      plan.Add(out.gradient, FloatsFor(MostRows() * out.width, out.bf16),
               2 * count - last_reader[&out], 2 * count - i);
    }
    memory_.Reserve(plan.Size());
    plan.Assign(memory_.Data());
  }

  Setup setup_;
  const std::vector<model::Operator>& operators_;
  const std::vector<bool> feeds_only_next_ = FeedsOnlyNext(setup_.description);
  Context context_;
  size_t index_ = 0;
  std::vector<Value*> value_of_;  // By operator.
  std::deque<Value> values_;
  std::vector<LayerPointer> layers_;
  Value* hidden_;  // The last layer reads it.
  DenseWeights head_;
  std::vector<int64_t> labels_;
  float* chunk_ = nullptr;
  Floats memory_;
  Floats all_logits_;  // Only inference and the Probe need them.
};

}  // namespace
}  // namespace language

std::unique_ptr<Network> MakeLanguageNetwork(const Setup& setup, const Kernels& kernels,
                                             bool bf16) {
  return std::make_unique<language::LanguageNetwork>(setup, kernels, bf16);
}

}  // namespace trainbench::worker::native
