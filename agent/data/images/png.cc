#include <png.h>

#include <cstring>
#include <vector>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

// libpng reports errors by longjmp, so all state lives here, outside the function that it leaves.
struct Decoding {
  std::string_view rest;
  int bits = kAllBits;
  png_structp png = nullptr;
  png_infop info = nullptr;
  std::string message;
  Image image;
  // The 16-bit samples, unless libpng cuts them to their high byte.
  std::vector<uint8_t> wide;

  ~Decoding() { png_destroy_read_struct(&png, &info, nullptr); }
};

void Fail(png_structp png, const char* message) {
  static_cast<Decoding*>(png_get_error_ptr(png))->message = message;
  png_longjmp(png, 1);
}

void Read(png_structp png, png_bytep out, size_t count) {
  std::string_view& rest = static_cast<Decoding*>(png_get_io_ptr(png))->rest;
  if (count > rest.size()) png_error(png, "cut off");
  std::memcpy(out, rest.data(), count);
  rest.remove_prefix(count);
}

void ReadPixels(png_structp png, png_infop info, int bits, Image& image,
                std::vector<uint8_t>& wide) {
  png_read_info(png, info);
  const bool deep = png_get_bit_depth(png, info) == 16;
  png_set_expand(png);
  if (bits == kAllBits) png_set_strip_16(png);
  png_set_strip_alpha(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  image = Image::Blank({png_get_channels(png, info), png_get_image_height(png, info),
                        png_get_image_width(png, info)});
  image.deep = deep;
  if (deep && bits != kAllBits) wide.resize(2 * image.bytes.size());
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < image.shape.height; ++y)
      png_read_row(png, wide.empty() ? image.Row(y) : &wide[y * png_get_rowbytes(png, info)],
                   nullptr);
  }
  for (size_t i = 0; i < wide.size(); i += 2)
    image.Row(0)[i / 2] = HighBits(wide[i] << 8 | wide[i + 1], bits);
}

bool Run(Decoding& decoding) {
  if (setjmp(png_jmpbuf(decoding.png)) != 0) return false;
  png_set_read_fn(decoding.png, &decoding, Read);
  ReadPixels(decoding.png, decoding.info, decoding.bits, decoding.image, decoding.wide);
  return true;
}

}  // namespace

Image DecodePng(std::string_view bytes, int bits) {
  Decoding decoding{.rest = bytes, .bits = bits};
  decoding.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoding, Fail,
                                        [](png_structp, const char*) {});
  decoding.info = png_create_info_struct(decoding.png);
  if (decoding.info == nullptr) throw std::bad_alloc();
  if (!Run(decoding)) throw Malformed("is not a sound PNG image (" + decoding.message + ")");
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(decoding.png, decoding.info, &size, &exif) == 0)
    return std::move(decoding.image);
  return Upright(std::move(decoding.image), ExifOrientation({reinterpret_cast<char*>(exif), size}));
}

}  // namespace trainbench::data
