#include <csignal>
#include <future>
#include <iostream>

#include "agent/daemon/agent.h"
#include "agent/daemon/allocation.h"
#include "agent/daemon/python.h"
#include "agent/daemon/worker_info.h"
#include "agent/telemetry/node.h"
#include "common/base/error.h"
#include "common/base/exit.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/protocol/json.h"

namespace trainbench::agent {
namespace {

struct Arguments {
  std::string home;
  std::string connect;
  std::string cache;
  std::string worker;
  std::string name;
  std::string command;
  std::vector<std::string> tags;
  bool describe = false;
  Settings settings;
};

void Declare(Options options, Arguments& arguments) {
  Settings& settings = arguments.settings;
  options.Text("--home", "DIR", arguments.home, "Holds connection.json and this agent's spool");
  options.Text("--connect", "FILE", arguments.connect,
               "A copy of the coordinator's connection.json");
  options.Text("--cache", "DIR", arguments.cache, "Holds decoded data");
  options.Text("--name", "NAME", arguments.name, "Unique among agents; by default the host's name");
  options.List("--tag", "NAME", arguments.tags, "For --on tag=NAME; may be repeated");
  options.Text("--interface", "NAME", settings.interface,
               "The network for ranks on several nodes; by default the fastest that they share");
  options.Text("--worker", "FILE", arguments.worker,
               "Another build of trainbench-worker (default: TRAINBENCH_WORKER)");
  DeclarePythonOptions(options, settings.python);
  options.Seconds("--give-up", settings.give_up_s, "Time without a coordinator before exiting");
  options.Seconds("--idle-exit", settings.idle_exit_s, "Time without work before exiting");
  options.Seconds("--silence", settings.silence_s, "Silence after which a worker is killed");
  options.Seconds("--stuck", settings.stuck_s, "Time without progress before a worker is killed");
  options.Seconds("--collective-timeout", settings.collective_timeout_s,
                  "How long ranks wait for each other");
  options.Text("--command", "PID-ID", arguments.command,
               "Set by trainbench for an agent that serves one command alone");
  options.Flag("--describe", arguments.describe, "Print what it would offer, as JSON, and exit");
  options.Examples({"trainbench-agent --name lab1 --connect connection.json"});
}

int Serve(const Arguments& arguments) {
  signal(SIGPIPE, SIG_IGN);
  Settings settings = arguments.settings;
  settings.home = HomeDirectory(arguments.home);
  settings.cache = CacheDirectory(arguments.cache);
  settings.connection_file = ConnectionFile(settings.home);
  if (!arguments.connect.empty()) settings.connection_file = arguments.connect;
  settings.worker = WorkerProgram();
  if (!arguments.worker.empty()) settings.worker = std::filesystem::absolute(arguments.worker);
  settings.command_pid = ParseNumber<pid_t>(Split(arguments.command, '-').front());
  if (!settings.interface.empty()) AddressOfInterface(settings.interface);

  EventLoop loop;
  Site site{loop, settings, telemetry::OpenSystem()};
  v1::Hello& hello = site.hello;
  hello.set_protocol_version(kProtocolVersion);
  hello.set_version(kVersion);
  hello.set_incarnation(RandomHex(16));
  hello.set_name(ValidUtf8(arguments.name.empty() ? HostName() : arguments.name));
  for (const std::string& tag : arguments.tags) hello.add_tags(ValidUtf8(tag));
  hello.set_command_id(ValidUtf8(arguments.command));
  *hello.mutable_node() = telemetry::DescribeNode(site.system);
  DescribeNetworks(site.system, *hello.mutable_node());
  auto python = std::async(std::launch::async, FindPython, std::ref(site.settings.python));
  DescribeWorker(settings, hello);
  hello.MergeFrom(python.get());
  DescribeAllocation(hello, /*keep_name=*/!arguments.name.empty());
  if (arguments.describe) {
    std::cout << MessageToJson(hello) << '\n';
    return 0;
  }
  Agent(site).Run();
  return 0;
}

}  // namespace
}  // namespace trainbench::agent

int main(int argc, char** argv) {
  trainbench::agent::Arguments arguments;
  trainbench::ExitAtOnce(trainbench::RunProgram(
      "trainbench-agent", "Offers this machine to a coordinator, and runs its benchmarks.", argc,
      argv, [&](auto options) { Declare(options, arguments); }, [&] { return Serve(arguments); }));
}
