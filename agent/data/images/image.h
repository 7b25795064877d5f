#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace trainbench::data {

struct Shape {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;

  int64_t Bytes() const { return channels * height * width; }
  // Returns a text such as "3x224x224".
  std::string Text() const;
  bool operator==(const Shape&) const = default;
};

// Throws Malformed unless the shape is that of a grey or RGB image within our limits.
void CheckShape(const Shape& shape);

// A grey or RGB image, with interleaved 8-bit samples and the top row first.
struct Image {
  Shape shape;
  std::string bytes;
  // Whether the file has 16 bits for each sample.
  bool deep = false;

  // Returns a black image. Throws Malformed if the shape is not allowed.
  static Image Blank(const Shape& shape);

  uint8_t* Row(int64_t y) {
    return reinterpret_cast<uint8_t*>(bytes.data()) + y * shape.width * shape.channels;
  }
  const uint8_t* Row(int64_t y) const { return const_cast<Image*>(this)->Row(y); }
};

inline constexpr int kAllBits = 16;

// Returns the highest 8 of the low `bits` of a 16-bit sample. Brighter samples become white.
inline uint8_t HighBits(uint32_t sample, int bits) { return std::min(sample >> (bits - 8), 255U); }

// Turns an image stored with this EXIF orientation upright.
Image Upright(Image image, int orientation);

// Resizes bilinearly, as tf.image.resize does: half-pixel centres, no antialiasing, aspect ignored.
// Colour becomes grey by ITU-R 601. All arithmetic is in integers, so every machine agrees.
Image Convert(Image image, const Shape& wanted);

}  // namespace trainbench::data
