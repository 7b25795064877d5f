#include "coordinator/client/connection/own_agent.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace trainbench::cli {

namespace fs = std::filesystem;

fs::path LocalLogFile(const fs::path& home) { return home / "coordinator.log"; }

Descriptor OpenLocalLog(const fs::path& home) {
  const fs::path file = LocalLogFile(home);
  std::error_code absent;
  const bool large = fs::file_size(file, absent) > (1 << 20);
  Descriptor log(
      open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (large ? O_TRUNC : 0), 0666));
  if (!log) throw SystemError("write " + file.string());
  return log;
}

std::string LastLocalLogLine(const fs::path& home) {
  return Split(Trim(ReadFile(LocalLogFile(home)).value_or("")), '\n').back();
}

std::vector<std::string> AgentPermissions(const v1::CampaignRequest& request) {
  std::set<std::string> arguments;
  for (const auto& [name, script] : request.scripts()) {
    arguments.insert("--allow-scripts=" + fs::path(script.path()).parent_path().string());
    if (!script.module().empty()) arguments.insert("--allow-scripts=" + script.directory());
  }
  for (const v1::Sweep& sweep : request.sweeps()) {
    if (!sweep.python().empty()) arguments.insert("--allow-python=" + sweep.python());
    if (!sweep.trace().empty())
      arguments.insert("--allow-traces=" + fs::path(sweep.trace()).parent_path().string());
  }
  return {arguments.begin(), arguments.end()};
}

OwnAgent::OwnAgent(fs::path home, std::vector<std::string> arguments)
    : home_(std::move(home)),
      arguments_(std::move(arguments)),
      command_id_(Concat(getpid(), '-', RandomHex(16))) {
  arguments_.insert(arguments_.begin(),
                    {SiblingProgram("trainbench-agent"), "--home", home_, "--command", command_id_,
                     "--give-up", "60", "--idle-exit", "0.5"});
}

bool OwnAgent::KeepRunning() {
  constexpr int kMostStarts = 3;
  if (pid_ && PeekExit(*pid_)) Reap(*std::exchange(pid_, std::nullopt));
  if (!pid_ && starts_ < kMostStarts) {
    ++starts_;
    const Descriptor log = OpenLocalLog(home_);
    pid_ = Spawn({.arguments = arguments_, .descriptors = {{STDERR_FILENO, log.Get()}}});
  }
  return pid_.has_value();
}

}  // namespace trainbench::cli
