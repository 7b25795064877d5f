#pragma once

#include <optional>
#include <string>

namespace trainbench::agent {

// Tells a pause of a worker from a long step. It needs positive evidence: the kernel reports a stop
// or a freeze, the machine has slept, or the agent's own time has a gap that the worker shared.
class PauseWatch {
 public:
  static constexpr double kIntervalSeconds = 0.25;

  struct Observation {
    double now = 0;
    double slept_s = 0;      // The machine has slept for so long since it started.
    bool held = false;       // The worker is stopped or frozen.
    bool continued = false;  // It has continued after a stop, since the last observation.
  };

  explicit PauseWatch(const Observation& start) : started_at_(start.now), last_(start) {}

  // The worker sends one a second. Pass on all that wait before the next observation.
  void NoteHeartbeat(double now);
  // The worker says that its measured part begins.
  void NoteMeasuring() { measuring_at_ = measuring_at_.value_or(last_.now); }
  // It warms up again, and what it says of its time will count from its next measured part.
  void NoteWarmingUp() { measuring_at_.reset(); }
  // What a worker that has finished says of its time.
  struct Lifetime {
    double before_measuring_s = 0;
    double since_s = 0;
  };
  // Call it every kIntervalSeconds, and when the worker stops, continues or ends.
  void Note(const Observation& seen, std::optional<Lifetime> lifetime = std::nullopt);

  // Returns words such as "paused for 10 s", or an empty string if there was no pause.
  const std::string& Pause() const { return pause_; }

 private:
  double started_at_;
  Observation last_;
  std::optional<double> held_at_;
  std::optional<double> measuring_at_;  // The measured part began no earlier.
  int heartbeats_ = 0;                  // They came since the last observation.
  bool beats_ = false;                  // A heartbeat had come before any gap since then.
  std::string pause_;
};

double SleptSeconds();

}  // namespace trainbench::agent
