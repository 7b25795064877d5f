// Makes rows for tests, through the same loader as the program's.
#pragma once

#include "coordinator/client/analysis/cases.h"

namespace trainbench::analysis {

using Fields = std::map<std::string, Cell>;

// `shared` holds for all rows, and usual values for the fields that are still missing.
template <typename Item>
std::vector<Item> Rows(const std::vector<Fields>& rows, Fields shared = {}) {
  Table table;
  for (const std::string& name : Split(Item::kColumns, ',')) table.columns.emplace_back(Trim(name));
  for (const auto& setting : scheduler::SettingColumns()) {
    if (std::ranges::count(table.columns, setting.name) == 0)
      table.columns.emplace_back(setting.name);
  }
  const Fields usual = {{"campaign_id", "x"},
                        {"case_id", "x-c1"},
                        {"run_id", "x-r1"},
                        {"workload", "gan"},
                        {"work", "model"},
                        {"ends_by", "time"},
                        {"state", "succeeded"},
                        {"device", "cpu"},
                        {"engine", "libtorch"},
                        {"task", "train"},
                        {"tuning", "tuned"},
                        {"precision", "fp32"},
                        {"requested_precision", "fp32"},
                        {"threads", 4},
                        {"threads_per_core", 1},
                        {"rank", 0},
                        {"ranks", 1},
                        {"node_count", 1},
                        {"asked_batch", "64"},
                        {"unsteady_runs", 0},
                        {"batch_per_rank", 64},
                        {"global_batch", 64},
                        {"runs", 5},
                        {"round", 1},
                        {"log_deviation", 0.02},
                        {"node", "a"},
                        {"gpu_count", 0},
                        {"hardware", "kind"}};
  for (const std::string& column : table.columns) {
    if (usual.contains(column)) shared.emplace(column, usual.at(column));
  }
  for (Fields fields : rows) {
    fields.insert(shared.begin(), shared.end());
    Row& row = table.rows.emplace_back(table.columns.size());
    for (const auto& [column, value] : fields) row[table.Index(column)] = value;
  }
  return store::LoadRows<Item>(table);
}

// Returns one default row with these fields.
template <typename Item>
std::vector<Item> OneRow(const Fields& fields, const Fields& shared = {}) {
  return Rows<Item>(std::vector<Fields>(1, fields), shared);
}

}  // namespace trainbench::analysis
