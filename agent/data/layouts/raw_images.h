#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "agent/data/layouts/layout.h"

// These serve the layouts that keep raw pixels in arrays.
namespace trainbench::data {

// Images of one shape at regular distances in a file.
struct RawImages {
  fs::path path;
  uint64_t offset = 0;
  uint64_t stride = 0;
  uint64_t count = 0;
  Shape shape;
  // The file holds channel after channel, and not pixel after pixel.
  bool planar = false;
};

// Opens the file for loading. Throws InputError if it is too short for the images, or if they are
// not as many as the labels.
LabelledImages OpenRawImages(const RawImages& raw, std::vector<int64_t> labels);

// Throws InputError unless the file has as many images as there are labels.
void RequireLabelForEach(const fs::path& path, size_t images, size_t labels);

// Returns the images of all the sets in turn.
LabelledImages Concatenated(std::vector<LabelledImages> sets);

// Returns the side of a square image of so many pixels.
std::optional<int64_t> SquareSide(int64_t pixels);

}  // namespace trainbench::data
