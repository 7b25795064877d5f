#include <tiffio.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include "agent/data/files/bytes.h"
#include "agent/data/images/codecs.h"

namespace trainbench::data {
namespace {

constexpr tmsize_t kMostAllocation = 1 << 30;
using Message = std::array<char, 1024>;  // The size that TIFFRGBAImageBegin asks for.

struct Source {
  std::string_view bytes;
  uint64_t position = 0;
  Message message{};
};

tmsize_t Read(thandle_t handle, void* out, tmsize_t count) {
  auto& source = *static_cast<Source*>(handle);
  if (source.position >= source.bytes.size()) return 0;
  const size_t copied = source.bytes.copy(static_cast<char*>(out), count, source.position);
  source.position += copied;
  return static_cast<tmsize_t>(copied);
}

toff_t Size(thandle_t handle) { return static_cast<Source*>(handle)->bytes.size(); }

toff_t Seek(thandle_t handle, toff_t offset, int whence) {
  uint64_t& position = static_cast<Source*>(handle)->position;
  return position = offset + (whence == SEEK_CUR   ? position
                              : whence == SEEK_END ? Size(handle)
                                                   : 0);
}

int NoteError(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
              va_list arguments) {
  Message& message = static_cast<Source*>(handle)->message;
  std::vsnprintf(message.data(), message.size(), format, arguments);
  return 1;
}

std::unique_ptr<TIFF, void (*)(TIFF*)> Open(Source& source) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMostAllocation);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), NoteError, &source);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  return {
      TIFFClientOpenExt(
          "image", "rm", &source, Read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; },
          Seek, [](thandle_t) { return 0; }, Size, nullptr, nullptr, options.get()),
      TIFFClose};
}

// libtiff multiplies colours by alpha unless it takes that to be done already.
void KeepAlphaApart(TIFF* tiff) {
  uint16_t count = 0;
  uint16_t* kinds = nullptr;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0 || count == 0) return;
  std::vector<uint16_t> associated(count, EXTRASAMPLE_ASSOCALPHA);
  TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, count, associated.data());
}

struct Reader : TIFFRGBAImage {
  int bits;
};

// libtiff's own routine for grey images always takes the high byte.
void PutDeepGrey(TIFFRGBAImage* reader, uint32_t* out, uint32_t /*x*/, uint32_t /*y*/,
                 uint32_t width, uint32_t height, int32_t in_skew, int32_t out_skew,
                 unsigned char* in) {
  const ptrdiff_t step = 2 * reader->samplesperpixel;
  for (ptrdiff_t y = 0; y < height; ++y) {
    for (ptrdiff_t x = 0; x < width; ++x) {
      uint16_t sample = 0;
      std::memcpy(&sample, in + (y * (ptrdiff_t{width} + in_skew) + x) * step, sizeof sample);
      out[y * (ptrdiff_t{width} + out_skew) + x] =
          reader->BWmap[HighBits(sample, static_cast<Reader*>(reader)->bits)][0];
    }
  }
}

}  // namespace

Image DecodeTiff(std::string_view bytes, int bits) {
  Source source{.bytes = bytes};
  const auto failure = [&] {
    return Malformed(std::string("is not a TIFF image that can be read (") + source.message.data() +
                     ")");
  };
  const auto tiff = Open(source);
  if (!tiff) throw failure();
  KeepAlphaApart(tiff.get());
  Reader reader{{}, bits};
  if (TIFFRGBAImageBegin(&reader, tiff.get(), 1, source.message.data()) == 0) throw failure();
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> end(&reader, TIFFRGBAImageEnd);
  reader.req_orientation = reader.orientation;  // libtiff can mirror, but not rotate.
  for (int value = 0; reader.Bitdepth16To8 != nullptr && value <= UINT16_MAX; ++value) {
    reader.Bitdepth16To8[value] = HighBits(value, bits);  // libtiff would round.
  }
  const bool deep = reader.bitspersample == 16;
  if (deep && bits != kAllBits && reader.BWmap != nullptr && reader.isContig != 0)
    reader.put.contig = PutDeepGrey;

  const int channels = reader.photometric <= PHOTOMETRIC_MINISBLACK ? 1 : 3;
  Image image = Image::Blank({channels, reader.height, reader.width});
  image.deep = deep;
  std::vector<uint32_t> raster(image.shape.height * image.shape.width);
  if (TIFFRGBAImageGet(&reader, raster.data(), reader.width, reader.height) == 0) throw failure();
  uint8_t* out = image.Row(0);
  for (const uint32_t pixel : raster) {
    for (int c = 0; c < channels; ++c) *out++ = pixel >> 8 * c;
  }
  return Upright(std::move(image), reader.orientation);
}

}  // namespace trainbench::data
