#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/telemetry/system.h"
#include "common/base/event_loop.h"
#include "common/run/vocabulary.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

using run::Reason;

struct PythonSettings {
  std::vector<std::string> script_directories;  // These paths are canonical.
  std::vector<std::string> trace_directories;   // And so are these.
  std::vector<std::string> interpreters;
  std::vector<std::string> allowed_interpreters;
  std::string launcher;
  // The first interpreter that has each framework; under "python", the first that works.
  std::map<std::string, std::string> interpreter_of;
};

// The agent's options, which main.cc describes.
struct Config {
  std::filesystem::path home;
  std::filesystem::path connection_file;
  std::filesystem::path cache;
  std::filesystem::path worker;
  std::string interface;
  PythonSettings python;
  std::optional<pid_t> command_pid;  // It is set if the agent serves one command alone.
  double give_up_s = 600;
  double idle_exit_s = 0;  // With 0, the agent stays for ever.
  double silence_s = 20;
  double stuck_s = 900;
  double collective_timeout_s = 120;
};

// What all runs of an agent share. It outlives them.
struct Context {
  EventLoop& loop;
  Config config;
  telemetry::System system;
  v1::Hello hello;
};

// Takes an event that lacks only its run and sequence.
using Emit = std::function<void(v1::RunEvent)>;

inline v1::Failure MakeFailure(Reason reason, const std::string& detail, bool echo = false) {
  v1::Failure failure;
  failure.set_reason(Name(reason));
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
