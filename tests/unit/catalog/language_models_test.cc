// The layers and the recipe of language models, in descriptions.
#include <gmock/gmock.h>

#include <cmath>

#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "tests/unit/catalog/support.h"

namespace trainbench::catalog {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// `layer` stands between an embedding of width 8 and the logits, in sequences of 100.
model::Model With(const std::string& layer, const Settings& settings = {}) {
  return Lower({"my.yaml", Concat("input: {tokens: 100, vocabulary: 9}\n"
                                  "layers: [{embedding: 8}, {",
                                  layer,
                                  "}, {dense: 9}]\n"
                                  "optimizer: {adamw: 0.1}\nbatch: 1")},
               settings);
}

TEST(RotaryTest, Llama3KeepsBlendsAndDividesAsPublished) {
  const struct {
    const char* name;
    double factor;
    size_t kept, blended, divided;
    double second, first_blended, last;
  } cases[] = {{"llama-3.1-8b", 8, 29, 6, 29, 0.8146172, 2.166571e-3, 3.068926e-7},
               {"llama-3.2-1b", 32, 15, 3, 14, 0.6636012, 1.290548e-3, 9.418307e-8}};
  for (const auto& c : cases) {
    const std::vector<double> got =
        LayersOf<model::GroupedAttention>(Lower(Bundled(c.name), {})).back().frequencies;
    std::string kinds;
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_EQ(got[i], static_cast<float>(got[i]));
      const double ratio = std::pow(500000, -1.0 * i / got.size()) / got[i];
      kinds += std::abs(ratio - 1) < 1e-6 ? 'k' : std::abs(ratio / c.factor - 1) < 1e-6 ? 'd' : 'b';
    }
    ASSERT_EQ(kinds,
              std::string(c.kept, 'k') + std::string(c.blended, 'b') + std::string(c.divided, 'd'));
    EXPECT_NEAR(got[1] / c.second, 1, 5e-7);
    EXPECT_NEAR(got[c.kept] / c.first_blended, 1, 5e-7);
    EXPECT_NEAR(got.back() / c.last, 1, 5e-7);
  }
}

// The values are those of LlamaRotaryEmbedding in transformers 5.17.
TEST(RotaryTest, TheOtherScalingsEqualThoseOfTransformers) {
  const std::string yarn = "yarn, factor: 4, original_length: 64, beta_fast: 4";
  const std::string longrope =
      "longrope, factor: 4, short_factor: [1, 2, 1, 2], long_factor: [2, 4, 5, 8], ";
  const struct {
    std::string scaling;
    std::vector<double> frequencies;
    double scale = 1;
  } cases[] = {
      {"linear, factor: 2", {0.5, 0.1581139, 0.05, 0.01581139}},
      {"dynamic, factor: 2, original_length: 64", {1, 0.245969, 0.06050074, 0.01488131}},
      {"dynamic, factor: 2, original_length: 200", {1, 0.3162278, 0.1, 0.03162278}},
      {yarn, {1, 0.2371708, 0.05, 0.007905695}, 1.138629436},
      {yarn + ", truncate: false, mscale: 2, mscale_all_dim: 1",
       {1, 0.2791745, 0.0259966, 0.007905695},
       1.121751144},
      {longrope + "original_length: 64", {0.5, 0.07905694, 0.02, 0.003952847}, 1.154700538},
      {longrope + "original_length: 100, attention_factor: 2", {1, 0.1581139, 0.1, 0.01581139}, 2},
      {"proportional, factor: 2, fraction: 0.6", {0.5, 0.1581139, 0, 0}},
  };
  for (const auto& c : cases) {
    const auto got = LayersOf<model::GroupedAttention>(
        With("grouped_attention: {heads: 1, rotary: {base: 100, scaling: " + c.scaling + "}}"))[0];
    EXPECT_THAT(got.frequencies, Pointwise(DoubleNear(1e-7), c.frequencies)) << c.scaling;
    EXPECT_NEAR(got.rotary_scale, c.scale, 1e-9) << c.scaling;
  }
}

