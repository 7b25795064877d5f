// This is our own code, because Boost.GIL refuses 16-bit samples, Netpbm ends the program on a bad
// file, and OpenCV or GraphicsMagick would add 68 MB or more to an installation.

#include <cctype>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

// Returns the next number of at most `digits` digits, after any white space and comments.
int64_t Number(Cursor& in, int digits = 9) {
  uint8_t letter = in.Byte();
  for (bool comment = false; comment || letter == '#' || std::isspace(letter) != 0;
       letter = in.Byte()) {
    comment = letter == '#' || (comment && letter != '\n' && letter != '\r');
  }
  if (std::isdigit(letter) == 0) throw Malformed("is a damaged PNM image");
  int64_t value = letter - '0';
  while (--digits > 0 && !in.Rest().empty() &&
         std::isdigit(static_cast<uint8_t>(in.Rest()[0])) != 0) {
    value = 10 * value + in.Byte() - '0';
  }
  return value;
}

uint8_t Scaled(int64_t value, int64_t most, int bits) {
  if (value > most) throw Malformed("is a PNM image with a sample above its maximum");
  return most == UINT16_MAX ? HighBits(value, bits) : (value * 255 + most / 2) / most;
}

}  // namespace

Image DecodePnm(std::string_view bytes, int bits) {
  Cursor in(bytes, 1);
  const int kind = in.Byte() - '0';
  const bool text = kind <= 3;
  const bool bilevel = kind % 3 == 1;
  Shape shape{.channels = kind % 3 == 0 ? 3 : 1};
  shape.width = Number(in);
  shape.height = Number(in);
  CheckShape(shape);
  const int64_t most = bilevel ? 1 : Number(in);
  if (most < 1 || most > UINT16_MAX) throw Malformed("is a damaged PNM image");
  in.Take(1);
  if (!text && most == 255) return {shape, std::string(in.Take(shape.Bytes()))};
  if (shape.Bytes() / 8 > std::ssize(in.Rest())) throw Malformed("is cut off");

  Image image = Image::Blank(shape);
  image.deep = most == UINT16_MAX;
  uint8_t* out = image.Row(0);
  for (int64_t y = 0; y < shape.height; ++y) {
    uint8_t packed = 0;
    for (int64_t i = 0; i < shape.width * shape.channels; ++i) {
      if (!bilevel) {
        *out++ = Scaled(text ? Number(in) : static_cast<int64_t>(in.Big(most > 255 ? 2 : 1)), most,
                        bits);
        continue;
      }
      if (!text && i % 8 == 0) packed = in.Byte();
      const bool black = text ? Number(in, 1) != 0 : (packed << i % 8 & 0x80) != 0;
      *out++ = black ? 0 : 255;
    }
  }
  return image;
}

}  // namespace trainbench::data
