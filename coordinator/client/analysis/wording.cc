#include "coordinator/client/analysis/wording.h"

#include <iomanip>

#include "common/base/ranges.h"

namespace trainbench::analysis {
namespace {

using scheduler::SettingColumn, scheduler::SettingColumns;

// Something that describes a case: a setting, what came of one, or a part of its place.
struct Attribute {
  SettingColumn column;
  std::function<Cell(const CaseRow&)> value;
  // It is left out if it always equals the attribute before it.
  bool may_repeat = false;
  // It says where a case ran, so a label has it even if it follows from the other attributes.
  bool locates = false;
  bool starts_line = false;
};

const SettingColumn kUsedPrecision = {"precision", Axis::kPrecision, "precision"};
const SettingColumn kRankBatch = {"batch_per_rank", Axis::kBatch, "batch", "batch {}"};
const SettingColumn kGivenBatch = {"given_batch", Axis::kOther, "--batch", "--batch {}"};
const SettingColumn kModules = {"modules_hash", Axis::kOther, "modules", "modules {}"};

const std::vector<Attribute>& Attributes() {
  static const std::vector<Attribute> kAttributes = [] {
    std::vector<Attribute> all;
    for (size_t i = 0; i < SettingColumns().size(); ++i) {
      const Axis axis = SettingColumns()[i].axis;
      if (axis == Axis::kPrecision) all.push_back({kUsedPrecision, &CaseRow::precision});
      if (axis == Axis::kBatch) {
        all.push_back({kGivenBatch, [](const CaseRow& row) {
                         return GivenBatch(row) == row.batch_per_rank ? Cell()
                                                                      : CellOf(GivenBatch(row));
                       }});
        all.push_back({kRankBatch, [](const CaseRow& row) { return CellOf(row.batch_per_rank); }});
      }
      all.push_back({.column = SettingColumns()[i],
                     .value = [i](const CaseRow& row) { return row.settings[i]; },
                     .may_repeat = axis == Axis::kPrecision || axis == Axis::kBatch,
                     .locates = axis == Axis::kDevice,
                     .starts_line = axis == Axis::kTask});
    }
    const auto add = [&](const char* name, const char* heading, const char* phrase,
                         Text CaseRow::* field) -> Attribute& {
      return all.emplace_back(Attribute{{name, Axis::kOther, heading, phrase}, field});
    };
    all.push_back(
        {kModules, [](const CaseRow& row) { return TextOrNull(ShortHash(row.modules_hash)); }});
    add("site", "site", "site {}", &CaseRow::site).starts_line = true;
    add("cluster", "cluster", "cluster {}", &CaseRow::cluster);
    add("partition", "partition", "partition {}", &CaseRow::partition).locates = true;
    add("node", "node", "{}", &CaseRow::node).locates = true;
    add("hardware", "hardware", "{}", &CaseRow::hardware);
    add("network", "network", "network {}", &CaseRow::network);
    add("driver_version", "driver", "driver {}", &CaseRow::driver_version);
    add("framework_version", "version", "{}", &CaseRow::framework_version);
    return all;
  }();
  return kAttributes;
}

Refs<Attribute> AttributesOf(const CaseList& cases) {
  return Where(RefsTo(Attributes()), [&](const Attribute& attribute) {
    return !attribute.may_repeat || std::ranges::any_of(cases, [&](const CaseRow* row) {
      return attribute.value(*row) != (&attribute - 1)->value(*row);
    });
  });
}

Cell Readable(const SettingColumn& column, const Cell& value) {
  if (column.axis == Axis::kSmt) return NumberOf(value) > 0 ? "hardware threads" : "cores";
  if (column.axis == Axis::kParameters) return TextOrNull(ParametersText(ParseParameters(value)));
  return value;
}

// Returns nothing for the usual value.
std::string Phrase(const SettingColumn& column, const Cell& value) {
  const std::string text = TextOf(Readable(column, value));
  if (text.empty() || text == column.usual) return "";
  std::string phrase = column.phrase;
  const size_t blank = phrase.find("{}");
  return blank == std::string::npos ? phrase : phrase.replace(blank, 2, text);
}

// Adds the form of the phrase that stands in a list.
void AddLabel(Words& labels, const SettingColumn& column, const Cell& value) {
  const std::string label = column.axis == Axis::kParameters ? TextOf(Readable(column, value))
                            : column.axis == Axis::kRanks && value == 1 ? "1 rank"
                            : column.axis == Axis::kNodes && value == 1 ? "1 node"
                                                                        : Phrase(column, value);
  if (!label.empty()) labels.push_back(label);
}

}  // namespace

std::string Heading(std::string column) {
  static const std::map<std::string, std::string> kHeadings = {
      {"campaign_id", "campaign"},
      {"job_id", "job"},
      {"macs", "multiply-adds"},
      {"macs_per_sample", "multiply-adds"},
      {"param_count", "parameters"},
      {"run_id", "run"},
      {"samples_per_s", "samples/s"},
      {"train_s", "seconds"},
      {"tokens_per_s", "tokens/s"},
      {"tokens_per_s_per_device", "per device"},
      {"mfu", "MFU"},
  };
  for (const Attribute& attribute : Attributes()) {
    if (column == attribute.column.name) return attribute.column.heading;
  }
  if (kHeadings.contains(column)) return kHeadings.at(column);
  std::ranges::replace(column, '_', ' ');
  return column;
}

Section SettingsOf(const CaseList& cases) {
  Refs<Attribute> varying;
  std::vector<Words> lines(1);  // They say what the work is, how it ran, and where.
  for (const Attribute* attribute : AttributesOf(cases)) {
    if (attribute->starts_line) lines.emplace_back();
    const std::string phrase = Phrase(attribute->column, attribute->value(*cases.front()));
    if (!AllEqual(cases, attribute->value)) {
      varying.push_back(attribute);
    } else if (!phrase.empty()) {
      lines.back().push_back(EscapeForTerminal(phrase));
    }
  }
  std::erase(lines, Words());
  std::string heading;
  for (const Words& line : lines)
    heading += heading.empty() ? Join(line, " ") : "\n" + Join(line, ", ");
  const CaseIds ids(cases);
  const auto describe = [&](const CaseRow* row) {
    NamedCells cells = {{"case", ids.Of(row)}};
    for (const Attribute* attribute : varying) {
      cells.emplace_back(attribute->column.heading,
                         Readable(attribute->column, attribute->value(*row)));
    }
    return cells;
  };
  return {heading, TableOf(cases, describe)};
}

Words GroupLabels(const std::vector<CaseList>& groups) {
  CaseList cases;
  for (const CaseList& group : groups) cases.push_back(group.front());
  Refs<Attribute> named;
  const auto named_values = [&](const CaseRow& row) {
    Row values;
    for (const Attribute* attribute : named) values.push_back(attribute->value(row));
    return values;
  };
  for (const Attribute* attribute : AttributesOf(cases)) {
    const auto agrees = [&](const CaseList& group) { return AllEqual(group, attribute->value); };
    if (agrees(cases)) continue;
    if (attribute->locates || !std::ranges::all_of(GroupBy(cases, named_values), agrees))
      named.push_back(attribute);
  }
  Words labels;
  for (const CaseList& group : groups) {
    Words own;
    for (const Attribute* attribute : named) {
      if (AllEqual(group, attribute->value))
        AddLabel(own, attribute->column, attribute->value(*group[0]));
    }
    labels.push_back(own.empty() ? *group[0]->workload : Join(own, ", "));
  }
  return labels;
}

Words Labels(const CaseList& cases) {
  return GroupLabels(Mapped(cases, [](const CaseRow* row) { return CaseList{row}; }));
}

std::map<Text, std::string> VaryingSettings(const std::vector<store::AskedRow>& asked,
                                            store::Axes shown) {
  std::vector<Words> phrases(asked.size());
  for (size_t i = 0; i < SettingColumns().size(); ++i) {
    SettingColumn column = SettingColumns()[i];
    const auto value = [&](const store::AskedRow& row) {
      return column.axis == Axis::kBatch ? Cell(row.asked_batch) : row.settings[i];
    };
    if (shown.Contains(column.axis) || AllEqual(RefsTo(asked), value)) continue;
    if (column.axis == Axis::kPrecision) column = kUsedPrecision;
    if (column.axis == Axis::kBatch) column = kRankBatch;
    if (column.axis == Axis::kData) column.phrase = "{} data";
    // Here only a flag, whose phrase has no place for a value, goes without saying.
    if (std::string_view(column.phrase).find("{}") != std::string_view::npos) column.usual = "";
    for (size_t j = 0; j < asked.size(); ++j) AddLabel(phrases[j], column, value(asked[j]));
  }
  std::map<Text, std::string> labels;
  for (size_t j = 0; j < asked.size(); ++j) labels[asked[j].case_id] = Join(phrases[j], ", ");
  return labels;
}

std::string Listed(Words words) {
  if (words.size() < 2) return Join(words, "");
  const std::string last = words.back();
  words.pop_back();
  return Join(words, ", ") + " and " + last;
}

std::string ParametersText(const std::map<std::string, std::string>& parameters) {
  Words pairs;
  for (const auto& [key, value] : parameters) pairs.push_back(Concat(key, '=', value));
  return Join(pairs, " ");
}

std::string ShortCaseId(const Text& case_id) {
  const std::string& id = *case_id;
  return id.substr(id.rfind('-') + 1);
}

RateUnit UnitOf(Work work) {
  switch (work) {
    case Work::kMatmul:
      return {"GFLOP/s", 1e-3};
    case Work::kMemory:
    case Work::kTransfer:
    case Work::kMemtest:
    case Work::kStorage:
      return {"GB/s", 1e-3};
    case Work::kModel:
    case Work::kScript:
    case Work::kCollective:
      break;
  }
  return {"samples/s"};
}

std::string RateText(Work work, double samples_per_s) {
  const RateUnit unit = UnitOf(work);
  return FormatNumber(samples_per_s * unit.scale) + " " + unit.name;
}

Cell WithInterval(const std::optional<Estimate>& estimate,
                  const std::function<std::string(double)>& show, const std::string& unit) {
  if (!estimate) return {};
  const auto& [value, interval] = *estimate;
  if (!interval) return show(value) + unit;
  return Concat(show(value), unit, " (", show(interval->low), " to ", show(interval->high), ")");
}

void AddEstimate(NamedCells& cells, const std::string& name,
                 const std::optional<Estimate>& estimate) {
  const bool bounded = estimate && estimate->interval;
  cells.emplace_back(name, estimate ? Cell(estimate->value) : Cell());
  cells.emplace_back(name + "_low", bounded ? Cell(estimate->interval->low) : Cell());
  cells.emplace_back(name + "_high", bounded ? Cell(estimate->interval->high) : Cell());
}

Cell PeakMemory(std::optional<Device> device, std::optional<double> ram_bytes,
                std::optional<double> device_bytes) {
  return Shown(device == Device::kCpu ? ram_bytes : device_bytes, FormatBytes);
}

std::string DurationText(double seconds) {
  const auto [size, unit] = seconds < 0.9995   ? std::pair(1e-3, "ms")
                            : seconds < 120    ? std::pair(1.0, "s")
                            : seconds < 7200   ? std::pair(60.0, "min")
                            : seconds < 259200 ? std::pair(3600.0, "h")
                                               : std::pair(86400.0, "days");
  const double value = seconds / size;
  return value < 999.5 ? Concat(std::setprecision(3), value, ' ', unit)
                       : Concat(FormatNumber(value), ' ', unit);
}

}  // namespace trainbench::analysis
