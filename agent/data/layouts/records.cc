#include "agent/data/layouts/records.h"

#include <cmath>

#include "agent/data/files/bytes.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

Image Interleaved(const Image& planes) {
  Image image = Image::Blank(planes.shape);
  const int64_t channels = image.shape.channels;
  const int64_t pixels = image.shape.height * image.shape.width;
  for (int64_t c = 0; c < channels; ++c) {
    for (int64_t i = 0; i < pixels; ++i)
      image.bytes[i * channels + c] = planes.bytes[c * pixels + i];
  }
  return image;
}

}  // namespace

Part RecordPart(const std::vector<Records>& files, std::vector<int64_t> labels) {
  auto opened = std::make_shared<std::vector<File>>();
  uint64_t count = 0;
  for (const Records& records : files) {
    const uint64_t size = opened->emplace_back(File::Open(records.path)).Size();
    Parsing(records.path, [&] {
      CheckShape(records.shape);
      const uint64_t first_end = records.offset + records.shape.Bytes();
      const uint64_t held = size < first_end ? 0 : (size - first_end) / records.stride + 1;
      if (held < records.count)
        throw Malformed(Concat("is cut off after ", held, " of ", records.count, " images"));
    });
    count += records.count;
  }
  if (count != labels.size()) {
    throw InputError(
        Concat(files[0].path.string(), " has ", count, " images for ", labels.size(), " labels"),
        "check that the images and labels belong together");
  }
  return {std::move(labels), [files, opened](size_t index) {
            size_t file = 0;
            while (index >= files[file].count) index -= files[file++].count;
            const Records& records = files[file];
            Image image{records.shape, (*opened)[file].Read(records.offset + index * records.stride,
                                                            records.shape.Bytes())};
            if (records.planar) image = Interleaved(image);
            return image;
          }};
}

Dataset PairFiles(const PairedLayout& layout, const std::vector<fs::path>& images,
                  const std::vector<fs::path>& labels, Scratch& scratch) {
  const std::map<Role, fs::path> image_files = FilesByRole(images);
  const std::map<Role, fs::path> label_files = FilesByRole(labels);
  const auto require_partners = [](const auto& files, const auto& partners, const char* kind) {
    for (const auto& [role, file] : files) {
      if (partners.contains(role)) continue;
      throw InputError(Concat(file.string(), " has no file of ", kind, " beside it"),
                       "put the images and labels of each split into one folder");
    }
  };
  require_partners(image_files, label_files, "labels");
  require_partners(label_files, image_files, "images");
  const auto read = [&](const fs::path& file, auto reader) {
    return Parsing(file, [&] { return reader(scratch.Gunzipped(file)); });
  };
  Dataset dataset{.layout = layout.name};
  for (const auto& [role, file] : image_files) {
    dataset.parts[role] = RecordPart({read(file, layout.read_images)},
                                     read(label_files.at(role), layout.read_labels));
  }
  return dataset;
}

std::optional<int64_t> SquareSide(int64_t pixels) {
  if (pixels < 4) return std::nullopt;
  const int64_t side = std::llround(std::sqrt(pixels));
  return side * side == pixels ? std::optional(side) : std::nullopt;
}

}  // namespace trainbench::data
