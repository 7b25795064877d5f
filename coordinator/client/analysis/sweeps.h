// What follows from cases that vary one number or several.
#pragma once

#include "coordinator/client/analysis/cases.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

// A number that a sweep can vary: the batch of a rank, the threads, or a key of --set.
struct Dimension {
  std::string name;
  Axis axis = Axis::kParameters;

  std::optional<double> ValueIn(const CaseRow& row) const;
  bool IsSparsity() const { return name == "sparsity"; }
  auto operator<=>(const Dimension&) const = default;
};

// Returns those that take several values in these cases, which are of one workload.
std::vector<Dimension> DimensionsOf(const CaseList& cases);

// Returns groups of at least two cases that differ only in these, each sorted by the first.
std::vector<CaseList> Lines(const CaseList& cases, const std::vector<Dimension>& dimensions);

// Returns sentences on the best batch, thread count and number of workers, on where a GPU overtakes
// the CPU and sparse layers dense ones, and on the largest model that fitted.
Words SweepFindings(const CaseList& cases);

// For each workload that was swept in two dimensions or more, says how much each moves FLOP/s.
std::vector<Section> Sensitivities(const CaseList& cases);

}  // namespace trainbench::analysis
