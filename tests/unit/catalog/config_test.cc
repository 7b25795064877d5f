#include "common/catalog/hugging_face/config.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "tests/unit/catalog/support.h"

namespace trainbench::catalog {
namespace {

using Json = nlohmann::json;
using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

model::Model FromText(const std::string& json, const Settings& settings = {}) {
  return Lower({"c.json", DescribeConfig("c.json", json)}, settings);
}

// `keys` are members of an object, and replace those of a tiny model.
model::Model Tiny(const std::string& type, const std::string& keys, const Settings& settings = {}) {
  Json config = {{"model_type", type}, {"vocab_size", 50}};
  config.update(type == "gpt2"
                    ? Json{{"n_embd", 32}, {"n_head", 4}, {"n_layer", 3}, {"n_positions", 64}}
                    : Json{{"hidden_size", 32},
                           {"num_attention_heads", 4},
                           {"num_key_value_heads", 2},
                           {"num_hidden_layers", 3},
                           {"intermediate_size", 40},
                           {"max_position_embeddings", 64}});
  config.update(Json::parse("{" + keys + "}"));
  return FromText(config.dump(), settings);
}

std::string Hash(const model::Model& model) { return WorkHash(model, "synthetic", "train"); }

std::string Sized(const char* type, int64_t depth, int64_t width, int64_t heads, int64_t key_heads,
                  int64_t mlp, int64_t vocabulary, const std::string& more) {
  return Concat(R"({"model_type": ")", type, R"(", "num_hidden_layers": )", depth,
                R"(, "hidden_size": )", width, R"(, "num_attention_heads": )", heads,
                R"(, "num_key_value_heads": )", key_heads, R"(, "intermediate_size": )", mlp,
                R"(, "vocab_size": )", vocabulary, R"(, "max_position_embeddings": 32768, )", more,
                "}");
}

std::string Gpt2(int64_t depth, int64_t width, int64_t heads, int64_t vocabulary = 50257) {
  return Json{{"model_type", "gpt2"},
              {"n_layer", depth},
              {"n_embd", width},
              {"n_head", heads},
              {"vocab_size", vocabulary}}
      .dump();
}

std::string Llama3Rope(int factor) {
  return Concat(R"("rms_norm_eps": 1e-5, "rope_theta": 500000, "rope_scaling": {"factor": )",
                factor, R"(, "low_freq_factor": 1, "high_freq_factor": 4, "rope_type": "llama3",)",
                R"("original_max_position_embeddings": 8192})");
}

TEST(ConfigTest, PublishedModelsHaveTheirCountsAndEqualTheBundledOnes) {
  const std::string tied = R"("tie_word_embeddings": true, )", qwen = tied + R"("rope_theta": 1e6)";
  const struct {
    std::string config;
    int64_t parameters;
    // The FLOPs for each token are 6M + 12LHhT in full, and 6M + 6LHhT with attention halved.
    int64_t length = 0, matrix_weights = 0, full = 0, halved = 0;
    const char* bundled = nullptr;
    Settings settings;
  } cases[] = {
      {Gpt2(6, 768, 12), 81'912'576, 0, 0, 0, 0, "gpt2", {{"layers", "6"}}},
      {Gpt2(12, 768, 12), 124'439'808, 1024, 123'532'032, 854'438'400, 797'815'296, "gpt2"},
      {Gpt2(12, 768, 12, 50304), 124'475'904, 0, 0, 0, 0, "gpt2", {{"vocabulary", "50304"}}},
      {Gpt2(24, 1024, 16),
       354'823'168,
       1024,
       353'453'056,
       2'422'708'224,
       2'271'713'280,
       "gpt2",
       {{"size", "medium"}}},
      {Gpt2(36, 1280, 20), 774'030'080, 0, 0, 0, 0, "gpt2", {{"size", "large"}}},
      {Gpt2(48, 1600, 25),
       1'557'611'200,
       1024,
       1'554'971'200,
       10'273'545'600,
       9'801'686'400,
       "gpt2",
       {{"size", "xl"}}},
      {Sized("llama", 30, 576, 9, 3, 1536, 49152, tied + R"("rms_norm_eps": 1e-5, "rope_theta": 1e5,
             "initializer_range": 0.041666666666666664)"),
       134'515'008, 2048, 134'479'872, 1'231'552'512, 1'019'215'872, "smollm2-135m"},
      {Sized("llama", 16, 2048, 32, 8, 8192, 128256, tied + Llama3Rope(32)), 1'235'814'400, 2048,
       1'235'746'816, 8'219'787'264, 7'817'134'080, "llama-3.2-1b"},
      {Sized("llama", 32, 4096, 32, 8, 14336, 128256, Llama3Rope(8)), 8'030'261'248, 8192,
       7'504'658'432, 57'912'852'480, 51'470'401'536, "llama-3.1-8b"},
      {Sized("qwen2", 24, 896, 14, 2, 4864, 151936, qwen), 494'032'768, 2048, 493'961'216,
       3'492'249'600, 3'228'008'448},
      {Sized("qwen3", 28, 1024, 16, 8, 3072, 151936, qwen), 596'049'920, 2048, 595'984'384,
       4'985'192'448, 4'280'549'376, "qwen3-0.6b"},
      {Sized("qwen3", 28, 2048, 16, 8, 6144, 151936, qwen), 1'720'574'976},
      {Sized("llama", 80, 8192, 64, 8, 28672, 128256, Llama3Rope(8)), 70'553'706'496},
      {Sized("llama", 126, 16384, 128, 8, 53248, 128256, Llama3Rope(8)), 405'853'388'800},
      // The defaults are those of Llama 2 7B and Mistral 7B.
      {R"({"model_type": "llama"})", 6'738'415'616},
      {R"({"model_type": "mistral"})", 7'241'732'096},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.config);
    const bool gpt2 = c.config.find("gpt2") != std::string::npos;
    const model::Model model = FromText(c.config, gpt2 ? Settings{{"dropout", "0"}} : Settings{});
    EXPECT_EQ(model::ParameterCount(model), c.parameters);
    if (c.bundled != nullptr) {
      EXPECT_EQ(Hash(Lower(Bundled(c.bundled), c.settings)), Hash(model));
    }
    if (!gpt2) {
      EXPECT_NO_THROW(FromText(c.config, {{"length", "32768"}}));
    }
    if (c.length == 0) continue;
    const model::Model sized = FromText(c.config, {{"length", Concat(c.length)}});
    const int64_t full = 6 * model::MacsPerSample(sized, run::Task::kTrain);
    EXPECT_EQ(full, c.full * c.length);
    // A causal query sees (T + 1) / 2 keys, which is half a key more than the halved count has.
    const int64_t half_key = (c.full - c.halved) / c.length;
    EXPECT_EQ(6 * model::UnmaskedMacsPerSample(sized, run::Task::kTrain),
              (c.halved + half_key) * c.length);
    EXPECT_EQ(model::MacsPerSample(FromText(c.config, {{"length", "1"}}), run::Task::kTrain),
              c.matrix_weights + half_key / 3);
  }
}

TEST(ConfigTest, Gpt2WithoutItsBiasesIsAsLargeAsNanoGpt) {
  const model::Model gpt2 = FromText(Gpt2(12, 768, 12));
  int64_t count = 0;
  for (const model::Parameter& it : gpt2.networks[0].parameters)
    count += it.name.ends_with("bias") ? 0 : model::Elements(it.shape);
  EXPECT_EQ(count, 124'337'664);
}

TEST(ConfigTest, EachKeyThatTransformersReadsChangesTheWork) {
  const Words common = {R"("vocab_size": 51)", R"("initializer_range": 0.1)",
                        R"("hidden_size": 64)", R"("num_hidden_layers": 2)",
                        R"("num_attention_heads": 2)"};
  const Words llamas = {R"("intermediate_size": 8)",
                        R"("num_key_value_heads": null)",
                        R"("head_dim": 6)",
                        R"("hidden_act": "gelu")",
                        R"("rms_norm_eps": 0.1)",
                        R"("pad_token_id": 0)",
                        R"("attention_dropout": 0.1)",
                        R"("tie_word_embeddings": true)",
                        R"("rope_theta": 50)",
                        R"("rope_scaling": {"type": "linear", "factor": 2})"};
  const std::string window =
      R"("use_sliding_window": true, "sliding_window": 9, "max_window_layers": 0)";
  const std::pair<const char*, Words> cases[] = {
      {"gpt2",
       {R"("n_inner": 7)", R"("activation_function": "gelu")", R"("resid_pdrop": 0)",
        R"("embd_pdrop": 0.2)", R"("attn_pdrop": 0.05)", R"("layer_norm_epsilon": 0.1)",
        R"("scale_attn_weights": false)", R"("scale_attn_by_inverse_layer_idx": true)",
        R"("tie_word_embeddings": false)", R"("max_position_embeddings": 65)"}},
      {"llama", {R"("attention_bias": true)", R"("mlp_bias": true)"}},
      {"mistral", {R"("sliding_window": 9)"}},
      {"qwen2", {window}},
      {"qwen3", {window, R"("attention_bias": true)"}}};
  for (auto [type, keys] : cases) {
    keys.insert(keys.end(), common.begin(), common.end());
    if (type != std::string("gpt2")) keys.insert(keys.end(), llamas.begin(), llamas.end());
    std::set<std::string> hashes = {Hash(Tiny(type, ""))};
    for (const std::string& key : keys)
      EXPECT_TRUE(hashes.insert(Hash(Tiny(type, key))).second) << type << ' ' << key;
  }
}

TEST(ConfigTest, OtherSpellingsAndIdleKeysGiveTheSameWork) {
  const std::string linear = R"("rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 2})";
  const struct {
    const char* type;
    std::string one, other;
  } cases[] = {
      {"llama", linear,
       R"("rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 50},
                           "rope_theta": 7, "rope_scaling": null)"},
      {"llama", linear, linear + R"(, "rope_parameters": {"rope_theta": 7})"},
      {"llama", R"("pad_token_id": 49)", R"("pad_token_id": -1)"},
      {"llama", "", R"("hidden_size": "32", "head_dim": null, "vocab_size": 50.0, "mlp_bias": 0)"},
      {"llama", "",
       R"("architectures": ["LLaMAForCausalLM"], "sliding_window": 4, "pretraining_tp": 2,
                       "rope_interleaved": false, "partial_rotary_factor": 1.0, "pruned_heads": {},
                       "torch_dtype": "bfloat16", "label2id": {"a": 0, "A": 1}, "is_causal": true,
                       "auto_map": {"AutoTokenizer": "a.b"}, "quantization_config": null)"},
      {"mistral", R"("sliding_window": null)", R"("sliding_window": 64, "attention_bias": true)"},
      {"qwen2", "", R"("sliding_window": 4, "max_window_layers": 0, "attention_bias": false)"},
      {"gpt2", "",
       R"("n_ctx": 7, "pad_token_id": 3, "reorder_and_upcast_attn": true, "n_inner": 128)"},
  };
  for (const auto& c : cases)
    EXPECT_EQ(Hash(Tiny(c.type, c.one)), Hash(Tiny(c.type, c.other))) << c.other;
}

TEST(ConfigTest, WindowsFollowTheLayers) {
  const auto windows = [](const char* type, const std::string& keys,
                          const Settings& settings = {}) {
    return Mapped(LayersOf<model::GroupedAttention>(Tiny(type, keys, settings)),
                  &model::GroupedAttention::window);
  };
  const std::string on = R"("use_sliding_window": true, "sliding_window": 9, )";
  const std::string listed =
      on + R"("layer_types": ["sliding_attention", "full_attention", "sliding_attention"])";
  EXPECT_THAT(windows("qwen2", on + R"("max_window_layers": 2)"), ElementsAre(0, 0, 9));
  EXPECT_THAT(windows("qwen3", on + R"("max_window_layers": 1)", {{"layers", "4"}}),
              ElementsAre(0, 9, 9, 9));
  EXPECT_THAT(windows("qwen3", listed), ElementsAre(9, 0, 9));
  EXPECT_THAT(windows("mistral", listed, {{"layers", "2"}}), ElementsAre(9, 0));
  EXPECT_THAT(windows("qwen3", listed, {{"length", "9"}}), Each(0));
  EXPECT_THAT(windows("mistral", "", {{"length", "4097"}}), Each(4096));
  EXPECT_THAT(windows("mistral", R"("sliding_window": null)", {{"length", "4097"}}), Each(0));
}

TEST(ConfigTest, Gpt2ScalesByDepthAndDropsInProportion) {
  const model::Model model = Tiny(
      "gpt2", R"("scale_attn_by_inverse_layer_idx": true, "n_head": 2, "initializer_range": 1e-5,
                 "attn_pdrop": 0.05, "embd_pdrop": 0)",
      {{"layers", "2"}, {"dropout", "0.4"}});
  const auto attention = LayersOf<model::Attention>(model);
  EXPECT_THAT(Mapped(attention, &model::Attention::scale), ElementsAre(0.25, 0.125));
  EXPECT_THAT(Mapped(attention, &model::Attention::dropout), Each(0.2));
  EXPECT_THAT(Mapped(LayersOf<model::Dropout>(model), &model::Dropout::rate),
              ElementsAre(0.4, 0.4, 0.4, 0.4));
  for (const model::Parameter& it : model.networks[0].parameters) {
    if (it.shape.size() == 1) continue;
    const bool writes = it.name.ends_with("out_proj.weight") || it.shape == model::Shape{32, 128};
    EXPECT_EQ(it.distribution, model::Distribution::kNormal) << it.name;
    EXPECT_THAT(it.scale, DoubleNear(writes ? 5e-6 : 1e-5, 1e-18)) << it.name;
  }
  EXPECT_THAT(Refusal([] { Tiny("gpt2", "", {{"length", "65"}}); }),
              testing::AllOf(HasSubstr("(see show --yaml), line"), HasSubstr("--set length=64")));
}

TEST(ConfigTest, RefusesByNameWhatItCannotHonour) {
  const struct {
    const char* type;
    const char* keys;
    const char* want;
  } cases[] = {
      {"bert", "", R"('model_type' is "bert", but trainbench has only the types gpt2, llama,)"},
      {"llama", R"("model_type": null)", "'model_type' is missing"},
      {"llama", R"("architectures": ["LlamaForSequenceClassification"])", "'architectures' is"},
      {"llama", R"("auto_map": {"AutoModelForCausalLM": "a.B"})", "'auto_map' is"},
      {"llama", R"("quantization_config": {"bits": 4})", "'quantization_config' is"},
      {"llama", R"("per_layer_config": {"0": {"head_dim": 2}})", "'per_layer_config' is"},
      {"llama", R"("is_causal": false)", "'is_causal' is false"},
      {"llama", R"("rope_interleaved": true)", "'rope_interleaved' is true"},
      {"llama", R"("partial_rotary_factor": 0.5)", "'partial_rotary_factor' is 0.5"},
      {"llama", R"("hidden_act": "relu2")", R"('hidden_act' is "relu2")"},
      {"llama", R"("pad_token_id": 50)", "'pad_token_id' is 50, but the vocabulary has 50"},
      {"llama", R"("head_dim": 7)", "'head_dim' comes to 7"},
      {"llama", R"("num_key_value_heads": 3)", "'num_key_value_heads' of 3 does not divide"},
      {"llama", R"("hidden_size": 1.5)", "'hidden_size' is 1.5, but must be a whole number"},
      {"llama", R"("rms_norm_eps": [1])", "'rms_norm_eps' is [1], but must be a number"},
      {"llama", R"("mlp_bias": "false")", R"('mlp_bias' is "false", but must be true or false)"},
      {"llama", R"("rope_scaling": "yarn")", R"('rope_scaling' is "yarn", but must be an object)"},
      {"llama", R"("rope_scaling": {"type": "mrope"})", R"('rope_scaling.type' is "mrope")"},
      {"llama", R"("rope_scaling": {"type": "llama3", "factor": 8})",
       "'rope_scaling.low_freq_factor' is missing"},
      {"llama", R"("rope_scaling": {"type": "longrope", "short_factor": [1]})",
       "'rope_scaling.short_factor' has 1 values, not 4"},
      {"qwen3", R"("rope_parameters": {"full_attention": {}})", "'rope_parameters.full_attention'"},
      {"qwen3", R"("layer_types": ["linear_attention"])",
       R"('layer_types' has "linear_attention")"},
      {"qwen3", R"("layer_types": ["sliding_attention"])", "'layer_types' has sliding_attention"},
      {"qwen3", R"("layer_types": ["full_attention"])", "'layer_types' lists 1 layer, but"},
      {"gpt2", R"("add_cross_attention": true)", "'add_cross_attention' is true"},
      {"gpt2", R"("pruned_heads": {"0": [1]})", "'pruned_heads' is"},
      {"gpt2", R"("n_head": 5)", "'n_embd' of 32 does not divide into 5 heads"},
      {"gpt2", R"("attn_pdrop": 1)", "'attn_pdrop' is 1, but must be"},
  };
  for (const auto& c : cases)
    EXPECT_THAT(Refusal([&] { Tiny(c.type, c.keys); }), StartsWith(Concat("c.json: ", c.want)));
}

TEST(ConfigTest, ReadsJsonAsPeopleSaveIt) {
  const std::string clean =
      "{\r\n\t\"model_type\": \"gpt2\", // Smaller.\r\n\t\"n_layer\": 1\r\n}\r\n";
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& text : {clean, "\uFEFF" + clean, utf16})
    EXPECT_EQ(Hash(FromText(text)), Hash(FromText(Gpt2(1, 768, 12))));
  const std::pair<std::string, const char*> cases[] = {
      {"{\n\"n_layer\": 1,\n}", "c.json is not valid JSON: parse error at line 3"},
      {"<!DOCTYPE html>", "c.json is not valid JSON"},
      {"[]", "c.json holds no JSON object"},
      {std::string(100'000, '['), "c.json is nested more than 32 deep"}};
  for (const auto& [text, want] : cases)
    EXPECT_THAT(Refusal([&] { FromText(text); }), StartsWith(want));
}

}  // namespace
}  // namespace trainbench::catalog
