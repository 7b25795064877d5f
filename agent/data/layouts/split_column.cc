#include "agent/data/layouts/split_column.h"

#include <algorithm>

#include "agent/data/layouts/columns.h"
#include "agent/data/layouts/csv_rows.h"

namespace trainbench::data {
namespace {

// Returns the split that a column such as is_training_img marks.
Role MarkedBy(const std::string& name) {
  std::string key = ColumnKey(name);
  if (key.starts_with("is")) key.erase(0, 2);
  for (const std::string_view noun : {"img", "image", "sample", "split"}) {
    if (key.ends_with(noun)) key.erase(key.size() - noun.size());
  }
  return RoleOf(key);
}

Role RoleOfValue(const std::string& cell) {
  const std::string value = ColumnKey(cell);
  // FER2013 validates on its public test set, and tests on the private one.
  if (IsOneOf(value, {"publictest", "dev", "eval"})) return Role::kValidation;
  return value == "privatetest" ? Role::kTest : RoleOf(cell);
}

Role RoleOfCell(const std::string& name, const std::string& cell) {
  const std::string value = Lowercase(cell);
  const bool yes = IsOneOf(value, {"true", "yes", "1", "1.0"});
  if (!yes && !IsOneOf(value, {"false", "no", "0", "0.0"})) return RoleOfValue(cell);
  const Role role = MarkedBy(name);
  if (role == Role::kUnnamed || yes) return role;
  return role == Role::kTrain ? Role::kTest : Role::kTrain;
}

bool HoldsSplitValues(std::span<const Words> rows, size_t column) {
  std::set<Role> roles;
  size_t count = 0;
  for (const Words& row : rows) {
    const std::string& cell = CellOf(row, column);
    if (!IsSplitValue(cell)) continue;
    roles.insert(RoleOfValue(cell));
    ++count;
  }
  // By itself, "valid" is more often a verdict.
  if (rows.size() == 1) return count == 1 && ColumnKey(CellOf(rows[0], column)) != "valid";
  return 2 * count > rows.size() && roles.size() > 1;
}

enum class Claim : uint8_t { kNone, kNameOnly, kValues, kNameAndValue };

Claim ClaimOf(const Words& header, std::span<const Words> rows, size_t column) {
  const std::string& name = header[column];
  if (IsLabelColumn(name)) return Claim::kNone;
  const std::string key = ColumnKey(name);
  const std::string& first = CellOf(rows[0], column);
  const bool named = key.starts_with("is") || HasWord(name, {"split", "usage", "set", "subset",
                                                             "dataset", "partition", "phase"});
  if (named && RoleOfCell(name, first) != Role::kUnnamed) return Claim::kNameAndValue;
  if (HoldsSplitValues(rows, column)) return Claim::kValues;
  const auto differs = [&](const Words& row) { return CellOf(row, column) != first; };
  if (rows.size() > 1 && std::ranges::none_of(rows, differs)) return Claim::kNone;
  // Beside a column of labels, one called "train" is not that of a class.
  const Role marked = MarkedBy(name);
  const bool marks = key.starts_with("is") ? marked != Role::kUnnamed
                                           : (marked == Role::kTrain || marked == Role::kTest) &&
                                                 std::ranges::any_of(header, IsLabelColumn);
  const bool clear = key == "usage" || HasWord(name, {"split", "partition"}) ||
                     (HasWord(name, {"train"}) && HasWord(name, {"test", "val"})) ||
                     (IsOneOf(key, {"set", "subset"}) && CsvNumber(first));
  return marks || clear ? Claim::kNameOnly : Claim::kNone;
}

bool SameValue(const std::string& cell, const std::string& value) {
  if (value.empty()) return false;
  const std::optional<double> number = CsvNumber(cell);
  return Lowercase(cell) == Lowercase(value) || (number && number == CsvNumber(value));
}

}  // namespace

bool IsSplitValue(const std::string& cell) {
  return IsOneOf(ColumnKey(cell), {"train", "training", "test", "testing", "val", "valid",
                                   "validation", "dev", "eval", "publictest", "privatetest"});
}

std::optional<SplitColumn> SplitColumn::Find(const fs::path& table, const Words& header,
                                             std::span<const Words> rows, const LayoutSpec& spec) {
  if (spec.NamesSplit()) return SplitColumn(table, header, ColumnCalled(header, spec.split), spec);
  if (!spec.split.empty() || rows.empty()) return std::nullopt;
  std::vector<size_t> best;
  Claim best_claim = Claim::kNameOnly;
  for (size_t i = 0; i < header.size(); ++i) {
    const bool label = !spec.label.empty() && (ColumnKey(header[i]) == ColumnKey(spec.label) ||
                                               std::to_string(i + 1) == spec.label);
    const Claim claim = label ? Claim::kNone : ClaimOf(header, rows, i);
    if (claim > best_claim) best.clear();
    if (claim >= best_claim) best.push_back(i);
    best_claim = std::max(claim, best_claim);
  }
  if (best.empty()) return std::nullopt;
  SplitColumn column(table, header, best[0], spec);
  column.tied_columns_.assign(best.begin() + 1, best.end());
  return column;
}

Role SplitColumn::RoleIn(const Words& row, const std::string& place) {
  const std::string& cell = CellOf(row, index_);
  const std::string& name = header_[index_];
  if (!spec_->test_value.empty() && !cell.empty()) {
    Role role = SameValue(cell, spec_->val_value) ? Role::kValidation : Role::kTrain;
    if (SameValue(cell, spec_->test_value)) role = Role::kTest;
    seen_.insert(role);
    // A row that says "val" or "test" is never trained on.
    const bool held_out = RoleOfValue(cell) >= Role::kValidation;
    return role == Role::kTrain && held_out ? Role::kValidation : role;
  }
  const Role role = RoleOfCell(name, cell);
  if (role == Role::kUnnamed) {
    throw InputError(
        Concat(table_.string(), " has the split '", cell.substr(0, 40), "' in ", place,
               ", which is not train, val or test"),
        Concat(cell.empty() ? "fill it in, or pass --layout"
                            : Concat("pass --layout split=",
                                     name.empty() ? std::to_string(index_ + 1) : name,
                                     ",test=VALUE with the value of the test rows (and val=VALUE "
                                     "for validation rows), or"),
               " split=none if ", ColumnName(header_, index_), " gives no splits"));
  }
  for (const size_t other : tied_columns_) {
    if (RoleOfCell(header_[other], CellOf(row, other)) == role) continue;
    throw InputError(
        Concat(table_.string(), " gives different splits by ", ColumnName(header_, index_), " and ",
               ColumnName(header_, other), " in ", place),
        "pass --layout split=COLUMN with the one to follow, or split=none");
  }
  return role;
}

void SplitColumn::RequireNamedValues() const {
  for (const auto& [role, word, value] : {std::tuple(Role::kTest, "test", spec_->test_value),
                                          {Role::kValidation, "val", spec_->val_value}}) {
    if (value.empty() || seen_.contains(role)) continue;
    throw InputError(Concat(table_.string(), " has no row whose ", ColumnName(header_, index_),
                            " is '", value, "'"),
                     Concat("correct --layout ", word, "=VALUE"));
  }
}

}  // namespace trainbench::data
