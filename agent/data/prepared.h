#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/data/images/image.h"
#include "agent/data/layouts/spec.h"

namespace trainbench::data {

// The choices that decide what a source is decoded to.
struct Recipe {
  // Without a shape, the images keep their own if they share it, and else become 3x224x224.
  std::optional<Shape> shape;
  // The seed chooses so many samples of each split; 0 keeps all.
  uint64_t limit = 0;
  uint64_t seed = 0;
  bool skip_bad = false;
  LayoutSpec layout;
};

// What is known of a decoded data set.
struct Prepared {
  // A name or an absolute path, as it was asked for.
  std::string source;
  // The path from which it was read.
  std::string location;
  std::string layout;
  std::string fingerprint;
  Shape shape;
  std::vector<std::string> class_names;
  int64_t train = 0;
  int64_t test = 0;
  // The means are over both splits, and range from 0 to 255.
  std::vector<double> channel_means;
  std::vector<std::string> warnings;
  // One sentence on how the source was read.
  std::string understanding;
  // Samples or files of the source that are not used.
  uint64_t left_out = 0;
  // Only sparse samples have these. They have no shape, class names or means.
  int64_t features = 0;
  int64_t labels = 0;
  std::map<std::string, uint64_t> sparse_file_bytes;  // By name.

  int64_t Classes() const { return features > 0 ? labels : std::ssize(class_names); }
};

// These return the names of a split's files, where `split` is "train" or "test".
inline std::string InputsFile(const std::string& split) { return split + "-inputs.npy"; }
inline std::string LabelsFile(const std::string& split) { return split + "-labels.npy"; }
// `field` is that of the protocol's Split.
inline std::string SparseFile(const std::string& split, const std::string& field) {
  return split + "-" + field + ".npy";
}

}  // namespace trainbench::data
