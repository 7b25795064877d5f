#include <png.h>

#include <vector>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

// libpng asks only that this never returns, and an exception unwinds its frames as longjmp would.
void Fail(png_structp /*png*/, const char* message) {
  throw Malformed(std::string("is not a valid PNG image (") + message + ")");
}

void Read(png_structp png, png_bytep out, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "cut off");
  rest.remove_prefix(rest.copy(reinterpret_cast<char*>(out), count));
}

struct Decoder {
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, Fail, [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Image DecodePng(std::string_view bytes, int bits) {
  const Decoder decoder;
  const auto& [png, info] = decoder;
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, Read);
  png_read_info(png, info);
  const bool deep = png_get_bit_depth(png, info) == 16;
  png_set_expand(png);
  if (bits == kAllBits) png_set_strip_16(png);
  png_set_strip_alpha(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  Image image = Image::Blank({png_get_channels(png, info), png_get_image_height(png, info),
                              png_get_image_width(png, info)});
  image.deep = deep;
  // These are the 16-bit samples, unless libpng cuts them to their high byte.
  std::vector<uint8_t> wide(deep && bits != kAllBits ? 2 * image.bytes.size() : 0);
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < image.shape.height; ++y)
      png_read_row(png, wide.empty() ? image.Row(y) : &wide[y * png_get_rowbytes(png, info)],
                   nullptr);
  }
  for (size_t i = 0; i < wide.size(); i += 2)
    image.Row(0)[i / 2] = HighBits(wide[i] << 8 | wide[i + 1], bits);
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, info, &size, &exif) == 0) return image;
  return Upright(std::move(image), ExifOrientation({reinterpret_cast<char*>(exif), size}));
}

}  // namespace trainbench::data
