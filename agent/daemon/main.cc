#include <unistd.h>

#include <csignal>
#include <future>
#include <iostream>

#include "agent/daemon/agent.h"
#include "agent/daemon/hello.h"
#include "agent/daemon/python.h"
#include "agent/daemon/supervisor.h"
#include "agent/telemetry/node.h"
#include "common/base/error.h"
#include "common/base/exit.h"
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
  Config config;
};

void Declare(Options options, Arguments& arguments) {
  Config& config = arguments.config;
  options.Text("--home", "DIR", arguments.home,
               "The folder with connection.json and this agent's spool");
  options.Text("--connect", "FILE", arguments.connect,
               "A copy of the coordinator's connection.json");
  options.Text("--cache", "DIR", arguments.cache, "The folder for decoded data");
  options.Text("--name", "NAME", arguments.name,
               "A name that no other agent has (default: the host's name)");
  options.List("--tag", "NAME", arguments.tags,
               "A tag by which --on tag=NAME can choose this agent; may be repeated");
  options.Text("--interface", "NAME", config.interface,
               "The network for ranks on several nodes; by default the fastest that they share");
  options.Text("--worker", "FILE", arguments.worker,
               "Another build of trainbench-worker (default: TRAINBENCH_WORKER)");
  DeclarePythonOptions(options, config.python);
  options.Seconds("--give-up", config.give_up_s, "Time without a coordinator before exiting");
  options.Seconds("--idle-exit", config.idle_exit_s, "Time without work before exiting");
  options.Seconds("--silence", config.silence_s, "Silence after which a worker is killed");
  options.Seconds("--stuck", config.stuck_s, "Time without progress before a worker is killed");
  options.Seconds("--collective-timeout", config.collective_timeout_s,
                  "How long ranks wait for each other");
  options.Text("--command", "PID-ID", arguments.command,
               "Set by trainbench for an agent that serves one command alone");
  options.Flag("--describe", arguments.describe, "Print what it would offer, as JSON, and exit");
  options.Examples({"trainbench-agent --name lab1 --connect connection.json"});
}

// Returns when the agent has left. Throws Error if it was refused or gave up on its coordinator.
void RunAgent(const Context& context) {
  EventLoop& loop = context.loop;
  std::string error;
  const Platform platform{
      .now = MonotonicSeconds,
      .after = std::bind_front(&EventLoop::After, &loop),
      .random_hex = RandomHex,
      .log = Log,
      .read_connection = [&] { return ReadConnection(context.config.connection_file); },
      .open_link = std::bind_front(OpenGrpcLink, std::ref(loop)),
      .start_run =
          [&](const auto&... run) { return std::make_unique<Supervisor>(context, run...); },
      .command_is_running = [&] { return getppid() == context.config.command_pid; },
      .exit =
          [&](const std::string& why) {
            error = why;
            loop.Stop();
          }};
  Agent agent(context.config, context.hello, platform);
  const std::string& job = context.hello.allocation().job_id();
  const Subscription stop = loop.OnSignal({SIGTERM, SIGINT, SIGHUP}, [&] {
    agent.Leave(job.empty() ? "the agent was told to stop" : "Slurm is ending job " + job, true);
  });
  // Slurm signals the workers too, and this is a signal that they ignore.
  const Subscription drain = loop.OnSignal({SIGURG}, [&] { agent.Drain(); });
  loop.Run();
  if (!error.empty()) throw Error(error, "");
}

int Serve(const Arguments& arguments) {
  signal(SIGPIPE, SIG_IGN);
  Config config = arguments.config;
  config.home = HomeDirectory(arguments.home);
  config.cache = CacheDirectory(arguments.cache);
  config.connection_file = ConnectionFile(config.home);
  if (!arguments.connect.empty()) config.connection_file = arguments.connect;
  config.worker = WorkerProgram();
  if (!arguments.worker.empty()) config.worker = std::filesystem::absolute(arguments.worker);
  config.command_pid = ParseNumber<pid_t>(Split(arguments.command, '-').front());
  if (!config.interface.empty()) AddressOfInterface(config.interface);

  EventLoop loop;
  Context context{loop, config, telemetry::OpenSystem()};
  v1::Hello& hello = context.hello;
  hello.set_protocol_version(kProtocolVersion);
  hello.set_version(kVersion);
  hello.set_incarnation(RandomHex(16));
  hello.set_name(ValidUtf8(arguments.name.empty() ? HostName() : arguments.name));
  for (const std::string& tag : arguments.tags) hello.add_tags(ValidUtf8(tag));
  hello.set_command_id(ValidUtf8(arguments.command));
  *hello.mutable_node() = telemetry::DescribeNode(context.system);
  DescribeNetworks(context.system, *hello.mutable_node());
  auto python = std::async(std::launch::async, FindPython, std::ref(context.config.python));
  DescribeWorker(config, hello);
  hello.MergeFrom(python.get());
  DescribeAllocation(hello, /*keep_name=*/!arguments.name.empty());
  if (arguments.describe) {
    std::cout << MessageToJson(hello) << '\n';
  } else {
    RunAgent(context);
  }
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
