#pragma once

#include "common/base/text.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::cli {

// Returns a command for each sweep of the request, which measures the same in any home.
Words CommandsOf(const v1::CampaignRequest& request);

// Names a sweep by its workloads and options, as in "resnet50 --batch 256".
std::string SettingText(const v1::Sweep& sweep);

}  // namespace trainbench::cli
