#include "agent/data/images/decode.h"

#include <webp/decode.h>

#include <algorithm>
#include <array>

#include "agent/data/files/bytes.h"
#include "agent/data/files/inflater.h"
#include "agent/data/images/codecs.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kMostFileBytes = 512 << 20;

int WebpOrientation(std::string_view bytes) {
  for (Cursor chunks(bytes, 12); chunks.Rest().size() >= 8;) {
    const std::string_view name = chunks.Take(4);
    const uint64_t size = chunks.Little(4);
    const std::string_view content =
        chunks.Take(std::min<uint64_t>(size + size % 2, chunks.Rest().size()));
    if (name == "EXIF") return ExifOrientation(content);
  }
  return 1;
}

Image DecodeWebp(std::string_view bytes) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  int width = 0;
  int height = 0;
  if (WebPGetInfo(start, bytes.size(), &width, &height) != 0) {
    Image image = Image::Blank({3, height, width});
    if (WebPDecodeRGBInto(start, bytes.size(), image.Row(0), image.bytes.size(), 3 * width)) {
      return Upright(std::move(image), WebpOrientation(bytes));
    }
  }
  throw Malformed("is a WebP image that is cut off, damaged or animated");
}

using Decoder = Image (*)(std::string_view);

Decoder DecoderFor(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return DecodeJpeg;
  if (bytes.starts_with("\x89PNG")) return DecodePng;
  for (const std::string_view magic : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (bytes.starts_with(magic)) return DecodeTiff;
  }
  if (bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP")
    return DecodeWebp;
  if (bytes.starts_with("BM")) return DecodeBmp;
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return DecodePnm;
  return nullptr;
}

}  // namespace

int ExifOrientation(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x112;
  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const bool big_endian = exif.starts_with("MM");
  try {
    Cursor directory(exif, Cursor(exif, 4).Unsigned(4, big_endian));
    for (uint64_t left = directory.Unsigned(2, big_endian); left > 0; --left) {
      const std::string_view entry = directory.Take(12);
      if (Cursor(entry).Unsigned(2, big_endian) == kOrientationTag) {
        return static_cast<int>(Cursor(entry, 8).Unsigned(2, big_endian));
      }
    }
    return 1;
  } catch (const Malformed&) {
    return 1;
  }
}

Image DecodeImage(std::string_view bytes) {
  if (bytes.empty()) throw Malformed("is empty");
  const Decoder decode = DecoderFor(bytes);
  if (decode == nullptr) throw Malformed("is not a JPEG, PNG, TIFF, WebP, BMP or PNM image");
  return decode(bytes);
}

Image LoadImage(const fs::path& path) {
  const File file = File::Open(path);
  return Parsing(
      path,
      [&] {
        const uint64_t size = file.Size();
        if (size > kMostFileBytes)
          throw Malformed("is above the limit of " + FormatBytes(kMostFileBytes));
        return DecodeImage(file.Read(0, size));
      },
      "");
}

bool IsImageFile(const fs::path& folder, std::string_view name) {
  constexpr std::array kSuffixes = {"jpg"sv, "jpeg"sv, "png"sv, "tif"sv, "tiff"sv, "webp"sv,
                                    "bmp"sv, "ppm"sv,  "pgm"sv, "pbm"sv, "pnm"sv,  "jfif"sv};
  const size_t dot = name.rfind('.');
  if (dot != std::string_view::npos) {
    return std::ranges::count(kSuffixes, Lowercase(name.substr(dot + 1))) > 0;
  }
  // Text can begin as BMP and PNM do.
  const Decoder decoder = DecoderFor(Head(folder / name));
  return decoder != nullptr && decoder != DecodeBmp && decoder != DecodePnm;
}

}  // namespace trainbench::data
