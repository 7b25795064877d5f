#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "agent/daemon/log.h"
#include "common/base/event_loop.h"
#include "common/base/process.h"

namespace trainbench::agent {

// A supervised process, with all that it starts. It dies with the agent. Whatever it writes,
// memory stays bounded. For the loop's thread; the callbacks must not destroy it.
class Child {
 public:
  static constexpr size_t kMostEventBytes = 1 << 20;

  struct Callbacks {
    // One line of its event descriptor. One that is too long arrives as its first bytes.
    std::function<void(std::string_view)> event;
    // One line of its other output, as far as BoundedLog keeps it.
    std::function<void(const std::string&)> log;
    // The last callback. The process stays a zombie until this object goes.
    std::function<void(const Exit&)> exit;
    // If set, it sees each line of that output first, and returns true to keep it out of the log.
    std::function<bool(std::string_view)> consume;
    // If set, it is called whenever the process may have stopped, continued or ended.
    std::function<void()> changed;
  };

  // Its standard input yields `input` and then stays open. Throws Error if it cannot start.
  Child(EventLoop& loop, Command command, int event_descriptor, std::string input,
        Callbacks callbacks);
  ~Child();

  pid_t Pid() const { return pid_; }
  void Kill() const;
  // Gives it a second to clean up first.
  void Terminate();
  // By a signal such as SIGSTOP.
  bool Stopped() const;
  // Whether it has gone on after such a stop, since the last call.
  bool WasContinued() const;

  // Delivers the output that was written before the event at hand.
  void CatchUpWithLog() { Drain(log_); }
  // Delivers the events that wait. Not for use within a callback of theirs.
  void CatchUpWithEvents() { Drain(events_); }
  std::string LastWords() const { return kept_.LastWords(); }

 private:
  struct Stream {
    Descriptor pipe;
    // Of a longer line, the middle is left out.
    size_t most_bytes;
    std::function<void(std::string_view line, bool cut)> deliver;
    std::string line;
    bool cut = false;
    Subscription reader;
  };

  // False once nothing more is waiting.
  bool Read(Stream& stream);
  void Drain(Stream& stream);
  void OnLog(std::string_view line, bool cut);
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
  Stream events_;
  Stream log_;
  BoundedLog kept_{callbacks_.log};
};

}  // namespace trainbench::agent
