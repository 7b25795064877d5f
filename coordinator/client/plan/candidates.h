// The ways in which a job could be run, and whether each would fit. These functions are pure.
#pragma once

#include "coordinator/client/plan/hardware.h"

namespace trainbench::plan {

struct Candidate {
  const Hardware* hardware = nullptr;
  v1::RunSpec spec;
  // These two are of one rank. The first is 0 for what `run` would refuse.
  double estimated_bytes = 0, room_bytes = 0;
  bool fits = false;
  std::string why_not;  // It says why the candidate cannot be timed.
};

// Crosses the setting with the question's open lists. Where one is empty, it tries what could
// matter: each layout that differs, each power of two as the micro-batch of a --global-batch, and
// recomputation if memory is short. `hardware` must outlive the candidates.
std::vector<Candidate> CandidatesOf(const Question& question, const v1::RunSpec& setting,
                                    const Hardware& hardware);

double EstimatedBytes(const model::Model& model, const v1::RunSpec& spec);
// Sets `fits` for a rank that needs so much at its peak, and if it does not fit, `why_not`.
void JudgeMemory(Candidate& candidate, double peak_bytes);

// Returns the mean samples in a micro-batch of the rank that has most.
double MeanMicroBatch(const v1::RunSpec& spec);
// It has the batch of each of the spec's ranks.
v1::RunSpec WithBatch(v1::RunSpec spec, uint64_t micro_batch, uint32_t accumulate);

// Returns the lists with which `run` measures just this.
v1::Sweep SweepFor(const v1::RunSpec& spec, const Hardware& hardware);

}  // namespace trainbench::plan
