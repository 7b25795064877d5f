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
  // The worker says that its measured part begins.
  void NoteMeasuring();
  // What a worker that has finished says of its time.
  struct Lifetime {
    double before_measuring_s = 0;
    double since_s = 0;
  };
  // Call it every kLookSeconds, and when the worker stops, continues or ends.
  void Note(const Look& look, std::optional<Lifetime> lifetime = std::nullopt);

  // Such as "paused for 10 s"; empty if it has not been.
  const std::string& Pause() const { return pause_; }

 private:
  double started_at_;
  Look last_;
  std::optional<double> held_at_;
  std::optional<double> measuring_at_;  // At the earliest.
  int heartbeats_ = 0;                  // Since the last look.
  bool beats_ = false;                  // It had begun to, before the last look.
  std::string pause_;
};

double SleptSeconds();

}  // namespace trainbench::agent
