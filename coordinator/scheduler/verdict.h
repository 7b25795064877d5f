#pragma once

#include <optional>
#include <string>

#include "coordinator/scheduler/state.h"

namespace trainbench::scheduler {

// How a run ended.
struct Verdict {
  static Verdict Failed(run::Reason reason, std::string detail) {
    return {run::State::kFailed, Name(reason), std::move(detail)};
  }

  run::State state = run::State::kFailed;
  std::string reason;  // It is text, since an agent of a later release may know more reasons.
  std::string detail;
};

// Returns the verdict once the ranks that have ended determine it. A failure names its first cause.
// An echo, from a rank that only saw a peer die or go silent, counts only if `echoes_decide`.
std::optional<Verdict> Judge(const ActiveRun& run, bool echoes_decide);

}  // namespace trainbench::scheduler
