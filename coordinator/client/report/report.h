#pragma once

#include <functional>

#include "coordinator/client/report/page.h"

namespace trainbench::report {

// The rows of the chosen campaigns, as the queries of store/evidence.h give them.
struct Material {
  Table campaigns;
  Table compared;  // Compare() of CaseFacts.
  Table explained;
  Table metrics;
  Table runs;
  Table environments;
  std::vector<analysis::Section> studies;
  Words warnings;
  // That repeat the campaigns.
  Words commands;

  using RowsOfRuns = std::function<Table(const Words& run_ids)>;
  RowsOfRuns loss;
  RowsOfRuns accuracy;
  RowsOfRuns telemetry;
};

Page ComposePage(const Material& material);

}  // namespace trainbench::report
