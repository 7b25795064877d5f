#pragma once

#include "common/base/text.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::cli {

// Returns a command for each sweep of the request, which measures the same in any home.
Words CommandsOf(const v1::CampaignRequest& request);

}  // namespace trainbench::cli
