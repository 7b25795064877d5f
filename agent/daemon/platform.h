#pragma once

#include "agent/daemon/context.h"
#include "agent/daemon/link.h"

namespace trainbench::agent {

// What the ranks of a run need to find and to trust each other.
struct RunAccess {
  std::string coordinator_address;  // The route to it shows a network that works.
  std::string secret;
};

// This agent's share of one run. Its last event is `released`, and it must live until then.
class LocalRun {
 public:
  virtual ~LocalRun() = default;
  // Starts the ranks of a run on several agents. Both methods are safe to repeat.
  virtual void Launch(const std::string& store_host, uint32_t store_port) = 0;
  virtual void Stop(const v1::Failure& why) = 0;
};

// An Agent reaches the clock, the network and processes only through these functions, so that
// tests can replace them. All calls and callbacks are made on one thread.
struct Platform {
  std::function<double()> now;
  std::function<Subscription(double seconds, std::function<void()> task)> after;
  std::function<std::string(size_t digits)> random_hex;
  std::function<void(const std::string&)> log;
  // Returns nothing if there is no connection file. Throws Error if the file is bad.
  std::function<std::optional<Connection>()> read_connection;
  std::function<std::unique_ptr<Link>(const Connection&, Link::Callbacks)> open_link;
  std::function<std::unique_ptr<LocalRun>(const v1::Assignment&, RunAccess, Emit)> start_run;
  // Returns whether a command started this agent, and is still running.
  std::function<bool()> command_is_running;
  // Is called once, when the agent has left. `error` is empty after an orderly end.
  std::function<void(const std::string& error)> exit;
};

}  // namespace trainbench::agent
