// libjpeg's headers need one another, in this order.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <vector>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

// A progressive file can hold thousands of tiny scans, each of which costs a whole pass.
constexpr int kMostScans = 500;

Malformed Unsound(const std::string& why) {
  return Malformed("is not a valid JPEG image (" + why + ")");
}

// libjpeg asks only that this never returns, and an exception unwinds its frames as longjmp would.
void Fail(j_common_ptr info) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  info->err->format_message(info, message.data());
  throw Unsound(message.data());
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
  if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > kMostScans)
    throw Unsound("too many scans");
}

// Adobe stores ink inverted.
void InkToRgb(const uint8_t* ink, int64_t pixels, uint8_t* rgb) {
  for (; pixels > 0; --pixels, ink += 4) {
    for (int c = 0; c < 3; ++c) *rgb++ = (ink[c] * ink[3] + 127) / 255;
  }
}

}  // namespace

Image DecodeJpeg(std::string_view bytes, int /*bits*/) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr monitor{.progress_monitor = CountScans};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = Fail;
  errors.emit_message = Warn;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> end(
      &info, jpeg_destroy_decompress);
  jpeg_create_decompress(&info);
  info.progress = &monitor;
  jpeg_mem_src(&info, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&info, TRUE);
  int orientation = 1;
  for (jpeg_saved_marker_ptr marker = info.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (block.starts_with("Exif")) orientation = ExifOrientation(block);
  }
  const bool grey = info.num_components == 1;
  const bool cmyk = info.num_components == 4;
  if (!grey) info.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
  Image image = Image::Blank({grey ? 1 : 3, info.image_height, info.image_width});
  std::vector<uint8_t> ink(cmyk ? 4 * info.image_width : 0);

  jpeg_start_decompress(&info);
  while (info.output_scanline < info.output_height) {
    uint8_t* row = image.Row(info.output_scanline);
    uint8_t* target = cmyk ? ink.data() : row;
    jpeg_read_scanlines(&info, &target, 1);
    if (cmyk) InkToRgb(target, info.output_width, row);
  }
  return Upright(std::move(image), orientation);
}

}  // namespace trainbench::data
