// This is our own code, because Leptonica refuses run lengths, Boost.GIL trusts a file's palette
// indices, and OpenCV or GraphicsMagick would add 68 MB or more to an installation.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

enum Compression : uint8_t { kNone = 0, kRle8 = 1, kRle4 = 2, kBitFields = 3 };

struct Header {
  uint64_t pixel_offset = 0;
  int64_t width = 0;
  int64_t height = 0;  // Negative when the top row comes first.
  uint64_t bits = 0;
  uint64_t compression = kNone;
  std::array<uint64_t, 3> masks = {0xff0000, 0xff00, 0xff};
  std::array<uint32_t, 256> palette{};
};

Header ReadHeader(std::string_view bytes) {
  constexpr uint64_t kFileHeaderBytes = 14;
  Cursor in(bytes, 10);
  Header header{.pixel_offset = in.Little(4)};
  const uint64_t size = in.Little(4);
  const bool os2 = size == 12;
  header.width = static_cast<int32_t>(in.Little(os2 ? 2 : 4));
  header.height = static_cast<int32_t>(in.Little(os2 ? 2 : 4));
  in.Take(2);
  header.bits = in.Little(2);
  uint64_t colours = 0;
  if (!os2) {
    header.compression = in.Little(4);
    in.Take(12);
    colours = in.Little(4);
    in.Take(4);
  }
  const bool known_depth =
      header.bits == 24 || (std::has_single_bit(header.bits) && header.bits <= 32);
  if (!known_depth || header.compression > kBitFields ||
      (header.compression == kRle8 && header.bits != 8) ||
      (header.compression == kRle4 && header.bits != 4)) {
    throw Malformed("is a BMP image of an unknown kind");
  }
  if (header.bits <= 8) {
    Cursor palette(bytes, kFileHeaderBytes + size);
    if (colours == 0 || colours > 1U << header.bits) colours = 1U << header.bits;
    for (uint64_t i = 0; i < colours; ++i) header.palette[i] = palette.Little(os2 ? 3 : 4);
  } else if (header.compression == kBitFields) {
    for (uint64_t& mask : header.masks) mask = in.Little(4);
  } else if (header.bits == 16) {
    header.masks = {0x7c00, 0x3e0, 0x1f};
  }
  return header;
}

// Pixels outside the image, which run-length data may name, are dropped.
void Paint(Image& image, const Header& header, int64_t x, int64_t row, uint64_t value) {
  if (x >= image.shape.width || row >= image.shape.height) return;
  if (header.bits <= 8) value = header.palette[value];
  uint8_t* out = image.Row(header.height < 0 ? row : image.shape.height - 1 - row) + 3 * x;
  for (const uint64_t mask : header.masks) *out++ = mask == 0 ? 0 : (value & mask) * 255 / mask;
}

uint64_t PixelAt(std::string_view row, uint64_t x, uint64_t bits) {
  if (bits >= 8) return Cursor(row, x * bits / 8).Little(bits / 8);
  return Cursor(row, x * bits / 8).Byte() >> (8 - bits - x * bits % 8) & ((1U << bits) - 1);
}

void ReadRuns(Cursor in, const Header& header, Image& image) {
  int64_t x = 0;
  for (int64_t row = 0; row < image.shape.height;) {
    const uint8_t count = in.Byte();
    const std::string_view value = in.Take(1);
    const uint8_t code = value[0];
    if (count > 0) {
      for (int i = 0; i < count; ++i)
        Paint(image, header, x++, row, PixelAt(value, i % (8 / header.bits), header.bits));
    } else if (code == 0) {  // End of the row.
      x = 0;
      ++row;
    } else if (code == 1) {  // End of the image.
      return;
    } else if (code == 2) {  // A jump.
      x += in.Byte();
      row += in.Byte();
    } else {
      const std::string_view literal = in.Take((code * header.bits + 15) / 16 * 2);
      for (int i = 0; i < code; ++i)
        Paint(image, header, x++, row, PixelAt(literal, i, header.bits));
    }
  }
}

}  // namespace

Image DecodeBmp(std::string_view bytes, int /*bits*/) {
  const Header header = ReadHeader(bytes);
  const Shape shape{3, std::abs(header.height), header.width};
  CheckShape(shape);
  Cursor in(bytes, header.pixel_offset);
  if (header.compression == kRle8 || header.compression == kRle4) {
    Image image = Image::Blank(shape);
    ReadRuns(in, header, image);
    return image;
  }
  const uint64_t stride = (shape.width * header.bits + 31) / 32 * 4;
  Cursor rows(in.Take(stride * shape.height));
  Image image = Image::Blank(shape);
  for (int64_t row = 0; row < shape.height; ++row) {
    const std::string_view line = rows.Take(stride);
    if (header.bits == 24) {  // This usual kind is worth a loop without division.
      uint8_t* out = image.Row(header.height < 0 ? row : shape.height - 1 - row);
      for (int64_t i = 0; i < 3 * shape.width; i += 3)
        std::reverse_copy(&line[i], &line[i] + 3, out + i);
      continue;
    }
    for (int64_t x = 0; x < shape.width; ++x)
      Paint(image, header, x, row, PixelAt(line, x, header.bits));
  }
  return image;
}

}  // namespace trainbench::data
