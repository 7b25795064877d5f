#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files.h"

namespace trainbench {

struct Command {
  // The first is the program, as a path or a name on PATH. No shell is involved.
  std::vector<std::string> arguments;
  // These are set on top of this process's environment.
  std::map<std::string, std::string> environment;
  // The child inherits only these descriptors of ours. Its 0 to 2 default to /dev/null.
  std::map<int, int> descriptors;
  // If it is empty, the child may use all that this process may.
  std::vector<uint32_t> cpus;
  // It is sent to the child when the spawning thread ends; 0 lets the child outlive us.
  int parent_death_signal = 0;
};

// Its entries are NAME=VALUE.
std::vector<std::string> EnvironmentOf(const Command& command);

// Starts the command as the leader of a new session. Safe beside other threads. Throws Error if
// the program cannot be started.
pid_t Spawn(const Command& command);

struct Exit {
  int code = 0;
  int signal = 0;

  bool Good() const { return code == 0 && signal == 0; }
  // Returns "exited with status 3" or "was killed by signal 9 (Killed)".
  std::string Describe() const;
};

// Returns how a child ended, if it has. It stays a zombie, so that its pid cannot be reused.
std::optional<Exit> PeekExit(pid_t pid);
// Waits for the child to end.
Exit Reap(pid_t pid);

struct Pipe {
  Pipe();
  Descriptor read;
  Descriptor write;
};

struct Captured {
  Exit exit;
  std::string out;
  std::string error;
};

// Runs the command to its end, or kills it after `timeout_s`.
Captured Capture(Command command, double timeout_s);

// Returns the calling thread's affinity mask.
std::vector<uint32_t> AllowedCpus();

// This clock serves durations and deadlines, since it ignores jumps of the wall clock.
double MonotonicSeconds();
void SleepSeconds(double seconds);

}  // namespace trainbench
