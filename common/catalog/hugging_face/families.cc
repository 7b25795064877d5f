#include "common/catalog/hugging_face/families.h"

#include <map>

#include "common/base/ranges.h"
#include "common/base/text.h"

namespace trainbench::catalog {

std::string ActivationOf(const ConfigKeys& config, const std::string& key,
                         const std::string& fallback) {
  static const std::map<std::string, std::string> functions = {{"silu", "silu"},
                                                               {"swish", "silu"},
                                                               {"gelu", "gelu"},
                                                               {"gelu_python", "gelu"},
                                                               {"gelu_new", "gelu_tanh"},
                                                               {"gelu_fast", "gelu_tanh"},
                                                               {"gelu_accurate", "gelu_tanh"},
                                                               {"gelu_pytorch_tanh", "gelu_tanh"},
                                                               {"gelu_python_tanh", "gelu_tanh"},
                                                               {"relu", "relu"},
                                                               {"tanh", "tanh"},
                                                               {"sigmoid", "sigmoid"}};
  const auto found = functions.find(config.Text(key, fallback));
  if (found != functions.end()) return found->second;
  throw config.Refusal(key, "trainbench lacks that activation",
                       "it has " + Join(KeysOf(functions), ", "));
}

std::string HeadLayer(bool tied, const std::string& init) {
  return Concat("  - dense: {units: $vocabulary, bias: false, ",
                tied ? "tied: true" : "init: " + init, "}\n");
}

std::string Exact(double number) {
  const std::string text = nlohmann::json(number).dump();
  return text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

}  // namespace trainbench::catalog
