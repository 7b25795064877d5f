#include "agent/data/files/text_table.h"

#include <map>
#include <nlohmann/json.hpp>

#include "agent/data/files/bytes.h"
#include "agent/data/files/cells.h"

namespace trainbench::data {
namespace {

// The separator is the one that gives most of the first lines the same number of cells.
char SeparatorOf(const fs::path& path) {
  constexpr size_t kLinesToTry = 40;
  Lines lines(path, kMostRowBytes);
  Words first;
  for (std::string line; first.size() < kLinesToTry && lines.Read(line);) {
    if (!Trim(line).empty()) first.push_back(line);
  }
  char best = ',';
  size_t most = 0;
  Words cells;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    // Spaces are also padding, and parts of names.
    if (separator == ' ' && 3 * most >= first.size()) break;
    std::map<size_t, size_t> lines_by_width;
    for (const std::string& line : first) {
      if (line.find(separator) == std::string::npos) continue;
      SplitCells(line, separator, cells);
      if (cells.size() > 1 && ++lines_by_width[cells.size()] > most) {
        most = lines_by_width[cells.size()];
        best = separator;
      }
    }
  }
  return best;
}

}  // namespace

TextTable::TextTable(const fs::path& path)
    : lines_(path, kMostRowBytes),
      json_(Lowercase(path.filename().native()).find(".jsonl") != std::string::npos),
      separator_(json_ ? ',' : SeparatorOf(path)) {}

void TextTable::ParseJson(Words& cells) {
  const auto object = nlohmann::ordered_json::parse(line_, nullptr, false);
  if (!object.is_object()) throw Malformed(Concat("has no JSON object in line ", LineNumber()));
  owes_values_ = keys_.empty() && !object.empty();
  if (owes_values_) {
    for (const auto& item : object.items()) keys_.push_back(item.key());
    cells = keys_;
    return;
  }
  cells.clear();
  for (const std::string& key : keys_) {
    const auto value = object.find(key);
    if (value == object.end() || value->is_null()) {
      cells.emplace_back();
    } else if (value->is_structured()) {
      cells.emplace_back(value->is_array() ? "[...]" : "{...}");
    } else {
      cells.push_back(value->is_string() ? value->get<std::string>() : value->dump());
    }
  }
}

bool TextTable::Read(Words& cells) {
  while (owes_values_ || lines_.Read(line_)) {
    if (Trim(line_).empty()) continue;
    if (json_) {
      ParseJson(cells);
    } else {
      ReadCells(line_, lines_, separator_, cells);
    }
    if (!cells.empty()) return true;
  }
  return false;
}

}  // namespace trainbench::data
