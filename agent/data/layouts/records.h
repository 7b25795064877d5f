#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/data/layouts/layout.h"

// For the layouts that keep raw pixels in arrays.
namespace trainbench::data {

// Images of one shape at regular distances in a file.
struct Records {
  fs::path path;
  uint64_t offset = 0;
  uint64_t stride = 0;
  uint64_t count = 0;
  Shape shape;
  // Channel after channel, not pixel after pixel.
  bool planar = false;
};

// The records of all the files in turn. Throws InputError if a file is too short for them, or if
// they are not as many as the labels.
Part RecordPart(const std::vector<Records>& files, std::vector<int64_t> labels);

// For images and labels in separate files, which it pairs by role.
struct PairedLayout {
  const char* name;
  // Each is given a file that is not gzipped, and may throw Malformed.
  Records (*read_images)(const fs::path&);
  std::vector<int64_t> (*read_labels)(const fs::path&);
};

Dataset PairFiles(const PairedLayout& layout, const std::vector<fs::path>& images,
                  const std::vector<fs::path>& labels, Scratch& scratch);

// The side of a square image of so many pixels.
std::optional<int64_t> SquareSide(int64_t pixels);

}  // namespace trainbench::data
