#include "agent/data/layouts/sparse_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "agent/data/files/bytes.h"
#include "agent/data/files/cells.h"
#include "agent/data/layouts/layout.h"

namespace trainbench::data {
namespace {

constexpr size_t kLongestLine = 1 << 28;
constexpr int64_t kMostIds = 1 << 24;  // A layer has at most so many units.
constexpr const char* kRowAdvice =
    "a row is 'LABEL,LABEL FEATURE:VALUE FEATURE:VALUE', with numbers from 0";

using Header = std::array<int64_t, 3>;

std::optional<Header> ParseHeader(std::string_view line) {
  Header header{};
  for (int64_t& count : header) {
    count = ParseNumber<int64_t>(NextWord(line)).value_or(-1);
    if (count < 0) return std::nullopt;
  }
  return NextWord(line).empty() ? std::optional(header) : std::nullopt;
}

std::optional<Header> HeaderOf(const fs::path& path) {
  constexpr size_t kLongestHeader = 1 << 16;
  std::string line;
  try {
    Lines first(path, kLongestHeader);
    while (Trim(line).empty() && first.Read(line)) {
    }
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  return ParseHeader(line);
}

bool IsSparseText(const fs::path& path) {
  // The repository's files of features alone have two counts, and a table of numbers no colon.
  return HeaderOf(path) && Head(path).find(':') != std::string::npos;
}

class Reader {
 public:
  explicit Reader(const fs::path& path) : path_(path), lines_(path, kLongestLine) {}

  SparseRows Read(Progress& progress) && {
    int64_t blank_lines = 0;
    for (std::string line; lines_.Read(line);) {
      if (Trim(line).empty()) {
        ++blank_lines;
      } else if (declared_rows_ < 0) {
        ReadHeader(line);
      } else {
        ReadRow(line);
      }
      if (lines_.Number() % 1000 == 0) {
        progress.Report(
            [&] { return Concat("read ", Rows(), " rows of ", path_.filename().string()); });
      }
    }
    if (declared_rows_ < 0) throw InputError(path_.string() + " is empty", kDamageAdvice);
    // A row with neither labels nor features is a blank line.
    if (Rows() > declared_rows_ || Rows() + blank_lines < declared_rows_) {
      throw InputError(Concat(path_.string(), " has ", Rows(), " rows, but its first line says ",
                              declared_rows_),
                       "copy it again if it is cut off, or correct that line");
    }
    return std::move(rows_);
  }

 private:
  int64_t Rows() const { return rows_.Count() + rows_.unlabelled; }

  InputError Problem(const std::string& cause) const {
    return {Concat(path_.string(), ", line ", lines_.Number(), " ", cause), kRowAdvice};
  }

  void ReadHeader(std::string_view line) {
    const auto [rows, features, labels] = ParseHeader(line).value_or(Header{});
    if (features < 1 || labels < 2 || std::max(features, labels) > kMostIds) {
      throw InputError(Concat(path_.string(), " says that it has ", features, " features and ",
                              labels, " labels"),
                       Concat("begin it with 'ROWS FEATURES LABELS', for 1 to ", kMostIds,
                              " features and from 2 to as many labels"));
    }
    declared_rows_ = rows;
    rows_.feature_count = features;
    rows_.label_count = labels;
  }

  int64_t Id(std::string_view word, const char* kind, int64_t count) const {
    const auto id = ParseNumber<int64_t>(word);
    if (id && *id >= 0 && *id < count) return *id;
    throw Problem(Concat("has the ", kind, " '", word.substr(0, 40),
                         "', but the first line allows 0 to ", count - 1));
  }

  void ReadRow(std::string_view line) {
    std::vector<int64_t> labels;
    std::string_view word = NextWord(line);
    for (; !word.empty() && word.find(':') == std::string_view::npos; word = NextWord(line)) {
      for (std::string_view label; !(label = NextWord(word, ",")).empty();) {
        labels.push_back(Id(label, "label", rows_.label_count));
      }
    }
    if (labels.empty()) {
      ++rows_.unlabelled;
      return;
    }
    for (; !word.empty(); word = NextWord(line)) {
      const size_t colon = word.find(':');
      const auto value = colon == std::string_view::npos
                             ? std::nullopt
                             : ParseNumber<double>(word.substr(colon + 1));
      if (!value || !std::isfinite(static_cast<float>(*value))) {
        throw Problem(Concat("has '", word.substr(0, 40), "' in place of a feature and its value"));
      }
      rows_.features.push_back(Id(word.substr(0, colon), "feature", rows_.feature_count));
      rows_.values.push_back(*value);
    }
    std::ranges::sort(labels);
    std::ranges::unique_copy(labels, std::back_inserter(rows_.labels));
    rows_.feature_offsets.push_back(rows_.features.size());
    rows_.label_offsets.push_back(rows_.labels.size());
  }

  const fs::path& path_;
  Lines lines_;
  int64_t declared_rows_ = -1;
  SparseRows rows_;
};

}  // namespace

void SparseRows::Append(const SparseRows& other, int64_t row) {
  const auto append = [row](auto& to, const auto& from, const std::vector<int64_t>& offsets) {
    to.insert(to.end(), from.begin() + offsets[row], from.begin() + offsets[row + 1]);
  };
  append(features, other.features, other.feature_offsets);
  append(values, other.values, other.feature_offsets);
  append(labels, other.labels, other.label_offsets);
  feature_offsets.push_back(features.size());
  label_offsets.push_back(labels.size());
}

SparseRows ReadSparseText(const fs::path& path, Progress& progress) {
  return Parsing(path, [&] { return Reader(path).Read(progress); }, kRowAdvice);
}

int64_t DeclaredRows(const fs::path& path) { return HeaderOf(path).value_or(Header{})[0]; }

Opener FindSparseText(const Folder& folder) {
  std::vector<fs::path> files = DataFiles(folder);
  const auto others = std::ranges::stable_partition(files, IsSparseText);
  const std::vector<fs::path> suspects(others.begin(), others.end());
  files.erase(others.begin(), others.end());
  if (files.empty()) return nullptr;
  // A broken file must be reported where its split would be missed.
  for (const fs::path& file : suspects) {
    if (RoleOfFile(file) != Role::kUnnamed && file.extension() == files[0].extension() &&
        std::ranges::count(files, RoleOfFile(file), RoleOfFile) == 0) {
      files.push_back(file);
    }
  }
  return [files](const Context& /*context*/) {
    return Dataset{.layout = "extreme-classification text", .sparse_files = FilesByRole(files)};
  };
}

}  // namespace trainbench::data
