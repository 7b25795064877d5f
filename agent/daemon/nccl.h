#pragma once

#include <set>
#include <string>
#include <string_view>

#include "agent/daemon/context.h"
#include "common/base/process.h"

namespace trainbench::agent {

// Tells one rank's NCCL which network to use, and learns which it did use. NCCL says that only in
// its log, which is part of the rank's output whether a worker or a script loads it.
class Nccl {
 public:
  // Sets variables of the rank's command. `own_address` is that of the rendezvous.
  Nccl(const Context& context, const std::string& own_address, Command& command);

  // Reads a line of the rank's output. Returns true if only this class asked for it.
  bool Consume(std::string_view line);

  // Adds nccl_transport and nccl_interface, and takes out the variables that only serve the log.
  void Describe(v1::Started& started) const;
  // Returns a warning if data crosses sockets on a node that has InfiniBand or RoCE.
  std::string Warning() const;
  // Returns what to append to a timeout's message, which is nothing if NCCL has not started.
  std::string TimeoutHint() const;

 private:
  const Context& context_;
  bool own_log_ = false;
  std::set<std::string> transports_;
  std::string interface_;
};

}  // namespace trainbench::agent
