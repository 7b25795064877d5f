// Suggests what to measure after cases have been ranked for a job.
#pragma once

#include <set>

#include "coordinator/client/analysis/advisor.h"
#include "coordinator/client/analysis/recommendation.h"

namespace trainbench::analysis {

class JobAdvice {
 public:
  JobAdvice(Advisor& advisor, const std::vector<Ranking>& rankings);

  // Returns whether some ranking has a time for the same work.
  bool HasTimeFor(const Ranking& ranking) const;
  // Returns what would give the candidate a time, or else decide its place.
  Advice For(const Ranking& ranking, const Candidate& candidate);
  // Returns what would meet the overheads that a script's time leaves out.
  Advice ForOverheads(const Candidate& candidate);
  // Returns the advice for all candidates, or if that is none, for more nodes.
  std::vector<Advice> For(const Ranking& ranking);

 private:
  Advice ToDecide(const Candidate& candidate);
  Advice MoreRounds(const Candidate& candidate);
  Advice Stock(const Ranking& ranking);
  Advice MoreNodes(const CaseRow& row);

  Advisor& advisor_;
  std::set<Text> timed_works_, workloads_;
  bool one_size_ = true;  // All cases have the same number of ranks.
  // These are by campaign, and empty where it cannot be repeated as a whole.
  std::map<Text, Advice> more_rounds_, stock_;
};

}  // namespace trainbench::analysis
