#pragma once

#include <string>
#include <vector>

#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/analysis/record.h"

// What follows from cases that vary one number or several. All take the rows of store::Cases.
namespace trainbench::analysis {

// A number that a sweep can vary: "batch", "threads", or a --set key.
struct Axis {
  std::string name;

  std::optional<double> Of(const Record& of_case) const;
};

// Those that take several values in these cases, of one workload.
std::vector<Axis> AxesOf(const Records& cases);

// Groups of at least two cases that differ only along these axes, sorted along the first.
std::vector<Records> Lines(const Records& cases, const std::vector<Axis>& axes);

// Sentences: the best batch and thread count, where a GPU overtakes the CPU and sparse layers
// dense ones, and the largest model that fitted.
Words SweepFindings(const Table& cases);

// For each workload swept along two axes or more, how much each moves FLOP/s.
std::vector<Section> Sensitivities(const Table& cases);

}  // namespace trainbench::analysis
