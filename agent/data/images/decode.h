#pragma once

#include <string_view>

#include "agent/data/files/file.h"
#include "agent/data/images/image.h"

namespace trainbench::data {

// Decodes JPEG, PNG, TIFF, WebP, BMP or PNM, whichever the content is, into an upright image.
// Palettes are expanded, alpha is dropped, 16-bit samples keep the highest 8 of their low `bits`,
// and gamma and colour profiles are ignored. Throws Malformed. Thread-safe.
Image DecodeImage(std::string_view bytes, int bits = kAllBits);

// Throws InputError, which names the file.
Image LoadImage(const fs::path& path, int bits = kAllBits);

// Returns whether the name is that of an image, in a format that we read or in another.
bool HasImageSuffix(std::string_view name);
std::string WithoutImageSuffix(const std::string& name);
// Returns whether the name is that of a format that we do not read, such as GIF.
bool HasForeignImageSuffix(std::string_view name);
// Returns whether the content starts as that of a format that we read.
bool CanDecode(const fs::path& path);

// Returns whether the file is meant to be an image: by its suffix, or by its content if that says
// nothing.
bool IsImageFile(const fs::path& folder, std::string_view name);

}  // namespace trainbench::data
