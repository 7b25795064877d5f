#include "agent/data/layouts/raw_images.h"

#include <cmath>

#include "agent/data/files/bytes.h"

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

LabelledImages OpenRawImages(const RawImages& raw, std::vector<int64_t> labels) {
  const auto file = std::make_shared<File>(File::Open(raw.path));
  Parsing(raw.path, [&] {
    CheckShape(raw.shape);
    const uint64_t size = file->Size();
    const uint64_t first_end = raw.offset + raw.shape.Bytes();
    const uint64_t held = size < first_end ? 0 : (size - first_end) / raw.stride + 1;
    if (held < raw.count)
      throw Malformed(Concat("is cut off after ", held, " of ", raw.count, " images"));
  });
  RequireLabelForEach(raw.path, raw.count, labels.size());
  return {std::move(labels), [raw, file](size_t index) {
            Image image{raw.shape, file->Read(raw.offset + index * raw.stride, raw.shape.Bytes())};
            if (raw.planar) image = Interleaved(image);
            return image;
          }};
}

void RequireLabelForEach(const fs::path& path, size_t images, size_t labels) {
  if (images == labels) return;
  throw InputError(Concat(path.string(), " has ", images, " images for ", labels, " labels"),
                   "check that the images and labels belong together");
}

LabelledImages Concatenated(std::vector<LabelledImages> sets) {
  std::vector<int64_t> labels;
  std::vector<size_t> starts;
  for (LabelledImages& set : sets) {
    starts.push_back(labels.size());
    std::ranges::copy(std::exchange(set.labels, {}), std::back_inserter(labels));
  }
  return {std::move(labels), [starts, sets = std::move(sets)](size_t index) {
            const size_t set = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
            return sets[set].load(index - starts[set]);
          }};
}

std::optional<int64_t> SquareSide(int64_t pixels) {
  if (pixels < 4) return std::nullopt;
  const int64_t side = std::llround(std::sqrt(pixels));
  return side * side == pixels ? std::optional(side) : std::nullopt;
}

}  // namespace trainbench::data
