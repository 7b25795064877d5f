#include "agent/data/json.h"

#include <nlohmann/json.hpp>

#include "common/run/vocabulary.h"

namespace trainbench::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shape, channels, height, width)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prepared, source, location, layout, fingerprint, shape,
                                   class_names, train, test, channel_means, warnings, features,
                                   labels, sparse_file_bytes, understanding, left_out, token_bytes)

namespace {

using nlohmann::json;

// File names need not be UTF-8.
std::string Line(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

json SplitOf(const fs::path& folder, const std::string& split, int64_t samples) {
  return {{"samples", samples},
          {"inputs", (folder / InputsFile(split)).string()},
          {"labels", (folder / LabelsFile(split)).string()}};
}

json SplitOf(const TokenSplit& split, int token_bytes) {
  return {{"samples", split.samples},
          {"inputs", split.file},
          {"input_offsets", split.list},
          {"token_bytes", token_bytes},
          {"token_offset", split.offset}};
}

}  // namespace

std::string ToRecord(const Prepared& prepared) { return Line(prepared); }

std::optional<Prepared> ReadRecord(const fs::path& path) {
  try {
    // Earlier releases' records lack these.
    json fields = {{"understanding", ""}, {"left_out", 0}, {"token_bytes", 0}};
    fields.update(json::parse(ReadFile(path).value_or("")));
    return fields.get<Prepared>();
  } catch (const json::exception&) {
    return std::nullopt;
  }
}

std::string ProgressEvent(const std::string& text) { return Line({{"progress", text}}); }

std::string PreparedEvent(const Prepared& prepared, const fs::path& folder) {
  const Shape& shape = prepared.shape;
  json data = {{"fingerprint", prepared.fingerprint},
               {"classes", prepared.Classes()},
               {"shape", {shape.channels, shape.height, shape.width}},
               {"train", SplitOf(folder, "train", prepared.train)},
               {"warnings", prepared.warnings},
               {"understanding", prepared.understanding}};
  if (prepared.test > 0) data["test"] = SplitOf(folder, "test", prepared.test);
  if (prepared.features > 0) {
    data.erase("shape");
    data["features"] = prepared.features;
    for (const char* split : {"train", "test"}) {
      for (const char* field : {"values", "input_offsets", "label_offsets"}) {
        if (data.contains(split)) data[split][field] = (folder / SparseFile(split, field)).string();
      }
    }
  }
  if (prepared.token_bytes > 0) {
    data["tokens"] = true;
    data["shape"] = json::array({prepared.length});
    data["train"] = SplitOf(prepared.train_split, prepared.token_bytes);
    if (prepared.test > 0) data["test"] = SplitOf(prepared.test_split, prepared.token_bytes);
  }
  return Line({{"prepared", data}});
}

std::string FailureEvent(const std::string& detail) {
  return Line({{"failure", {{"reason", Name(run::Reason::kBadData)}, {"detail", detail}}}});
}

}  // namespace trainbench::data
