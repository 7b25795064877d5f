// Which nodes a request from --like returns to, under Slurm.
#pragma once

#include <map>
#include <set>

#include "coordinator/client/request/earlier_campaign.h"

namespace trainbench::cli {

// `like` repeats `earlier`, or one case of it, which ran on the nodes in `measured`, by job. Each
// of its jobs gets those nodes. If every node was measured, its slurm_options list them too.
void KeepNodes(const std::map<std::string, std::set<std::string>>& measured,
               const v1::CampaignRequest& earlier, const std::optional<StoredCase>& one_case,
               v1::CampaignRequest& like);

// Leaves the choice of nodes to Slurm, or to the command line.
void ForgetNodes(v1::CampaignRequest& like);

}  // namespace trainbench::cli
