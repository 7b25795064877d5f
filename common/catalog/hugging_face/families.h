// What each family of models makes of its config. All functions throw InputError.
#pragma once

#include <string>

#include "common/catalog/hugging_face/keys.h"

namespace trainbench::catalog {

struct Architecture {
  int64_t width = 0;
  int64_t depth = 0;
  int64_t vocabulary = 0;
  int64_t positions = 0;  // The longest sequence that it was made for.
  double dropout = 0;     // The default of $dropout, which the layers use only if it is above 0.
  std::string layers;     // The YAML under "layers:", with $layers for the depth.
};

Architecture ReadGpt2(const ConfigKeys& config);
// `type` is llama, mistral, qwen2 or qwen3.
Architecture ReadLlama(const ConfigKeys& config, const std::string& type);

// Returns the settings of `rotary` in a description, without their braces.
std::string RotarySettings(const ConfigKeys& config, int64_t head_size, int64_t positions);

// Returns our name for the activation that the key names.
std::string ActivationOf(const ConfigKeys& config, const std::string& key,
                         const std::string& fallback);

// Returns the last layer, which gives the logits.
std::string HeadLayer(bool tied, const std::string& init);

// Returns the shortest text that reads back as this number.
std::string Exact(double number);

}  // namespace trainbench::catalog
