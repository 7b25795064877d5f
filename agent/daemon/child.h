#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "agent/daemon/log.h"
#include "common/base/event_loop.h"
#include "common/base/process.h"

namespace trainbench::agent {

// Supervises a process and all that it starts. They die with the agent, and memory stays bounded
// whatever they write. Use it on the loop's thread. Its callbacks must not destroy it.
class Child {
 public:
  static constexpr size_t kMostEventBytes = 1 << 20;

  struct Callbacks {
    // Gets each line of the event descriptor, or only the start of one that is too long.
    std::function<void(std::string_view)> event;
    // Gets each line of the other output that BoundedLog keeps.
    std::function<void(const std::string&)> log;
    // Is called last. The process stays a zombie until this object goes.
    std::function<void(const Exit&)> exit;
    // If set, it sees each line of that output first, and returns true to keep it out of the log.
    std::function<bool(std::string_view)> consume;
    // If set, it is called whenever the process may have stopped, continued or ended.
    std::function<void()> changed;
  };

  // The process's standard input yields `input` and then stays open. Throws Error if it cannot
  // start.
  Child(EventLoop& loop, Command command, int event_descriptor, std::string input,
        Callbacks callbacks);
  ~Child();

  pid_t Pid() const { return pid_; }
  void Kill() const;
  // Sends SIGTERM, and kills the process a second later.
  void Terminate();
  // Returns whether a signal such as SIGSTOP has stopped the process.
  bool Stopped() const;
  // Returns whether it has continued after such a stop, since the last call.
  bool WasContinued() const;

  // Delivers the output that was written before the event at hand.
  void CatchUpWithLog() { Drain(log_); }
  // Delivers the events that wait. Do not call it from the `event` callback.
  void CatchUpWithEvents() { Drain(events_); }
  std::string LastOutput() const { return kept_.LastOutput(); }

 private:
  struct Stream {
    Descriptor pipe;
    size_t most_bytes;  // A longer line loses its middle.
    std::function<void(std::string_view line, bool cut)> deliver;
    std::string line;
    bool cut = false;
    Subscription reader;
  };

  // Returns false once nothing more is waiting.
  bool Read(Stream& stream);
  void Drain(Stream& stream);
  void WriteInput();
  void CheckExit();

  EventLoop& loop_;
  Callbacks callbacks_;
  Subscription exit_watch_;
  pid_t pid_ = 0;
  Descriptor input_pipe_;
  std::string input_;
  Subscription input_retry_;
  Subscription grace_;
  Stream events_{.pipe = Descriptor(), .most_bytes = kMostEventBytes};
  Stream log_{.pipe = Descriptor(), .most_bytes = BoundedLog::kMostLineBytes};
  BoundedLog kept_{callbacks_.log};
};

}  // namespace trainbench::agent