TEST(LanguageModelTest, ParametersComeInTheOrderThatEnginesRead) {
  const auto inner = [](const std::string& layer) {
    const std::vector<model::Parameter> all = With(layer).networks[0].parameters;
    return Mapped(std::vector(all.begin() + 1, all.end() - 2), [](const model::Parameter& it) {
      return it.name.substr(it.name.find('.') + 1) + model::ShapeText(it.shape);
    });
  };
  EXPECT_THAT(
      inner("grouped_attention: {heads: 4, key_heads: 2, head_size: 3, bias: all, qk_norm: 1}"),
      ElementsAre("q.weight[12, 8]", "k.weight[6, 8]", "v.weight[6, 8]", "out.weight[8, 12]",
                  "q.bias[12]", "k.bias[6]", "v.bias[6]", "out.bias[8]", "q_norm.weight[3]",
                  "k_norm.weight[3]"));
  EXPECT_THAT(inner("gated_mlp: {units: 5, bias: true}"),
              ElementsAre("gate.weight[5, 8]", "gate.bias[5]", "up.weight[5, 8]", "up.bias[5]",
                          "weight[8, 5]", "bias[8]"));
}

TEST(LanguageModelTest, RefusesWrongLayers) {
  const std::pair<const char*, const char*> cases[] = {
      {"grouped_attention: {heads: 4, key_heads: 3}", "4 heads cannot share 3 key heads"},
      {"grouped_attention: 3", "a width that divides into 3 heads"},
      {"grouped_attention: {heads: 8, rotary: 100}", "an even head size"},
      {"grouped_attention: {heads: 1, rotary: {factor: 2}}", "unknown rotary setting 'factor'"},
      {"grouped_attention: {heads: 1, rotary: {scaling: yarm}}", "did you mean 'yarn'?"},
      {"grouped_attention: {heads: 1, rotary: 1e-300}", "no finite frequencies"},
      {"grouped_attention: {heads: 16777216, head_size: 16777216}", "more than 2^31 values"},
      {"gated_mlp: {units: 2, activation: mish}", "unknown activation 'mish'"},
      {"positions: {rows: 99}", "needs at most 99 steps"},
      {"dense: {units: 8, init: sqrt(0 - 1)}", "'init' must be a number above 0"},
      {"dense: {units: 8, init: sqrt(2}", "cannot work out 'sqrt(2'"},
      {"repeat: {times: 2, over: {a: []}, layers: []}", "'over' has no values"},
  };
  for (const auto& [layer, want] : cases)
    EXPECT_THAT(Refusal([&] { With(layer); }), HasSubstr(want));
}

TEST(LanguageModelTest, SettingsChangeTheRecipe) {
  using enum model::Algorithm;
  const auto recipe = [](const char* name, const Settings& settings) {
    return Lower(Bundled(name), settings).optimizer;
  };
  EXPECT_THAT(recipe("llama-small", {}), FieldsAre(kAdam, 6e-4, 0, 0.9, 0.95, 0.99, 1e-8, 0.1, 1));
  EXPECT_THAT(recipe("llama-small", {{"optimizer", "sgd"}, {"clip_norm", "0"}}),
              FieldsAre(kSgd, 6e-4, 0, 0.9, 0.999, 0.99, 1e-8, 0, 0));
  EXPECT_THAT(recipe("fnn", {{"optimizer", "adamw"}, {"clip_norm", "2"}}),
              FieldsAre(kAdam, 0.01, 0, 0.9, 0.999, 0.99, 1e-8, 0.01, 2));
  EXPECT_EQ(recipe("gpt2", {{"weight_decay", "0"}}).weight_decay, 0);
  EXPECT_THAT(Refusal([&] { recipe("fnn", {{"weight_decay", "1"}}); }), HasSubstr("only AdamW"));
  EXPECT_THAT(Refusal([&] { recipe("fnn", {{"clip_norm", "-1"}}); }), HasSubstr("at least 0"));
}

}  // namespace
}  // namespace trainbench::catalog
