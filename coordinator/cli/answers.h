#pragma once

#include <string>
#include <vector>

#include "coordinator/analysis/presentation.h"
#include "coordinator/cli/invocation.h"

namespace trainbench::cli {

// What several commands gather about campaigns, or about all for none. `runs` are their GoodRuns.
Words AllWarnings(Client& client, const Words& campaigns, const Table& cases, const Table& runs);
Table Explained(Client& client, const Words& campaigns, const Table& runs);
// For each campaign that repeats a study: its published figures, and its claims.
std::vector<analysis::Section> StudySections(Client& client, const Words& campaigns);

// The comparison, followed by the problems.
void PrintComparison(const Invocation& invocation, Client& client, const Words& campaigns,
                     const std::string& baseline = "");
// Warnings and the causes of failures, on standard error.
void PrintProblems(Client& client, const Words& campaigns);

}  // namespace trainbench::cli
