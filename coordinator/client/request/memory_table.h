// The estimated memory of a request's settings, for `show` and --dry-run.
#pragma once

#include "common/base/table.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::cli {

// Adds the bytes of one rank to the rows of SettingsTable(). A setting that names no device gets
// those of a CPU.
Table WithMemoryColumns(Table table, const std::vector<scheduler::Setting>& settings,
                        const v1::CampaignRequest& request);

// Writes a table for people, with a row for each model's setting on each kind of device that it
// may use. It writes nothing if there is no model.
void WriteMemoryTable(std::ostream& out, const std::vector<scheduler::Setting>& settings,
                      const v1::CampaignRequest& request, TableFormat format);

}  // namespace trainbench::cli
