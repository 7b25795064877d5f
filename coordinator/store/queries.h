// What commands ask about campaigns, runs and agents. Clients read only views, so that the tables
// can change. An empty list of campaigns stands for all.
#pragma once

#include "coordinator/store/rows.h"

namespace trainbench::store {

using Ids = std::vector<std::string>;

// Returns a FROM clause that keeps the view's rows of these campaigns, which become parameters,
// and that gives each campaign a `chosen.position`.
std::string OfCampaigns(const Ids& campaigns, const std::string& view);

// Finds the id of the latest campaign with that id or name, or else the ids that start with
// `word`. An empty word finds the latest of all.
Query FindCampaigns(const std::string& word);
// Lists the newest `most` campaigns, oldest first, with their counts of runs by state.
Query CampaignOverview(int most);
RowQuery<CampaignRow> Requests(const Ids& campaigns);
RowQuery<DescriptionRow> Descriptions(const Ids& campaigns);
// Has one row if the campaign was cancelled.
Query IfCancelled(const std::string& campaign);
// Has one row with the campaign's state, and the counts of its ended runs and of all its runs.
Query Standing(const std::string& campaign);
// Finds the ids of the newest two campaigns in which the workload was measured, and not for a plan.
Query LatestWith(const std::string& workload);
// Finds this site's campaigns of the last days that have one of these probes, oldest first. The
// keys are hexadecimal.
Query WithProbes(const Words& keys, int days);
// Lists the campaigns that a plan or a check rests on, and none for any other campaign.
Query CampaignsBehind(const std::string& campaign);

// Its columns are those of the view `cases`, then five from param_count on that `recommend` also
// prints, and then some from `work` on that are never printed.
RowQuery<CaseRow> Cases(const Ids& campaigns);
RowQuery<AskedRow> AskedSettings(const Ids& campaigns);
// Finds the campaign_id, spec and target of a case.
RowQuery<SpecRow> FindCase(const std::string& case_id);
// Lists the names of the agents that the campaign's cases are pinned to.
Query NamedAgents(const std::string& campaign);

// These three have all columns of the view `results`.
RowQuery<ResultRow> Results(const Ids& campaigns);
RowQuery<ResultRow> FindRun(const std::string& run_id);
// Leaves out the first `known` runs to end.
RowQuery<ResultRow> EndedRuns(const std::string& campaign, size_t known);
// Lists each distinct text of the column `warnings`.
Query Warnings(const Ids& campaigns);
RowQuery<LogRow> Logs(const std::string& run_id);
// Lists the lines in which the run's agents say how they understood its data.
Query DataNotes(const std::string& run_id);

// Lists the latest agent of each name that is up or lost, or with `all` every one there has been.
// Its columns are those of the view `nodes`, and then lacks_worker.
RowQuery<AgentRow> Agents(bool all);
// Lists every agent there has been, the latest first.
RowQuery<HelloRow> Hellos();

// Returns the answer to a query that has one column of text.
Words FirstColumn(const Table& answer);

}  // namespace trainbench::store
