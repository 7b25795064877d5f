// trainbench-worker: runs one rank of one run, and times it.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "agent/worker/batch.h"
#include "agent/worker/engines/engines.h"
#include "agent/worker/run.h"
#include "common/base/files.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

constexpr const char* kUsage =
    "usage: trainbench-worker [--describe]\n"
    "The agent starts this program. It reads one line of WorkerSpec JSON from standard input, and\n"
    "writes WorkerEvent JSON lines to descriptor 3 until it is done or its input ends.\n";

// No worker outlives its agent. std::cin would hold a lock that a library's fflush() waits for.
void ExitWhenInputEnds() {
  for (char ignored = 0; TEMP_FAILURE_RETRY(read(STDIN_FILENO, &ignored, 1)) > 0;) {
  }
  std::_Exit(EXIT_FAILURE);
}

// Returns null for an engine that this build lacks, or that runs in Python.
Opener OpenerOf(run::Engine engine) {
  switch (engine) {
    case run::Engine::kLibTorch:
      if constexpr (TRAINBENCH_HAS_LIBTORCH) return libtorch::Open;
      break;
    case run::Engine::kNative:
      return native::Open;
    case run::Engine::kSlide:
      return slide::Open;
    case run::Engine::kPyTorch:
    case run::Engine::kTensorFlow:
    case run::Engine::kJax:
      break;
  }
  return nullptr;
}

Words EngineNames() {
  Words names;
  for (const run::Engine engine : AllValues<run::Engine>()) {
    if (OpenerOf(engine)) names.emplace_back(Name(engine));
  }
  return names;
}

WorkerInfo Describe() {
  WorkerInfo info{.framework_version = "no LibTorch",
                  .devices = {Name(run::Device::kCpu)},
                  .cuda_problem = "this worker was built without CUDA"};
  if constexpr (TRAINBENCH_HAS_LIBTORCH) info = libtorch::Describe();
  info.engines = EngineNames();
  return info;
}

std::unique_ptr<Framework> Open(const Spec& spec) {
  if (const Opener opener = OpenerOf(spec.engine)) return opener(spec);
  throw Failure(Reason::kUnsupported,
                UnknownNameError("engine", Name(spec.engine), EngineNames()).what(), "");
}

[[noreturn]] void Work(std::optional<int64_t> trial_batch) {
  // Otherwise Gloo's write to a dead peer would kill this rank, which would then get the blame.
  signal(SIGPIPE, SIG_IGN);
  // NCCL never flushes its log, in which the agent reads which transport it uses.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  static Events events([](const std::string& line) {
    if (!WriteAll(kEventDescriptor, line)) std::_Exit(EXIT_FAILURE);
  });
  static Run run(events, Open);
  static const std::string speaker =
      trial_batch ? Concat("the trial of a batch of ", *trial_batch) : "trainbench-worker";
  // This handler also gets the exceptions of a library's threads, such as NCCL's watchdog. Nothing
  // catches exceptions, since unwinding the stack might wait for a dead peer.
  std::set_terminate([] {
    if (!std::current_exception()) std::abort();
    try {
      std::rethrow_exception(std::current_exception());
    } catch (const std::exception& error) {
      const Failure failure = run.Explain(error);
      std::cerr << speaker << ": " << failure.what() << '\n';
      events.Send(failure);
    }
    std::_Exit(EXIT_FAILURE);
  });

  std::string spec;
  std::getline(std::cin, spec);
  std::thread(ExitWhenInputEnds).detach();
  std::thread([] {
    for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) events.Alive();
  }).detach();
  events.Send(run.Execute(spec, trial_batch));
  std::_Exit(EXIT_SUCCESS);  // Freeing a large model takes long, and serves nobody.
}

}  // namespace
}  // namespace trainbench::worker

int main(int argc, char** argv) {
  namespace worker = trainbench::worker;
  const std::string_view option = argc > 1 ? argv[1] : "";
  if (argc == 2 && (option == "--describe" || option == "--help")) {
    std::cout << (option == "--help" ? worker::kUsage : ToJson(worker::Describe()) + "\n")
              << std::flush;
    std::_Exit(EXIT_SUCCESS);
  }
  const auto trial_batch = argc == 3 && option == worker::kTrialOption
                               ? trainbench::ParseNumber<int64_t>(argv[2])
                               : std::nullopt;
  if ((argc > 1 && !trial_batch) || fcntl(worker::kEventDescriptor, F_SETFD, FD_CLOEXEC) != 0) {
    std::cerr << worker::kUsage;
    return 2;
  }
  worker::Work(trial_batch);
}
