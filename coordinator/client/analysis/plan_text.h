// Puts a plan into tables and words, all of which say that it is predicted.
#pragma once

#include "coordinator/client/analysis/tables.h"
#include "coordinator/statistics/statistics.h"

namespace trainbench::v1 {
class Plan;
class Prediction;
}  // namespace trainbench::v1

namespace trainbench::analysis {

// Returns the table for JSON and CSV.
Table Tabulate(const v1::Plan& plan);
// Returns the predictions that have a place, and then the others.
std::vector<Section> Present(const v1::Plan& plan);

// Says what was extrapolated for the first place, and what its time leaves out.
Words AboutPlan(const v1::Plan& plan);
// Compares a verified prediction with its measurement.
std::string VerificationText(const v1::Prediction& verified);

// Returns tokens per second, or for a model without tokens samples per second.
std::optional<Estimate> RateOf(const v1::Prediction& prediction);
const char* RateName(const v1::Plan& plan);
// Names a prediction by the settings in which the plan's differ, as in "zero3, batch 2". It leaves
// out those that are `shown` elsewhere.
std::string LabelOf(const v1::Prediction& prediction, const v1::Plan& plan,
                    const Words& shown = {});

}  // namespace trainbench::analysis
