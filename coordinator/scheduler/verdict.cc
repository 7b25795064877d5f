#include "coordinator/scheduler/verdict.h"

#include "common/base/text.h"

namespace trainbench::scheduler {
namespace {

std::string Who(const ActiveRun& run, uint32_t rank) {
  return Concat("rank ", rank, " on ", run.OwnerOf(rank).node);
}

Verdict FailureOf(const ActiveRun& run, uint32_t rank) {
  const v1::RankEnded& ended = run.ended.at(rank);
  return {run::State::kFailed, ended.failure().reason(),
          Concat(Who(run, rank), ", phase ", ended.phase(), ": ", ended.failure().detail())};
}

}  // namespace

std::optional<Verdict> Judge(const ActiveRun& run, bool echoes_decide) {
  std::optional<uint32_t> echo;
  for (const auto& [rank, ended] : run.ended) {
    if (ended.has_finished()) continue;
    if (!ended.failure().echo()) return FailureOf(run, rank);
    // A timeout comes first; the others then see that rank's connections close.
    if (!echo || ended.failure().reason() == Name(run::Reason::kTimeout)) echo = rank;
  }
  const uint32_t ranks = RankCount(run.spec);
  if (!echo) {
    if (run.ended.size() < ranks) return std::nullopt;
    for (const auto& [rank, ended] : run.ended) {
      const v1::Finished& finished = ended.finished();
      if (!finished.outcome().empty())
        return Verdict{run::State::kSucceeded, finished.outcome(), finished.outcome_detail()};
    }
    return Verdict{run::State::kSucceeded};
  }
  if (!echoes_decide && run.ended.size() < ranks) return std::nullopt;
  Verdict verdict = FailureOf(run, *echo);
  // A rank that is stuck notices nothing.
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    if (run.ended.contains(rank)) continue;
    verdict.detail = Who(run, rank) + " stopped answering its peers; " + verdict.detail;
    break;
  }
  return verdict;
}

}  // namespace trainbench::scheduler
