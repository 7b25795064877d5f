// Builds the tables that are printed. Each cell is given beside the name of its column.
#pragma once

#include "coordinator/store/row_loader.h"

namespace trainbench::analysis {

struct Section {
  // Its first line names the work, and further lines the settings that all rows share.
  std::string heading;
  Table table;
};

struct NamedCell {
  template <typename Value>
  NamedCell(std::string name, const Value& value)
      : column(std::move(name)), cell(store::CellOf(value)) {}

  std::string column;
  Cell cell;
};
using NamedCells = std::vector<NamedCell>;

// Returns a row for each item, to the right of those of `table`. `describe` must name the same
// columns for all items. If there are none, it is asked about a default one, for the names.
template <typename Item, typename Describe>
Table TableOf(const std::vector<Item>& items, const Describe& describe, Table table = {}) {
  const Item blank{};
  for (const NamedCell& named : describe(items.empty() ? blank : items.front()))
    table.columns.push_back(named.column);
  table.rows.resize(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    table.rows[i].reserve(table.columns.size());
    for (const NamedCell& named : describe(items[i])) table.rows[i].push_back(named.cell);
  }
  return table;
}

inline Table ColumnsBefore(Table table, std::string_view column) {
  table.columns.resize(table.Index(column));
  for (Row& row : table.rows) row.resize(table.columns.size());
  return table;
}

inline Cell TextOrNull(const std::string& text) { return store::Text(text); }

inline double Giga(double value) { return value / 1e9; }

// Returns NULL for a value that was not measured.
template <typename Show>
Cell Shown(const std::optional<double>& value, const Show& show) {
  return value ? Cell(show(*value)) : Cell();
}

}  // namespace trainbench::analysis
