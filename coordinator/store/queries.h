#pragma once

#include <string>
#include <vector>

#include "coordinator/store/reader.h"

// What the CLI asks of the views. An empty list of campaigns stands for all.
namespace trainbench::store {

using Ids = std::vector<std::string>;

// A FROM clause that keeps the view's rows of these campaigns, which become parameters, and gives
// each campaign a `chosen.position`.
std::string OfCampaigns(const Ids& campaigns, const std::string& view);

// The ids of the campaigns whose id starts with `word`, or else of the latest with that name. For
// an empty word, of the latest of all.
Query FindCampaigns(const std::string& word);
// With their counts of runs by state; the newest `most`, oldest first.
Query CampaignOverview(int most);

// One row if the campaign was cancelled.
Query IfCancelled(const std::string& campaign);
// Its state, its ended runs and all its runs, in one row.
Query Standing(const std::string& campaign);

Query Results(const Ids& campaigns);
Query Cases(const Ids& campaigns);
// For each case and name: the mean of rank 0's values over its good runs, and how many lack one.
// Only those that comparing and recommending read.
Query CaseMetrics(const Ids& campaigns);
// Each distinct text of the column `warnings`.
// What each case was asked to be, which is known before it runs.
Query AskedSettings(const Ids& campaigns);
// How the agents of that run understood its data.
Query DataNotes(const std::string& run_id);
Query Warnings(const Ids& campaigns);
// A campaign's ended runs, after the first `known` to end.
Query EndedRuns(const std::string& campaign, size_t known);
Query Logs(const std::string& run_id);
Query FindRun(const std::string& run_id);

// The latest agent of each name that is up or lost; with `all`, every one there has been.
Query Agents(bool all);

}  // namespace trainbench::store
