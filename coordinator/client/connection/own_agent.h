#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::cli {

// The coordinator and the agents that commands start share this log. Opening it throws Error.
Descriptor OpenLocalLog(const std::filesystem::path& home);
std::filesystem::path LocalLogFile(const std::filesystem::path& home);
std::string LastLocalLogLine(const std::filesystem::path& home);

// Returns the options that let an agent run the request's scripts and interpreters.
std::vector<std::string> AgentPermissions(const v1::CampaignRequest& request);

// The agent on which a command's campaigns run when no service or Slurm job brings any. As our
// child it has our environment, cores, GPUs, cgroup and directory. It leaves once this process and
// its campaigns have ended.
class OwnAgent {
 public:
  OwnAgent(std::filesystem::path home, std::vector<std::string> arguments);

  const std::string& CommandId() const { return command_id_; }

  // Starts the agent unless it runs. Returns false if it keeps dying.
  bool KeepRunning();

 private:
  std::filesystem::path home_;
  std::vector<std::string> arguments_;
  std::string command_id_;
  std::optional<pid_t> pid_;
  int starts_ = 0;
};

}  // namespace trainbench::cli
