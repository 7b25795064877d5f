#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/telemetry/system.h"
#include "common/base/event_loop.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

struct PythonSettings {
  // Canonical.
  std::vector<std::string> script_directories;
  std::vector<std::string> interpreters;
  std::vector<std::string> allowed_interpreters;
  std::string launcher;
  // The first interpreter that has each framework; under "python", the first that works.
  std::map<std::string, std::string> interpreter_of;
};

struct Settings {
  std::filesystem::path home;
  std::filesystem::path connection_file;
  std::filesystem::path cache;
  std::filesystem::path worker;
  std::string interface;
  PythonSettings python;
  // Without a coordinator for so long, the agent stops its workers and exits.
  double give_up_s = 600;
  // 0 stays for ever.
  double idle_exit_s = 0;
  // The command whose own agent this is.
  std::optional<pid_t> command_pid;
  // A worker that says nothing for so long is frozen.
  double silence_s = 20;
  // A worker that speaks but gets nothing done for so long is stuck.
  double stuck_s = 900;
  double collective_timeout_s = 120;
};

// What all runs of an agent share. It outlives them.
struct Site {
  EventLoop& loop;
  Settings settings;
  telemetry::System system;
  v1::Hello hello;
};

inline constexpr const char* kAdviceOnBusyGpus =
    "repeat the run when that has ended, or name a free GPU in CUDA_VISIBLE_DEVICES";

// Takes an event that lacks only its run and sequence.
using Emit = std::function<void(v1::RunEvent)>;

inline v1::Failure MakeFailure(const std::string& reason, const std::string& detail,
                               bool echo = false) {
  v1::Failure failure;
  failure.set_reason(reason);
  failure.set_detail(detail);
  failure.set_echo(echo);
  return failure;
}

inline v1::RunEvent LogEvent(const std::string& line) {
  v1::RunEvent event;
  event.set_log(line);
  return event;
}

}  // namespace trainbench::agent
