#include "agent/data/images/decode.h"

#include <libexif/exif-data.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>

#include "agent/data/files/bytes.h"
#include "agent/data/files/inflater.h"
#include "agent/data/images/codecs.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kMostFileBytes = 512 << 20;

int WebpOrientation(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  WebPChunkIterator exif{};
  if (!file || WebPDemuxGetChunk(file.get(), "EXIF", 1, &exif) == 0) return 1;
  const int orientation =
      ExifOrientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return orientation;
}

Image DecodeWebp(std::string_view bytes, int /*bits*/) {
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

using Codec = Image (*)(std::string_view bytes, int bits);

// Returns null for any other content.
Codec CodecFor(std::string_view bytes) {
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

bool HasSuffix(std::string_view name, std::initializer_list<std::string_view> suffixes) {
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos &&
         std::ranges::find(suffixes, Lowercase(name.substr(dot + 1))) != suffixes.end();
}

}  // namespace

int ExifOrientation(std::string_view exif) {
  // libexif wants the block as a JPEG file has it.
  constexpr std::string_view kPrefix = "Exif\0\0"sv;
  const std::string block = Concat(exif.starts_with(kPrefix) ? "" : kPrefix, exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

Image DecodeImage(std::string_view bytes, int bits) {
  if (const Codec decode = CodecFor(bytes)) return decode(bytes, bits);
  throw Malformed(bytes.empty() ? "is empty" : "is not a JPEG, PNG, TIFF, WebP, BMP or PNM image");
}

Image LoadImage(const fs::path& path, int bits) {
  const File file = File::Open(path);
  const uint64_t size = file.Size();
  if (size > kMostFileBytes)
    throw InputError(path.string() + " is above the limit of " + FormatBytes(kMostFileBytes), "");
  return Parsing(path, [&] { return DecodeImage(file.Read(0, size), bits); }, "");
}

bool HasImageSuffix(std::string_view name) {
  return HasSuffix(name, {"jpg", "jpeg", "png", "tif", "tiff", "webp", "bmp", "ppm", "pgm", "pbm",
                          "pnm", "jfif", "jpe"}) ||
         HasForeignImageSuffix(name);
}

std::string WithoutImageSuffix(const std::string& name) {
  return HasImageSuffix(name) ? name.substr(0, name.rfind('.')) : name;
}

bool HasForeignImageSuffix(std::string_view name) {
  return HasSuffix(name, {"gif", "heic", "heif", "avif", "jxl", "jp2", "j2k", "dcm", "dicom", "exr",
                          "hdr", "tga", "psd", "svg", "pcx", "dng", "cr2", "nef", "arw"});
}

bool CanDecode(const fs::path& path) {
  // The raw files of cameras are TIFF files, whose first image is only a preview.
  return !HasSuffix(path.native(), {"dng", "cr2", "nef", "arw"}) && CodecFor(Head(path)) != nullptr;
}

bool IsImageFile(const fs::path& folder, std::string_view name) {
  if (HasImageSuffix(name)) return true;
  if (HasSuffix(name, {"txt", "xml", "json", "csv", "cls", "npy", "mat"})) return false;
  // Text can begin as BMP and PNM do.
  const Codec codec = CodecFor(Head(folder / name));
  return codec != nullptr && codec != DecodeBmp && codec != DecodePnm;
}

}  // namespace trainbench::data
