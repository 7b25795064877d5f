#pragma once

#include <string_view>

#include "agent/data/images/image.h"

namespace trainbench::data {

// Each keeps the contract of DecodeImage.
Image DecodeBmp(std::string_view bytes, int bits);
Image DecodeJpeg(std::string_view bytes, int bits);
Image DecodePng(std::string_view bytes, int bits);
Image DecodePnm(std::string_view bytes, int bits);
Image DecodeTiff(std::string_view bytes, int bits);

// Returns 1, for upright, if the block names no orientation or is damaged.
int ExifOrientation(std::string_view exif);

}  // namespace trainbench::data
