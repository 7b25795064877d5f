// Reads the top level of a description: its input, classes, objective and optimizer.
#include <algorithm>
#include <array>
#include <bit>

#include "common/base/text.h"
#include "common/catalog/fit.h"
#include "common/catalog/hugging_face/config.h"
#include "common/catalog/network_builder.h"
#include "common/catalog/optimizer.h"
#include "common/catalog/parameters.h"
#include "common/model/names.h"

namespace trainbench::catalog {
namespace {

using model::DataKind;
using model::Objective;
using model::Shape;
using model::ShapeText;
using Range = Fields::Range;

constexpr double kMaxMacs = 1e17;

Yaml ParseDescription(const Description& description, const Settings& settings) {
  std::vector<std::string> given;
  for (const auto& [key, value] : settings) given.push_back(key + "=" + value);
  // The lines in errors are not those of the config.json.
  const bool made = description.yaml.starts_with(kFromConfig);
  Yaml root = Yaml::Parse(Concat(description.origin, given.empty() ? "" : " with ",
                                 Join(given, " "), made ? " (see show --yaml)" : ""),
                          description.yaml);
  root.AllowOnly(
      "key", {"summary", "parameters", "input", "classes", "blocks", "layers", "encoder", "noise",
              "generator", "discriminator", "objective", "optimizer", "clip_norm", "batch"});
  return root;
}

// The samples are too many for the processor's cache, and few enough to draw in a moment.
int64_t DefaultTrainSamples(const model::Data& data) {
  if (data.kind == DataKind::kMarkovTokens) {  // They are two million tokens, stored in 32 MiB.
    return std::clamp<int64_t>(std::bit_floor<uint64_t>((1 << 21) / data.shape[0]), 8, 65536);
  }
  const int64_t bytes = model::Elements(data.shape) * (data.kind == DataKind::kImages ? 1 : 4);
  return std::clamp<int64_t>(std::bit_floor<uint64_t>((128 << 20) / bytes), 16, 8192);
}

// Testing a large model on synthetic data should not take longer than training it.
int64_t TestSamples(const model::Model& model) {
  const int64_t macs = std::max<int64_t>(model::MacsPerSample(model, run::Task::kInfer), 1);
  const int64_t affordable = std::bit_floor<uint64_t>(100'000'000'000 / macs);
  // One sample of tokens has many targets.
  const int64_t least = model::IsTokens(model.data.kind) ? 1 : 16;
  return std::max(std::min({affordable, model.data.train_samples / 8, int64_t{1024}}), least);
}

class Lowering {
 public:
  Lowering(const Description& description, const Settings& settings,
           const std::optional<DataFacts>& facts)
      : origin_(description.origin),
        root_(ParseDescription(description, settings)),
        parameters_(origin_, root_, settings),
        variables_(parameters_.Declared()),
        top_(root_, "the description", root_.Keys(), variables_) {
    if (const Yaml* summary = root_.Find("summary"); summary && !summary->IsNull()) {
      model_.summary = Trim(summary->Text());
    }
    ReadInput(top_.Get("input"));
    ReadObjective();
    if (!Tokens()) ReadClasses();
    model_.optimizer = ReadOptimizer(origin_, top_, parameters_);
    model_.batch = top_.Integer("batch");
    if (!Sparse()) sparsity_ = parameters_.Number("sparsity", 0, Range::kFraction);
    cut_ = parameters_.Integer("cut", 0, 0);
    defaults_ = parameters_.Finish();
    if (facts) FitToData(origin_, parameters_, *facts, model_);
    variables_["classes"] = Concat(model_.data.classes);
  }

  const Settings& Defaults() const { return defaults_; }

  model::Model Build() && {
    variables_["values"] = Concat(InputValues());
    model_.networks = BuildNetworks(top_, model_.data, model_.objective, cut_);
    if (sparsity_ > 0) Prune();
    double macs = 0;
    for (const model::Network& network : model_.networks) {
      for (const model::Operator& op : network.operators) {
        macs += model::Macs(model_.data, network, op);
      }
    }
    if (macs > kMaxMacs) {
      throw InputError(origin_ + " needs more than 10^17 multiply-adds for one sample",
                       "make it smaller");
    }
    model::Data& data = model_.data;
    if (data.train_samples == 0) data.train_samples = DefaultTrainSamples(data);
    // A precision among many rare labels takes more samples to measure.
    data.test_samples = TestSamples(model_) * (Sparse() ? 2 : 1);
    return std::move(model_);
  }

 private:
  bool Tokens() const { return model::IsTokens(model_.data.kind); }

  bool Sparse() const { return model_.data.kind == DataKind::kSparse; }

  bool Declares(std::string_view parameter) const {
    const Yaml* declared = root_.Find("parameters");
    return declared && declared->Find(parameter);
  }

  int64_t InputValues() const {
    if (!IsTooLarge(model_.data.shape)) return model::Elements(model_.data.shape);
    throw top_.Get("input").Problem(
        "an input of " + ShapeText(model_.data.shape) + " is more than 2^31 values",
        "make it smaller");
  }

  void ReadInput(const Yaml& input) {
    if (!input.IsMap()) {
      return ReadShape(input, variables_).size() == 3 ? ReadImage(input) : ReadValues(input);
    }
    if (input.Find("image")) return ReadImage(input);
    if (input.Find("values")) return ReadValues(input);
    if (input.Find("tokens")) return ReadTokens(input);
    if (input.Find("sparse")) return ReadSparse(input);
    throw input.Problem("the input needs 'image', 'values', 'tokens' or 'sparse'",
                        "or give its shape alone, as in 'input: [3, 32, 32]'");
  }

  void ReadImage(const Yaml& input) {
    const Fields fields(input, "input", {"image", "mean", "deviation", "samples"}, variables_);
    Shape shape = ReadShape(fields.Get("image"), variables_);
    if (shape.size() != 3 || (shape[0] != 1 && shape[0] != 3)) {
      throw input.Problem(
          "an image is [channels, height, width] with 1 or 3 channels, not " + ShapeText(shape),
          "put the channels first; for other numbers, write 'input: {values: SHAPE}'");
    }
    if (!Declares("image")) {
      shape[1] = parameters_.Integer("image", shape[1], 1);
      if (parameters_.IsSet("image")) shape[2] = shape[1];
      variables_["image"] = Concat(shape[1]);
    }
    model_.data = {.kind = DataKind::kImages,
                   .shape = shape,
                   .mean = fields.Number("mean", Range::kAny, 0.5),
                   .deviation = fields.Number("deviation", Range::kPositive, 0.5),
                   .train_samples = fields.Integer("samples", 0)};
  }

  void ReadValues(const Yaml& input) {
    const Fields fields(input, "input", {"values", "synthetic", "samples"}, variables_);
    const bool normal = fields.Choice("synthetic", {"normal", "uniform"}) == 0;
    model_.data = {.kind = normal ? DataKind::kNormalValues : DataKind::kUniformValues,
                   .shape = ReadShape(fields.Get("values"), variables_),
                   .train_samples = fields.Integer("samples", 0)};
  }

  void ReadTokens(const Yaml& input) {
    const Fields fields(
        input, "input",
        {"tokens", "vocabulary", "source_tokens", "random_prefix", "synthetic", "samples"},
        variables_);
    constexpr std::array kKinds = {DataKind::kUniformTokens, DataKind::kCountingTokens,
                                   DataKind::kMarkovTokens};
    model_.data = {.kind = kKinds.at(fields.Choice("synthetic", {"uniform", "counting", "markov"})),
                   .shape = {fields.Integer("tokens")},
                   .classes = fields.Integer("vocabulary"),
                   .source_tokens = root_.Find("encoder") ? fields.Integer("source_tokens") : 0,
                   .random_prefix = fields.Flag("random_prefix", false),
                   .train_samples = fields.Integer("samples", 0)};
    if (const Yaml* source = fields.Find("source_tokens"); source && !root_.Find("encoder")) {
      throw source->Problem("nothing reads the source tokens", "add 'encoder' with its layers");
    }
    model_.data.classes = parameters_.Integer("vocabulary", model_.data.classes, 2);
    variables_["vocabulary"] = Concat(model_.data.classes);
  }

  void ReadSparse(const Yaml& input) {
    const Fields fields(input, "input", {"sparse", "nonzeros", "samples"}, variables_);
    model_.data = {.kind = DataKind::kSparse,
                   .shape = {fields.Integer("sparse")},
                   .train_samples = fields.Integer("samples", 65536),
                   .nonzeros = fields.Integer("nonzeros", 32)};
    model::Sampling& sampling = model_.sampling;
    sampling.hash = model::HashFamily(parameters_.Choice("hash", 0, {"simhash", "wta"}));
    // A table's hashes make a code of up to 30 bits, of which winner-take-all gives three each.
    const bool simhash = sampling.hash == model::HashFamily::kSimHash;
    sampling.hashes = BoundedSetting("hashes", simhash ? sampling.hashes : 3, simhash ? 30 : 10);
    sampling.tables = BoundedSetting("tables", sampling.tables, 1000);
    sampling.active = parameters_.Integer("active", sampling.active, 2);
    sampling.rebuild = parameters_.Integer("rebuild", sampling.rebuild, 1);
    model_.test_interval = parameters_.Integer("test_every", 50, 1);
  }

  int64_t BoundedSetting(const std::string& key, int64_t fallback, int64_t most) {
    const int64_t value = parameters_.Integer(key, fallback, 1);
    if (value <= most) return value;
    throw InputError(Concat(origin_, ": --set ", key, " takes at most ", most, ", not ", value),
                     "");
  }

  void ReadObjective() {
    const auto& names = model::kObjectiveNames;
    const Objective usual = Tokens()                  ? Objective::kNextToken
                            : Sparse()                ? Objective::kMultiLabel
                            : root_.Find("generator") ? Objective::kAdversarial
                                                      : Objective::kClassify;
    const Yaml* given = root_.Find("objective");
    model_.objective =
        given ? Objective(top_.Choice("objective", {names.begin(), names.end()})) : usual;
    if (given && Tokens() != (model_.objective == Objective::kNextToken)) {
      throw given->Problem("tokens and the objective next_token go only with each other",
                           "change the input or the objective");
    }
    if (given && Sparse() != (model_.objective == Objective::kMultiLabel)) {
      throw given->Problem("sparse input and the objective multi_label go only with each other",
                           "change the input or the objective");
    }
    std::vector<const char*> unused = {"noise", "generator", "discriminator"};
    if (model_.objective == Objective::kAdversarial) unused = {"layers"};
    unused.push_back(Tokens() ? "classes" : "encoder");
    for (const char* key : unused) {
      if (const Yaml* entry = root_.Find(key)) {
        throw entry->Problem(
            Concat("'", key, "' has no use with the objective ", model::Name(model_.objective)),
            "remove it, or change the objective");
      }
    }
  }

  void ReadClasses() {
    const Yaml* given = root_.Find("classes");
    if (!given && Declares("classes")) {
      throw top_.Get("parameters").Problem("'classes' has no effect", "add 'classes: $classes'");
    }
    model_.data.classes = top_.Integer("classes", 10, 2);
    // With "classes: $output", that parameter is the one way to set them.
    const bool follows_parameter =
        given && given->Text().starts_with('$') && Declares(Lowercase(given->Text().substr(1)));
    if ((model_.objective == Objective::kClassify || Sparse()) && !follows_parameter) {
      model_.data.classes = parameters_.Integer("classes", model_.data.classes, 2);
    }
  }

  // A weight that is tied to an embedding stays whole.
  void Prune() {
    bool pruned = false;
    for (model::Network& network : model_.networks) {
      std::vector<int> users(network.parameters.size());
      for (const model::Operator& op : network.operators) {
        for (const int index : op.parameters) ++users[index];
      }
      for (const model::Operator& op : network.operators) {
        if (!As<model::Dense>(op) || users[op.parameters[0]] > 1) continue;
        network.parameters[op.parameters[0]].sparsity = sparsity_;
        pruned = true;
      }
    }
    if (pruned) return;
    throw InputError(origin_ + " has no dense layer to prune", "leave out --set sparsity");
  }

  std::string origin_;
  Yaml root_;
  ParameterReader parameters_;
  Variables variables_;
  Fields top_;
  Settings defaults_;
  double sparsity_ = 0;
  int64_t cut_ = 0;
  model::Model model_;
};

}  // namespace

Settings Parameters(const Description& description) {
  return Lowering(description, {}, std::nullopt).Defaults();
}

model::Model Lower(const Description& description, const Settings& settings,
                   const std::optional<DataFacts>& data) {
  return Lowering(description, settings, data).Build();
}

}  // namespace trainbench::catalog
