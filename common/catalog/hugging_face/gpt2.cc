#include <algorithm>
#include <sstream>

#include "common/base/text.h"
#include "common/catalog/hugging_face/families.h"

namespace trainbench::catalog {
namespace {

using Range = Fields::Range;

// transformers takes the names that other types use for these keys too, and prefers them.
std::string KeyInUse(const ConfigKeys& config, const std::string& own, const std::string& alias) {
  return config.Has(alias) ? alias : own;
}

// Returns the rate as a share of $dropout, so that one setting changes all rates in proportion.
std::string ShareOfDropout(double rate, double highest) {
  if (rate == 0) return "";
  return rate == highest ? "$dropout" : Concat("$dropout * ", Exact(rate), " / ", Exact(highest));
}

// Returns a line of YAML, or nothing without a value.
std::string Line(const std::string& start, const std::string& value) {
  return value.empty() ? "" : start + value + '\n';
}

}  // namespace

Architecture ReadGpt2(const ConfigKeys& config) {
  const std::string width_key = KeyInUse(config, "n_embd", "hidden_size");
  const std::string heads_key = KeyInUse(config, "n_head", "num_attention_heads");
  const int64_t width = config.Integer(width_key, 768), heads = config.Integer(heads_key, 12);
  if (width % heads != 0) {
    throw config.Problem(width_key, Concat("of ", width, " does not divide into ", heads, " heads"),
                         "change it or '" + heads_key + "'");
  }
  const double embedding_rate = config.Number("embd_pdrop", Range::kFraction, 0.1);
  const double attention_rate = config.Number("attn_pdrop", Range::kFraction, 0.1);
  const double residual_rate = config.Number("resid_pdrop", Range::kFraction, 0.1);
  Architecture model{
      .width = width,
      .depth = config.Integer(KeyInUse(config, "n_layer", "num_hidden_layers"), 12),
      .vocabulary = config.Integer("vocab_size", 50257),
      .positions = config.Integer(KeyInUse(config, "n_positions", "max_position_embeddings"), 1024),
      .dropout = std::max({embedding_rate, attention_rate, residual_rate})};

  const bool by_size = config.Flag("scale_attn_weights", true);
  const bool by_depth = config.Flag("scale_attn_by_inverse_layer_idx", false);
  const std::string scale = by_size && !by_depth
                                ? ""
                                : Concat("1", by_size ? Concat(" / sqrt(", width / heads, ")") : "",
                                         by_depth ? " / $layer" : "");
  const std::string init = Exact(config.Number("initializer_range", Range::kPositive, 0.02));
  const std::string output_init = init + " / sqrt(2 * $layers)";
  const std::string norm =
      "- layer_norm: " + Exact(config.Number("layer_norm_epsilon", Range::kPositive, 1e-5)) + '\n';
  const std::string dropout =
      Line("            - dropout: ", ShareOfDropout(residual_rate, model.dropout));
  std::ostringstream yaml;
  yaml << "  - embedding: {width: " << width << ", init: " << init << "}\n"
       << "  - positions: {kind: learned, rows: " << model.positions << ", init: " << init << "}\n"
       << Line("  - dropout: ", ShareOfDropout(embedding_rate, model.dropout)) << "  - repeat:\n"
       << "      times: $layers\n"
       << (by_depth ? "      counter: layer\n" : "") << "      layers:\n"
       << "        - residual:\n"
       << "            " << norm << "            - attention:\n"
       << "                heads: " << heads << '\n'
       << "                causal: true\n"
       << Line("                dropout: ", ShareOfDropout(attention_rate, model.dropout))
       << Line("                scale: ", scale) << "                init: " << init << '\n'
       << "                output_init: " << output_init << '\n'
       << dropout << "        - residual:\n"
       << "            " << norm
       << "            - dense: {units: " << config.Integer("n_inner", 4 * width)
       << ", init: " << init << "}\n"
       << "            - " << ActivationOf(config, "activation_function", "gelu_new") << '\n'
       << "            - dense: {units: " << width << ", init: " << output_init << "}\n"
       << dropout << "  " << norm << HeadLayer(config.Flag("tie_word_embeddings", true), init);
  model.layers = yaml.str();
  return model;
}

}  // namespace trainbench::catalog
