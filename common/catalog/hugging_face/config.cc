#include "common/catalog/hugging_face/config.h"

#include <algorithm>
#include <map>

#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/catalog/hugging_face/families.h"

namespace trainbench::catalog {
namespace {

// Each type has one class that is its causal language model.
const std::map<std::string, std::string>& ClassesOfTypes() {
  static const std::map<std::string, std::string> classes = {{"gpt2", "GPT2LMHeadModel"},
                                                             {"llama", "LlamaForCausalLM"},
                                                             {"mistral", "MistralForCausalLM"},
                                                             {"qwen2", "Qwen2ForCausalLM"},
                                                             {"qwen3", "Qwen3ForCausalLM"}};
  return classes;
}

std::string TypeOf(const ConfigKeys& config) {
  const std::string known = Join(KeysOf(ClassesOfTypes()), ", ");
  if (!config.Has("model_type")) {
    throw config.Problem("model_type", "is missing",
                         "give the config.json of a model of one of the types " + known);
  }
  std::string type = config.Text("model_type");
  if (ClassesOfTypes().contains(type)) return type;
  throw config.Refusal("model_type", "trainbench has only the types " + known,
                       "describe the model in YAML, or run your training script");
}

// Refuses the keys by which a model of any type computes something else than its plain class does.
void RefuseOtherModels(const ConfigKeys& config, const std::string& type) {
  const std::string& plain = ClassesOfTypes().at(type);
  const std::string advice =
      "remove the key from a copy to measure the plain " + plain + ", or run your training script";
  for (const std::string& name : config.Texts("architectures")) {
    if (Lowercase(name) != Lowercase(plain))
      throw config.Refusal("architectures", "trainbench trains only " + plain, advice);
  }
  for (const char* key : {"AutoConfig", "AutoModel", "AutoModelForCausalLM"}) {
    if (config.Object("auto_map").Has(key))
      throw config.Refusal("auto_map", "trainbench cannot follow a model's own code", advice);
  }
  const std::pair<const char*, const char*> lacking[] = {
      {"quantization_config", "quantised weights"},
      {"compression_config", "compressed weights"},
      {"per_layer_config", "settings for single layers"},
      {"pruned_heads", "pruned heads"}};
  for (const auto& [key, what] : lacking) {
    if (config.Has(key)) throw config.Refusal(key, Concat("trainbench has no ", what), advice);
  }
  if (config.Has("is_causal") && !config.Flag("is_causal", true))
    throw config.Refusal("is_causal", "trainbench trains only causal models", advice);
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"}) {
    if (config.Flag(key, false)) throw config.Refusal(key, "a config describes no encoder", advice);
  }
}

}  // namespace

std::string DescribeConfig(const std::string& origin, std::string_view json) {
  const ConfigKeys config = ConfigKeys::Parse(origin, json);
  const std::string type = TypeOf(config);
  RefuseOtherModels(config, type);
  const Architecture model = type == "gpt2" ? ReadGpt2(config) : ReadLlama(config, type);
  const int64_t length = std::min<int64_t>(model.positions, 2048);
  // A wide model needs a lower rate to be stable, and a small batch to fit.
  const bool wide = model.width >= 1024;
  return Concat(kFromConfig, "summary: A language model of type ", type, " and width ", model.width,
                "\nparameters: {length: ", length, ", layers: ", model.depth,
                model.dropout > 0 ? ", dropout: " + Exact(model.dropout) : "", "}\n",
                "input: {tokens: $length, vocabulary: ", model.vocabulary, ", synthetic: markov}\n",
                "layers:\n", model.layers, "optimizer: {adamw: {lr: ", wide ? "0.0003" : "0.0006",
                ", beta1: 0.9, beta2: 0.95, weight_decay: 0.1}}\n", "clip_norm: 1\n",
                "batch: ", wide ? 1 : std::min<int64_t>(4096 / length, 4), '\n');
}

}  // namespace trainbench::catalog
