// The charts of a report. All but CollectiveCharts take only the cases that were measured.
#pragma once

#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/report/page.h"
#include "coordinator/store/evidence.h"

namespace trainbench::report {

using store::CaseList;

Charts SpeedUpCharts(const CaseList& cases, const analysis::ComparedCases& compared);
Charts ScalingCharts(const CaseList& cases);
Charts CollectiveCharts(const CaseList& cases, analysis::CollectiveFigures figures);
Charts SweepCharts(const CaseList& cases);
Charts StepCharts(const CaseList& cases, const analysis::ExplanationsByCase& steps);
Charts RooflineCharts(const CaseList& cases, const analysis::ExplanationsByCase& steps);

using FetchPoints = std::function<std::vector<store::PointRow>(const Words& runs, store::Quantity)>;

struct Curve {
  store::Quantity quantity = {};
  std::string name;
  std::string unit;
  double scale = 1;
};

// For each workload, draws a chart of each curve that its runs have. A case is represented by
// the last of its `runs`.
Charts CurveCharts(const CaseList& cases, const store::RunList& runs, const FetchPoints& fetch,
                   const std::vector<Curve>& curves, const std::string& x_title);

}  // namespace trainbench::report
