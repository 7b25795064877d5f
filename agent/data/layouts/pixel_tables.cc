#include "agent/data/layouts/pixel_tables.h"

#include <cmath>

#include "agent/data/files/bytes.h"
#include "agent/data/layouts/csv_rows.h"
#include "agent/data/layouts/raw_images.h"

namespace trainbench::data {

int64_t WholeCell(std::string_view cell, double most, uint64_t line, size_t column) {
  const std::optional<double> value = CsvNumber(cell);
  if (value && *value >= 0 && *value <= most && *value == std::floor(*value))
    return static_cast<int64_t>(*value);
  throw Malformed(Concat("has '", cell.substr(0, 40), "' in line ", line, ", column ", column + 1));
}

void PixelRows::Add(const fs::path& path, uint64_t line, Role role, const std::string& image,
                    int64_t label) {
  if (!splits_.contains(role))
    splits_.emplace(role, Rows{File::Create(context_.scratch.NewPath(path)), image.size()});
  Rows& split = splits_.at(role);
  if (image.size() != split.pixels)
    throw Malformed(Concat("has ", image.size(), " pixels in line ", line, ", not ", split.pixels));
  split.file.Write(split.labels.size() * image.size(), image);
  split.labels.push_back(label);
  context_.progress.Report(
      [&] { return Concat("reading line ", line, " of ", path.filename().string()); });
}

std::map<Role, LabelledImages> PixelRows::Splits() && {
  std::map<Role, LabelledImages> splits;
  for (auto& [role, split] : splits_) {
    const int64_t side = *SquareSide(split.pixels);
    const RawImages raw{.path = split.file.Path(),
                        .stride = split.pixels,
                        .count = split.labels.size(),
                        .shape = {1, side, side}};
    splits[role] = OpenRawImages(raw, std::move(split.labels));
  }
  return splits;
}

}  // namespace trainbench::data
