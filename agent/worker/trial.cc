#include "agent/worker/trial.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "agent/worker/events.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

// Passes the trial's progress on as this process's, and returns its last event.
json Follow(int descriptor) {
  json last = json::object(), alive;
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = TEMP_FAILURE_RETRY(read(descriptor, buffer.data(), buffer.size()))) > 0;) {
    text.append(buffer.data(), count);
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1)) {
      last = json::parse(text.substr(0, end));
      if (last.contains("alive") && std::exchange(alive, last) != last) NoteProgress();
    }
  }
  return last;
}

}  // namespace

std::optional<Failure> TryInFreshProcess(const std::string& spec_json, int64_t global_batch) {
  Pipe input, events;
  const pid_t pid = Spawn({.arguments = {std::filesystem::read_symlink("/proc/self/exe"),
                                         kTrialOption, Concat(global_batch)},
                           .descriptors = {{STDIN_FILENO, input.read.Get()},
                                           {STDOUT_FILENO, STDOUT_FILENO},
                                           {STDERR_FILENO, STDERR_FILENO},
                                           {kEventDescriptor, events.write.Get()}},
                           .parent_death_signal = SIGKILL});
  input.read = Descriptor();
  events.write = Descriptor();
  WriteAll(input.write.Get(), spec_json + "\n");
  const json last = Follow(events.read.Get());
  const Exit exit = Reap(pid);
  NoteProgress();
  if (last.contains("finished")) return std::nullopt;
  if (!last.contains("failure"))
    return Failure("worker_exited", "its trial " + exit.Describe(), "");
  return Failure(last["failure"].value("reason", ""), last["failure"].value("detail", ""), "");
}

}  // namespace trainbench::worker
