// Orders the candidates of a plan for a job.
#pragma once

#include "coordinator/client/analysis/recommendation.h"
#include "coordinator/client/plan/predictor.h"

namespace trainbench::plan {

struct Ranked {
  const Candidate* candidate = nullptr;
  v1::Prediction prediction;
  std::string about_checkpoints;
};

// There is a forecast for each candidate. The job may lack a size, but then has no deadline. Throws
// InputError if its size cannot be counted in samples.
std::vector<Ranked> Rank(const Question& question, const std::vector<Candidate>& candidates,
                         const std::vector<std::optional<Forecast>>& forecasts,
                         const analysis::TrainingJob& job);

// Throws InputError if the model has no such unit. It can be asked before anything is timed.
void CheckSize(const Subject& subject, const analysis::TrainingJob& job);

}  // namespace trainbench::plan
