#pragma once

#include <string>

#include "coordinator/client/connection/client.h"

// Tells users where --trace puts its files.
namespace trainbench::cli {

// Speaks of a campaign that has yet to run.
void AnnounceTraces(const v1::CampaignRequest& request);

// Names the file of each case that was measured.
void ListTraces(Client& client, const std::string& campaign_id);

}  // namespace trainbench::cli
