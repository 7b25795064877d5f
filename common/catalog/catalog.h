#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/model/model.h"

namespace trainbench::catalog {

struct Description {
  // A bundled workload's name, or the user's file; errors begin with it.
  std::string origin;
  std::string yaml;
};

// The --set values.
using Settings = std::map<std::string, std::string>;

// What is known of real data once it is decoded.
struct DataFacts {
  std::string name;
  model::Shape sample;  // Channels, height, width.
  int64_t classes = 0;
  // Then `sample` is the length, and `classes` the largest token plus one.
  bool tokens = false;
};

// The shape to which images must be converted for a workload.
struct ImageShape {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
};

// Returns the names in the order in which `trainbench list` shows them.
std::vector<std::string> BundledNames();

// Throws InputError, suggesting the nearest name.
Description Bundled(const std::string& name);

// Returns the keys that --set takes for this workload, with their defaults. Throws InputError.
Settings Parameters(const Description& description);

// Without `data`, the description's nominal classes serve. Throws InputError, which names the
// line, the layer and the shapes, or the unknown setting.
model::Model Lower(const Description& description, const Settings& settings,
                   const std::optional<DataFacts>& data = std::nullopt);

// Throws InputError unless the model reads images.
ImageShape WantedImage(const model::Model& model);

// Returns how many tokens a sample of real data scores. The model must read tokens. Throws
// InputError if it is a translation.
int64_t WantedLength(const model::Model& model);

// Returns a hash that is equal for runs that do the same work. It covers the model without its
// names, summary and batch, its optimizer, the data and the task. `data_fingerprint` is "synthetic"
// for synthetic data.
std::string WorkHash(const model::Model& model, const std::string& data_fingerprint,
                     const std::string& task);

}  // namespace trainbench::catalog
