// libjpeg's headers need one another, in this order.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <csetjmp>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

// A progressive file can hold thousands of tiny scans, each of which costs a whole pass.
constexpr int kMostScans = 500;

// libjpeg reports errors by longjmp, so all state lives here, outside the function that it leaves.
struct Decoding {
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr monitor{};
  std::jmp_buf escape{};
  std::array<char, JMSG_LENGTH_MAX> message{"too many scans"};
  Image image;
  std::string ink;
  int orientation = 1;

  ~Decoding() { jpeg_destroy_decompress(&info); }
};

Decoding& DecodingOf(j_common_ptr info) { return *static_cast<Decoding*>(info->client_data); }

void Fail(j_common_ptr info) {
  info->err->format_message(info, DecodingOf(info).message.data());
  std::longjmp(DecodingOf(info).escape, 1);
}

// libjpeg only warns where it makes up pixels. Other warnings are common in sound photographs.
void Warn(j_common_ptr info, int /*level*/) {
  const int code = info->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC) {
    Fail(info);
  }
}

void CountScans(j_common_ptr info) {
  if (DecodingOf(info).info.input_scan_number > kMostScans)
    std::longjmp(DecodingOf(info).escape, 1);
}

// Adobe stores ink inverted.
void InkToRgb(const uint8_t* ink, int64_t pixels, uint8_t* rgb) {
  for (; pixels > 0; --pixels, ink += 4) {
    for (int c = 0; c < 3; ++c) *rgb++ = (ink[c] * ink[3] + 127) / 255;
  }
}

bool Run(Decoding& decoding, std::string_view bytes) {
  jpeg_decompress_struct& info = decoding.info;
  info.err = jpeg_std_error(&decoding.errors);
  decoding.errors.error_exit = Fail;
  decoding.errors.emit_message = Warn;
  info.client_data = &decoding;
  if (setjmp(decoding.escape) != 0) return false;

  jpeg_create_decompress(&info);
  decoding.monitor.progress_monitor = CountScans;
  info.progress = &decoding.monitor;
  jpeg_mem_src(&info, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&info, TRUE);
  for (jpeg_saved_marker_ptr marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (block.starts_with("Exif")) decoding.orientation = ExifOrientation(block);
  }
  const bool grey = info.num_components == 1;
  const bool cmyk = info.num_components == 4;
  if (!grey) info.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
  decoding.image = Image::Blank({grey ? 1 : 3, info.image_height, info.image_width});
  if (cmyk) decoding.ink.resize(4 * info.image_width);

  jpeg_start_decompress(&info);
  while (info.output_scanline < info.output_height) {
    uint8_t* row = decoding.image.Row(info.output_scanline);
    uint8_t* target = cmyk ? reinterpret_cast<uint8_t*>(decoding.ink.data()) : row;
    jpeg_read_scanlines(&info, &target, 1);
    if (cmyk) InkToRgb(target, info.output_width, row);
  }
  return true;
}

}  // namespace

Image DecodeJpeg(std::string_view bytes, int /*bits*/) {
  Decoding decoding;
  if (!Run(decoding, bytes)) {
    throw Malformed(std::string("is not a sound JPEG image (") + decoding.message.data() + ")");
  }
  return Upright(std::move(decoding.image), decoding.orientation);
}

}  // namespace trainbench::data
