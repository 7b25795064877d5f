#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files.h"

namespace trainbench::cli {

// For the coordinator and the agents that commands start. Throws Error.
Descriptor OpenLocalLog(const std::filesystem::path& home);
std::filesystem::path LocalLogFile(const std::filesystem::path& home);
std::string LastLocalLogLine(const std::filesystem::path& home);

// The agent on which a command's campaigns run when no service or Slurm job brings any. As our
// child it has our environment, cores, GPUs, cgroup and directory. It leaves once this process and
// its campaigns have ended.
class OwnAgent {
 public:
  OwnAgent(std::filesystem::path home, std::vector<std::string> arguments);

  const std::string& CommandId() const { return command_id_; }

  // Starts it unless it runs. False if it keeps dying.
  bool KeepRunning();

 private:
  std::filesystem::path home_;
  std::vector<std::string> arguments_;
  std::string command_id_;
  std::optional<pid_t> pid_;
  int starts_ = 0;
};

}  // namespace trainbench::cli
