// Suggests what to run after a step has been explained.
#pragma once

#include "coordinator/client/analysis/advisor.h"
#include "coordinator/client/analysis/explanation.h"

namespace trainbench::analysis {

class StepAdvice {
 public:
  // The steps that lack ceilings all get one command, or two if only some are of Slurm jobs.
  StepAdvice(Advisor& advisor, const std::vector<Explanation>& explained);

  Advice Next(const Explanation& step) const;

 private:
  Advisor& advisor_;
  std::map<bool, std::string> ceiling_commands_;  // The key says whether it submits jobs.
};

}  // namespace trainbench::analysis
