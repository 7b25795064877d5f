// Llama, Mistral, Qwen2 and Qwen3, which differ in their defaults, biases, windows and QK norm.
#include <algorithm>
#include <map>
#include <sstream>

#include "common/base/text.h"
#include "common/catalog/hugging_face/families.h"

namespace trainbench::catalog {
namespace {

using Range = Fields::Range;

struct Defaults {
  int64_t vocabulary;
  int64_t mlp_width;
  int64_t key_heads;  // 0 is as many as there are heads.
  int64_t head_size;  // 0 is the width over the heads.
  int64_t positions;
};

const Defaults& DefaultsOf(const std::string& type) {
  static const std::map<std::string, Defaults> defaults = {
      {"llama", {32000, 11008, 0, 0, 2048}},
      {"mistral", {32000, 14336, 8, 0, 131072}},
      {"qwen2", {151936, 22016, 32, 0, 32768}},
      {"qwen3", {151936, 22016, 32, 128, 32768}}};
  return defaults.at(type);
}

// Returns the window of each layer, or 0 for none. The last value also serves all later layers.
std::vector<int64_t> Windows(const ConfigKeys& config, const std::string& type, int64_t depth) {
  const bool slides =
      type == "mistral" || (type != "llama" && config.Flag("use_sliding_window", false));
  const int64_t window =
      slides ? config.Integer("sliding_window", config.Contains("sliding_window") ? 0 : 4096) : 0;
  if (!config.Has("layer_types")) {
    const int64_t full =
        window == 0 || type == "mistral" ? 0 : config.Integer("max_window_layers", 28, 0);
    if (full >= depth) return {0};
    std::vector<int64_t> windows(full, 0);
    windows.push_back(window);
    return windows;
  }
  std::vector<int64_t> windows;
  for (const std::string& kind : config.Texts("layer_types")) {
    const bool sliding = kind == "sliding_attention";
    if (!sliding && kind != "full_attention" && kind != "attention") {
      throw config.Problem("layer_types", "has \"" + kind + "\", which trainbench lacks",
                           "it has full_attention and sliding_attention");
    }
    if (sliding && window == 0) {
      throw config.Problem("layer_types", "has sliding_attention, but the model has no window",
                           type == "llama"     ? "only the types mistral, qwen2 and qwen3 have one"
                           : type == "mistral" ? "set 'sliding_window'"
                                               : "set 'sliding_window' and 'use_sliding_window'");
    }
    windows.push_back(sliding ? window : 0);
  }
  if (std::ssize(windows) != depth) {
    throw config.Problem("layer_types",
                         Concat("lists ", Counted(std::ssize(windows), "layer"),
                                ", but 'num_hidden_layers' is ", depth),
                         "make them agree, or change the depth with --set layers=N instead");
  }
  while (windows.size() > 1 && windows.back() == windows.end()[-2]) windows.pop_back();
  return windows;
}

// Returns the settings of grouped_attention that the config decides alone.
Words AttentionSettings(const ConfigKeys& config, const std::string& type,
                        const Architecture& model) {
  const Defaults& defaults = DefaultsOf(type);
  const int64_t heads = config.Integer("num_attention_heads", 32);
  const bool as_heads = defaults.key_heads == 0 || config.Contains("num_key_value_heads");
  const int64_t key_heads =
      config.Integer("num_key_value_heads", as_heads ? heads : defaults.key_heads);
  if (heads % key_heads != 0) {
    throw config.Problem(
        "num_key_value_heads",
        Concat(config.Contains("num_key_value_heads") ? "of " : "is missing, and its default of ",
               key_heads, " does not divide the ", heads, " heads"),
        "set it to a divisor of 'num_attention_heads'");
  }
  const int64_t head_size =
      config.Integer("head_dim", defaults.head_size > 0 ? defaults.head_size : model.width / heads);
  if (head_size == 0 || head_size % 2 != 0) {
    throw config.Problem("head_dim",
                         Concat("comes to ", head_size, ", but rotary positions turn pairs"),
                         "set it to an even number");
  }
  Words settings = {Concat("heads: ", heads), Concat("key_heads: ", key_heads),
                    Concat("head_size: ", head_size),
                    "rotary: {" + RotarySettings(config, head_size, model.positions) + "}"};
  if (type == "qwen2") {
    settings.emplace_back("bias: qkv");
  } else if (type != "mistral" && config.Flag("attention_bias", false)) {
    settings.emplace_back("bias: all");
  }
  return settings;
}

std::string PaddingSetting(const ConfigKeys& config, int64_t vocabulary) {
  if (!config.Has("pad_token_id")) return "";
  // A negative one counts from the end, as in torch.nn.Embedding.
  const int64_t token = config.Integer("pad_token_id", {}, -vocabulary);
  if (token < vocabulary) return Concat(", padding: ", (token + vocabulary) % vocabulary);
  throw config.Refusal("pad_token_id", Concat("the vocabulary has ", vocabulary, " tokens"),
                       "correct it or 'vocab_size'");
}

}  // namespace

Architecture ReadLlama(const ConfigKeys& config, const std::string& type) {
  const Defaults& defaults = DefaultsOf(type);
  Architecture model{.width = config.Integer("hidden_size", 4096),
                     .depth = config.Integer("num_hidden_layers", 32),
                     .vocabulary = config.Integer("vocab_size", defaults.vocabulary),
                     .positions = config.Integer("max_position_embeddings", defaults.positions),
                     .dropout = config.Number("attention_dropout", Range::kFraction, 0)};
  const std::string epsilon = Exact(config.Number("rms_norm_eps", Range::kPositive, 1e-6));
  const std::string init = Exact(config.Number("initializer_range", Range::kPositive, 0.02));
  const std::vector<int64_t> windows = Windows(config, type, model.depth);
  const bool windows_vary = windows.size() > 1;

  Words attention = AttentionSettings(config, type, model);
  if (type == "qwen3") attention.push_back("qk_norm: " + epsilon);
  if (windows_vary || windows[0] > 0)
    attention.push_back(windows_vary ? "window: $window" : Concat("window: ", windows[0]));
  if (model.dropout > 0) attention.emplace_back("dropout: $dropout");
  attention.push_back("init: " + init);

  std::ostringstream yaml;
  yaml << "  - embedding: {width: " << model.width << ", init: " << init
       << PaddingSetting(config, model.vocabulary) << "}\n"
       << "  - repeat:\n"
       << "      times: $layers\n"
       << (windows_vary ? "      over: {window: [" + Join(windows, ", ") + "]}\n" : "")
       << "      layers:\n"
       << "        - residual:\n"
       << "            - rms_norm: " << epsilon << '\n'
       << "            - grouped_attention:\n";
  for (const std::string& setting : attention) yaml << "                " << setting << '\n';
  yaml << "        - residual:\n"
       << "            - rms_norm: " << epsilon << '\n'
       << "            - gated_mlp: {units: "
       << config.Integer("intermediate_size", defaults.mlp_width)
       << ", activation: " << ActivationOf(config, "hidden_act", "silu")
       << (type == "llama" && config.Flag("mlp_bias", false) ? ", bias: true" : "")
       << ", init: " << init << "}\n"
       << "  - rms_norm: " << epsilon << '\n'
       << HeadLayer(config.Flag("tie_word_embeddings", false), init);
  model.layers = yaml.str();
  return model;
}

}  // namespace trainbench::catalog
