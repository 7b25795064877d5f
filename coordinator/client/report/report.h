#pragma once

#include "coordinator/client/report/charts.h"
#include "coordinator/client/report/health_chapter.h"
#include "coordinator/client/report/plan_chapter.h"

namespace trainbench::report {

// All that is known of the chosen campaigns.
struct Material {
  std::vector<store::CampaignRow> campaigns;
  std::vector<v1::Plan> plans;
  std::vector<store::MetricRow> metrics;
  std::vector<store::EnvironmentRow> environments;
  store::RunList runs;
  analysis::ComparedCases compared;
  std::vector<analysis::Explanation> explained;
  std::vector<analysis::Section> studies;
  Words warnings;
  Words commands;  // They repeat the campaigns.
  FetchPoints points;
  // These are each node's latest verdicts, and all that led up to them.
  analysis::Verdicts health, checks;
};

Page ComposePage(const Material& material);

}  // namespace trainbench::report
