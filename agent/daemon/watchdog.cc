#include "agent/daemon/watchdog.h"

#include "agent/daemon/thinner.h"
#include "common/base/text.h"

namespace trainbench::agent {

std::optional<v1::Failure> Watchdog::Note(const v1::WorkerEvent& event, int64_t bytes) {
  if (!Thinner::Takes(event)) allowance_bytes_ -= bytes + 64;
  if (allowance_bytes_ < 0) {
    return MakeFailure(Reason::kBadMessage,
                       "the worker wrote a flood of events; report less often");
  }
  has_spoken_ = true;
  silent_ticks_ = 0;
  if (!event.has_alive() || event.alive().progress() != progress_) stuck_ticks_ = 0;
  if (event.has_alive()) progress_ = event.alive().progress();
  return std::nullopt;
}

std::optional<v1::Failure> Watchdog::Tick(const std::string& phase, bool held) {
  allowance_bytes_ = std::min(kBurstBytes, allowance_bytes_ + kBytesPerSecond);
  const auto stalled = [](const auto&... why) {
    return MakeFailure(Reason::kNoProgress, Concat("no progress: ", why...));
  };
  // Loading LibTorch from a cold network filesystem can take minutes, before the first event.
  // In Python, an import, a load or a compilation can hold the interpreter's lock for as long.
  const bool must_speak = has_spoken_ && (!in_python_ || phase == "measure");
  if ((must_speak || held) && ++silent_ticks_ > std::max(2.0, config_.silence_s)) {
    return stalled("the worker was silent for ", config_.silence_s,
                   " s, and was killed; check that node, or raise its agent's --silence");
  }
  if (++stuck_ticks_ <= config_.stuck_s) return std::nullopt;
  if (in_python_ && phase == "setup") {
    return stalled("Python did not reach a loop over trainbench.steps in ", config_.stuck_s,
                   " s; check that there is one, or raise its agent's --stuck");
  }
  return stalled("the worker got nothing done in ", config_.stuck_s,
                 " s, and was killed; use a smaller batch, or raise its agent's --stuck");
}

}  // namespace trainbench::agent
