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
  // Unless it is 0, the source is tokens or text, of which a sample scores so many.
  int64_t length = 0;
  // The seed chooses so many samples of each split; 0 keeps all.
  uint64_t limit = 0;
  uint64_t seed = 0;
  bool skip_bad = false;
  LayoutSpec layout;
};

// Where a split's tokens lie. The protocol's Split explains the last three.
struct TokenSplit {
  int64_t tokens = 0;
  int64_t samples = 0;  // They are all, whatever the limit.
  std::string file;
  std::string list;
  int64_t offset = 0;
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
  // Only tokens have these, and for them `labels` is the largest token plus one. The cache's record
  // has no length and no splits, and its `train` and `test` count tokens.
  int token_bytes = 0;
  int64_t length = 0;
  TokenSplit train_split;
  TokenSplit test_split;

  int64_t Classes() const { return labels > 0 ? labels : std::ssize(class_names); }
};

// These return the names of a split's files, where `split` is "train" or "test".
inline std::string InputsFile(const std::string& split) { return split + "-inputs.npy"; }
inline std::string LabelsFile(const std::string& split) { return split + "-labels.npy"; }
// `field` is that of the protocol's Split.
inline std::string SparseFile(const std::string& split, const std::string& field) {
  return split + "-" + field + ".npy";
}

}  // namespace trainbench::data
