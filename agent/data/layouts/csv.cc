#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "agent/data/files/bytes.h"
#include "agent/data/layouts/csv_rows.h"
#include "agent/data/layouts/records.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

constexpr const char* kAdvice =
    "each row needs a class number and the pixels of a square grey image, from 0 to 255";

struct Columns {
  size_t count = 0;
  std::optional<size_t> label;
  std::vector<size_t> pixels;
};

bool IsOneOf(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

std::string WithoutDigits(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return name;
}

Columns ColumnsOf(const CsvRows& rows) {
  const std::vector<std::string>& header = rows.Header();
  Columns columns{.count = header.empty() ? rows.Cells().size() : header.size()};
  for (size_t i = 0; i < columns.count; ++i) {
    const std::string name = header.empty() ? "pixel" : header[i];
    if (!columns.label && IsOneOf(name, {"label", "labels", "class", "target", "digit", "y"})) {
      columns.label = i;
    } else if (!IsOneOf(name, {"", "id", "imageid", "index", "unnamed: 0"})) {
      columns.pixels.push_back(i);
    }
  }
  std::vector<size_t>& pixels = columns.pixels;
  if (!columns.label && SquareSide(std::ssize(pixels) - 1)) {
    const bool last = !header.empty() &&
                      WithoutDigits(header[pixels[0]]) == WithoutDigits(header[pixels[1]]) &&
                      WithoutDigits(header[pixels[0]]) != WithoutDigits(header[pixels.back()]);
    columns.label = last ? pixels.back() : pixels.front();
    std::erase(pixels, *columns.label);
  }
  if (header.empty() || pixels.empty()) return columns;
  // Pixels are the many columns whose names differ only in a number; others are remarks.
  const std::string stem = WithoutDigits(header[pixels[pixels.size() / 2]]);
  std::vector<size_t> alike = pixels;
  std::erase_if(alike, [&](size_t i) { return WithoutDigits(header[i]) != stem; });
  if (SquareSide(std::ssize(alike)) && 2 * alike.size() > pixels.size()) {
    // Tools that sort columns by name put pixel10 before pixel2.
    std::ranges::stable_sort(alike, NaturalLess,
                             [&](size_t i) -> std::string_view { return header[i]; });
    pixels = alike;
  }
  return columns;
}

int64_t WholeCell(const CsvRows& rows, size_t column, double most) {
  const std::string_view cell = rows.Cells()[column];
  const std::optional<double> value = CsvNumber(cell);
  if (value && *value >= 0 && *value <= most && *value == std::floor(*value))
    return static_cast<int64_t>(*value);
  throw Malformed(Concat("has '", cell.substr(0, 40), "' in line ", rows.LineNumber(), ", column ",
                         column + 1));
}

// Nothing for a table without labels.
std::optional<Part> ReadTable(const fs::path& path, Scratch& scratch, Progress& progress) {
  CsvRows rows(path);
  if (rows.Cells().empty()) throw Malformed("has no rows of pixels");
  const Columns columns = ColumnsOf(rows);
  const std::optional<int64_t> side = SquareSide(std::ssize(columns.pixels));
  if (!side) throw Malformed(Concat("has ", columns.count, " columns"));
  if (!columns.label) return std::nullopt;

  const File pixels = File::Create(scratch.NewPath(path));
  std::vector<int64_t> labels;
  std::string image;
  const size_t needed = std::max(*columns.label, std::ranges::max(columns.pixels)) + 1;
  for (; !rows.Cells().empty(); rows.Next()) {
    if (rows.Cells().size() < needed || rows.Cells().size() > columns.count) {
      throw Malformed(Concat("has ", rows.Cells().size(), " values in line ", rows.LineNumber(),
                             ", not ", columns.count));
    }
    image.clear();
    for (const size_t column : columns.pixels)
      image += static_cast<char>(WholeCell(rows, column, 255));
    pixels.Write(labels.size() * image.size(), image);
    labels.push_back(WholeCell(rows, *columns.label, INT32_MAX));
    progress.Report([&] {
      return Concat("reading line ", rows.LineNumber(), " of ", path.filename().string());
    });
  }
  const Records records{.path = pixels.Path(),
                        .stride = image.size(),
                        .count = labels.size(),
                        .shape = {1, *side, *side}};
  return RecordPart({records}, std::move(labels));
}

// Narrow tables beside a data set are notes or results.
bool HoldsPixels(const fs::path& path) {
  constexpr int64_t kLeastSide = 8;
  try {
    const CsvRows rows(path);
    return !rows.Cells().empty() && SquareSide(std::ssize(ColumnsOf(rows).pixels)) >= kLeastSide;
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

Opener FindCsv(const Folder& folder) {
  std::vector<fs::path> tables;
  std::vector<fs::path> suspects;
  for (const fs::path& file : DataFiles(folder)) {
    const std::vector<std::string> words = WordsOf(file.filename().native());
    if (HoldsPixels(file)) {
      tables.push_back(file);
    } else if (std::ranges::count(words, "csv") + std::ranges::count(words, "tsv") > 0) {
      suspects.push_back(file);
    }
  }
  // A broken table must be reported where it is all there is, or a split that would be missed.
  const std::vector<fs::path> sound = tables;
  for (const fs::path& file : suspects) {
    const Role role = RoleOf(file.filename().native());
    const auto same_role = [&](const fs::path& other) {
      return RoleOf(other.filename().native()) == role;
    };
    const bool alone = folder.files.size() == 1 && folder.folders.empty();
    if (alone ||
        (!sound.empty() && role != Role::kUnnamed && std::ranges::none_of(sound, same_role)))
      tables.push_back(file);
  }
  if (tables.empty()) return nullptr;
  return [tables](Scratch& scratch, Progress& progress) {
    Dataset dataset{.layout = "CSV"};
    for (const auto& [role, file] : FilesByRole(tables)) {
      if (auto part = Parsing(file, [&] { return ReadTable(file, scratch, progress); }, kAdvice)) {
        dataset.parts[role] = std::move(*part);
      } else if (role == Role::kTrain || tables.size() == 1) {
        throw InputError(file.string() + " has no column of labels", kAdvice);
      } else {
        dataset.warnings.push_back(file.string() + " is left out, because it has no labels");
      }
    }
    return dataset;
  };
}

}  // namespace trainbench::data
