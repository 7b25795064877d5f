// The methods of Slurm about nodes that are taken out of service.
#include "coordinator/client/slurm/cluster.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::slurm {

std::map<std::string, std::string> Slurm::DrainedNodes() {
  const std::string listed =
      Output({"sinfo", "--all", "--Node", "--noheader", "--format=%N|%t|%E"}, {"SINFO_LOCAL=1"});
  std::map<std::string, std::string> reasons;
  for (const Words& field : SplitListing(ValidUtf8(listed), 3, 3)) {
    const std::string& state = field[1];
    if (state.starts_with("drain") || state.starts_with("drng") || state.starts_with("fail"))
      reasons[field[0]] = field[2];
  }
  return reasons;
}

void Slurm::DrainNode(const std::string& node, std::string reason) {
  // scontrol would strip or trip over quotes.
  std::erase(reason, '"');
  Output({"scontrol", "update", "NodeName=" + node, "State=DRAIN",
          "Reason=" + EscapeForTerminal(reason)});
}

}  // namespace trainbench::slurm
