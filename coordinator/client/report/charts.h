#pragma once

#include "coordinator/client/report/page.h"

// Charts of whole cases. `cases` are the measured rows of Compare(), and `explained` is the result
// of Explain().
namespace trainbench::report {

// So many lines, and bars, can be told apart.
inline constexpr size_t kMostLines = 8;
inline constexpr size_t kMostBars = 20;

// "c2: tuned, threads 2" for each.
Words CaseNames(const analysis::Records& cases);

Charts SpeedUpCharts(const analysis::Records& cases);
Charts ScalingCharts(const analysis::Records& cases);
Charts CollectiveCharts(const analysis::Records& cases, const Table& metrics);
Charts SweepCharts(const analysis::Records& cases);
Charts StepCharts(const analysis::Records& cases, const Table& explained);
Charts RooflineCharts(const analysis::Records& cases, const Table& explained);

}  // namespace trainbench::report
