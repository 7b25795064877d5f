// Chooses the short runs from which candidates are predicted. These functions are pure.
#pragma once

#include "coordinator/client/plan/candidates.h"

namespace trainbench::plan {

struct Probe {
  const Hardware* hardware = nullptr;
  v1::RunSpec spec;  // Its field `probe` is the key.
  uint32_t repeat = 1;

  const std::string& Key() const { return spec.probe(); }
};

struct ModelProbe {
  Probe probe;
  const Cut* cut = nullptr;
  double batch_weight = 1;  // Its part in interpolating the candidate's micro-batch.
};

// What one candidate rests on.
struct Basis {
  // They have its layout on the fewest nodes that show it, and at most two micro-batches.
  std::vector<ModelProbe> models;
  // These are the collectives for the nodes beyond those.
  std::vector<Probe> links;
};

// Returns a basis for each candidate, which is empty if it has a `why_not`. It gives one to those
// that need more nodes for their probes than there are. Candidates share as many probes as can be.
std::vector<Basis> ChooseProbes(const Question& question, std::vector<Candidate>& candidates);

// Returns the smallest run that shows a node of that hardware to the setting's engine.
Probe SurveyProbe(const Hardware& hardware, const v1::RunSpec& setting);

// The bytes of a link's first message, whose time is its latency.
inline constexpr uint64_t kTinyMessage = 4096;

}  // namespace trainbench::plan
