#pragma once

#include <optional>
#include <span>
#include <string>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Returns true for "train" and "PublicTest", but not for "test tube".
bool IsSplitValue(const std::string& cell);

// The column that says which split each row of a table is in.
class SplitColumn {
 public:
  // Finds the column that the user names, or whose name or values show it. `rows` are all of them,
  // or only the first. `spec` must outlive the result. Throws UnclearColumn if the named one is
  // missing.
  static std::optional<SplitColumn> Find(const fs::path& table, const Words& header,
                                         std::span<const Words> rows, const LayoutSpec& spec);

  size_t Index() const { return index_; }
  // Throws InputError unless the row's split is clear. `place` is such as "line 3".
  Role RoleIn(const Words& row, const std::string& place);
  // Throws InputError if no row had a value that the user named.
  void RequireNamedValues() const;

 private:
  SplitColumn(fs::path table, Words header, size_t index, const LayoutSpec& spec)
      : table_(std::move(table)), header_(std::move(header)), index_(index), spec_(&spec) {}

  fs::path table_;
  Words header_;
  size_t index_;
  // Other columns that fit as well must agree with this one.
  std::vector<size_t> tied_columns_;
  const LayoutSpec* spec_;
  std::set<Role> seen_;
};

}  // namespace trainbench::data
