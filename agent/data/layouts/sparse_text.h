// The text format of the Extreme Classification Repository: a line "ROWS FEATURES LABELS", and then
// rows such as "3,17 0:0.5 42:1", which have labels and then features with their values.
#pragma once

#include <cstdint>
#include <vector>

#include "agent/data/files/file.h"
#include "agent/data/progress.h"

namespace trainbench::data {

struct SparseRows {
  int64_t Count() const { return std::ssize(label_offsets) - 1; }
  void Append(const SparseRows& other, int64_t row);

  // The header gives these.
  int64_t feature_count = 0;
  int64_t label_count = 0;
  int64_t unlabelled = 0;  // Rows that were left out.
  std::vector<int64_t> features;
  std::vector<float> values;
  std::vector<int64_t> labels;  // Within a row they are distinct and in order.
  // These say where each row starts, and where the last one ends.
  std::vector<int64_t> feature_offsets = {0};
  std::vector<int64_t> label_offsets = {0};
};

// Reads a plain or gzipped file. Throws InputError, which names the line.
SparseRows ReadSparseText(const fs::path& path, Progress& progress);
// Returns the number of rows that the first line gives, or 0.
int64_t DeclaredRows(const fs::path& path);

}  // namespace trainbench::data
