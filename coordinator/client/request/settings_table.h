#pragma once

#include <vector>

#include "common/base/table.h"
#include "coordinator/scheduler/state.h"

namespace trainbench::cli {

// Returns what --dry-run prints: a row for each setting.
Table SettingsTable(const std::vector<scheduler::Setting>& settings,
                    const v1::CampaignRequest& request);

}  // namespace trainbench::cli
