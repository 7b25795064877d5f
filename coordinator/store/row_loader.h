// Turns the answer to a query into structs. A field is read from the column that has its name.
#pragma once

#include <optional>
#include <ostream>
#include <tuple>

#include "common/base/enum_names.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/scheduler/setting_columns.h"
#include "coordinator/store/reader.h"

// Names the fields of a struct that are read from columns.
#define TRAINBENCH_COLUMNS(...)                         \
  static constexpr const char* kColumns = #__VA_ARGS__; \
  auto Fields() { return std::tie(__VA_ARGS__); }

namespace trainbench::store {

// The text of a column, which is empty for NULL. It takes eight bytes, and copies share their
// characters, so that 100,000 rows stay small.
class Text {
 public:
  Text() = default;
  Text(const std::string& text) : cell_(text.empty() ? Cell() : Cell(text)) {}
  explicit Text(const Cell& cell)
      : cell_(cell.GetKind() == Cell::Kind::kText ? cell : Text(TextOf(cell)).cell_) {}

  const std::string& operator*() const { return *this ? cell_.Text() : kEmpty; }
  explicit operator bool() const { return cell_ != Cell(); }
  operator Cell() const { return cell_; }

  auto operator<=>(const Text& other) const = default;
  bool operator==(const Text& other) const = default;
  template <NamedEnum Enum>
  bool operator==(Enum value) const {
    return **this == Name(value);
  }
  friend std::ostream& operator<<(std::ostream& out, const Text& text) { return out << *text; }

 private:
  static inline const std::string kEmpty;
  Cell cell_;
};

// Returns an enumerator as its name, and an empty optional as NULL.
template <typename Value>
Cell CellOf(const Value& value) {
  if constexpr (NamedEnum<Value>) {
    return Name(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? CellOf(*value) : Cell();
  } else {
    return value;
  }
}

// These return false if the field cannot hold the cell. A flag is false for NULL.
template <typename Value>
bool Assign(const Cell& cell, std::optional<Value>& field) {
  if constexpr (NamedEnum<Value>) {
    field = FromName<Value>(TextOf(cell));
  } else if (const std::optional<double> number = NumberOf(cell)) {
    field = static_cast<Value>(*number);
  }
  return true;
}
template <typename Value>
bool Assign(const Cell& cell, Value& field) {
  if constexpr (std::is_same_v<Value, Text>) {
    field = Text(cell);
    return true;
  } else if constexpr (std::is_same_v<Value, std::string>) {
    field = TextOf(cell);
    return true;
  } else {
    std::optional<Value> value;
    Assign(cell, value);
    field = value.value_or(Value{});
    return value || std::is_same_v<Value, bool>;
  }
}

// A struct with a member `settings` also gets the columns of scheduler::SettingColumns(). Throws
// Error if a field that is not optional has no value.
template <typename Item>
std::vector<Item> LoadRows(const Table& table) {
  constexpr bool kHasSettings = requires(Item item) { item.settings; };
  std::vector<Item> items(table.rows.size());
  if (items.empty()) return items;
  std::vector<size_t> columns;
  for (const std::string& name : Split(Item::kColumns, ','))
    columns.push_back(table.Index(Trim(name)));
  if constexpr (kHasSettings) {
    for (const auto& setting : scheduler::SettingColumns())
      columns.push_back(table.Index(setting.name));
  }
  for (size_t i = 0; i < items.size(); ++i) {
    const Row& row = table.rows[i];
    auto column = columns.begin();
    const auto assign = [&](auto&... fields) { return (Assign(row[*column++], fields) && ...); };
    if (!std::apply(assign, items[i].Fields())) {
      throw Error("the database has a bad value of " + table.columns[*--column],
                  "restore it from an export");
    }
    if constexpr (kHasSettings) {
      items[i].settings.reserve(columns.end() - column);
      for (; column != columns.end(); ++column) items[i].settings.push_back(row[*column]);
    }
  }
  return items;
}

// A query whose answer has the columns of an Item.
template <typename Item>
struct RowQuery : Query {};

// `source` answers queries, as a client does.
template <typename Source, typename Item>
std::vector<Item> Fetch(Source& source, const RowQuery<Item>& query) {
  return LoadRows<Item>(source.Query(query));
}

}  // namespace trainbench::store
