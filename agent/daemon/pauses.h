#pragma once

#include <optional>
#include <string>

namespace trainbench::agent {

// Tells a pause of a worker from a long step. It needs positive evidence: the kernel's word on a
// stop or a freeze, the machine's sleep, or a gap in the agent's own time that the worker shared.
class PauseWatch {
 public:
  static constexpr double kLookSeconds = 0.25;

  struct Look {
    double now = 0;
    // How long the machine has slept since it started.
    double slept_s = 0;
    // The worker is stopped or frozen.
    bool held = false;
    // It was stopped, and has been continued since the last look.
    bool continued = false;
  };

  explicit PauseWatch(const Look& start) : started_at_(start.now), last_(start) {}

  // The worker sends one a second. Pass on all that wait before the next look.
  void NoteHeartbeat();
  // Call it every kLookSeconds, and when the worker stops, continues or ends. `lifetime_s` is for
  // how long a worker that has finished says that it ran.
  void Note(const Look& look, std::optional<double> lifetime_s = std::nullopt);

  // Such as "paused for 10 s"; empty if it has not been.
  const std::string& Pause() const { return pause_; }

 private:
  double started_at_;
  Look last_;
  std::optional<double> held_at_;
  int heartbeats_ = 0;  // Since the last look.
  bool beats_ = false;  // It had begun to, before the last look.
  std::string pause_;
};

double SleptSeconds();

}  // namespace trainbench::agent
