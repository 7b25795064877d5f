// The tables of a comparison.
#pragma once

#include "coordinator/client/analysis/comparison.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

// Returns the table for JSON and CSV. `cases` is the answer from which the cases were loaded.
Table Tabulate(const ComparedCases& compared, Table cases);

// Returns the tables for people: one for each work, and at the end one of the cases that did not
// end well.
std::vector<Section> Present(const ComparedCases& compared,
                             const std::vector<store::MetricRow>& metrics);

// What a collective reached with one size of message.
struct MessageFigures {
  std::optional<double> latency_s, algorithm_bytes_per_s, bus_bytes_per_s;
};
// They are by the id of the case, and then by the size.
using CollectiveFigures = std::map<Text, std::map<uint64_t, MessageFigures>>;
CollectiveFigures FiguresByMessage(const std::vector<store::MetricRow>& metrics);

}  // namespace trainbench::analysis
