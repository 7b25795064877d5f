#include "agent/data/images/image.h"

#include <vector>

#include "agent/data/files/bytes.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr int64_t kMostPixels = 100'000'000;
constexpr int kWeightBits = 11;
constexpr uint32_t kWhole = 1 << kWeightBits;

// The two neighbours of an output position, and the weight of the second.
struct Tap {
  int64_t first;
  int64_t second;
  uint32_t weight;
};

std::vector<Tap> Taps(int64_t from, int64_t to) {
  std::vector<Tap> taps(to);
  for (int64_t i = 0; i < to; ++i) {
    const int64_t centre =
        std::max<int64_t>(0, (((2 * i + 1) * from - to) * kWhole + to) / (2 * to));
    const int64_t first = std::min(centre >> kWeightBits, from - 1);
    taps[i] = {first, std::min(first + 1, from - 1), static_cast<uint32_t>(centre % kWhole)};
  }
  return taps;
}

template <int Channels>
Image Resize(const Image& image, int64_t height, int64_t width) {
  Image resized = Image::Blank({Channels, height, width});
  const std::vector<Tap> columns = Taps(image.shape.width, width);
  uint8_t* out = resized.Row(0);
  for (const Tap row : Taps(image.shape.height, height)) {
    const uint8_t* above = image.Row(row.first);
    const uint8_t* below = image.Row(row.second);
    for (const Tap column : columns) {
      for (int c = 0; c < Channels; ++c) {
        const auto across = [&](const uint8_t* line) {
          return line[column.first * Channels + c] * (kWhole - column.weight) +
                 line[column.second * Channels + c] * column.weight;
        };
        *out++ = (across(above) * (kWhole - row.weight) + across(below) * row.weight +
                  kWhole * kWhole / 2) >>
                 2 * kWeightBits;
      }
    }
  }
  return resized;
}

Image WithChannels(Image image, int64_t channels) {
  if (image.shape.channels == channels) return image;
  Image converted = Image::Blank({channels, image.shape.height, image.shape.width});
  const uint8_t* in = image.Row(0);
  uint8_t* out = converted.Row(0);
  for (int64_t left = image.shape.height * image.shape.width; left > 0; --left) {
    if (channels == 3) {
      out = std::fill_n(out, 3, *in++);
    } else {
      *out++ = (in[0] * 19595 + in[1] * 38470 + in[2] * 7471 + 32768) >> 16;
      in += 3;
    }
  }
  return converted;
}

}  // namespace

std::string Shape::Text() const { return Concat(channels, "x", height, "x", width); }

void CheckShape(const Shape& shape) {
  if ((shape.channels != 1 && shape.channels != 3) || shape.height < 1 || shape.width < 1) {
    throw Malformed("has the shape " + shape.Text() + ", which is no grey or RGB image");
  }
  if (shape.height > kMostPixels / shape.width) {
    throw Malformed(
        Concat("has ", shape.width, "x", shape.height, " pixels, above the limit of 100 million"));
  }
}

Image Image::Blank(const Shape& shape) {
  CheckShape(shape);
  return {shape, std::string(shape.Bytes(), '\0')};
}

Image Upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const auto [channels, height, width] = image.shape;
  const bool transpose = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirror_y =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright = Image::Blank(transpose ? Shape{channels, width, height} : image.shape);
  upright.deep = image.deep;
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* row = image.Row(mirror_y ? height - 1 - y : y);
    for (int64_t x = 0; x < width; ++x) {
      std::copy_n(row + (mirror_x ? width - 1 - x : x) * channels, channels,
                  transpose ? upright.Row(x) + y * channels : upright.Row(y) + x * channels);
    }
  }
  return upright;
}

Image Convert(Image image, const Shape& wanted) {
  if (image.shape.height != wanted.height || image.shape.width != wanted.width) {
    image = image.shape.channels == 1 ? Resize<1>(image, wanted.height, wanted.width)
                                      : Resize<3>(image, wanted.height, wanted.width);
  }
  return WithChannels(std::move(image), wanted.channels);
}

}  // namespace trainbench::data
