#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/client/analysis/record.h"

namespace trainbench::analysis {

struct Section {
  // The work, and on further lines the settings that all rows share.
  std::string heading;
  Table table;
};

// A row for each case, with its id and a column for every setting that differs among them.
Section SettingsOf(const Records& cases);

// The result of Compare() for people: a table for each work, and at the end one of the cases that
// did not end well.
std::vector<Section> Present(const Table& compared, const Table& metrics);

// A collective's figures by case_id, message size, and name: latency, algbw or busbw.
using MessageFigures = std::map<Cell, std::map<uint64_t, std::map<std::string, double>>>;
MessageFigures FiguresByMessage(const Table& metrics);

}  // namespace trainbench::analysis
