#pragma once

#include <string>
#include <vector>

#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/commands/invocation.h"

namespace trainbench::cli {

// What several commands gather about campaigns, or about all for none. `runs` are their GoodRuns.
Words AllWarnings(Client& client, const Words& campaigns, const Table& cases, const Table& runs);
inline constexpr int64_t kCasesAtOnce = 5000;
// Of each campaign's cases up to that number; with `only`, of that run or case alone.
Table Explained(Client& client, const Words& campaigns, int64_t last_case,
                const std::string& only = "");
// For each campaign that repeats a study: its published figures, and its claims.
std::vector<analysis::Section> StudySections(Client& client, const Words& campaigns);

// The comparison, followed by the problems.
void PrintComparison(const Invocation& invocation, Client& client, const Words& campaigns,
                     const std::string& baseline = "");
// Warnings and the causes of failures, on standard error.
void PrintProblems(Client& client, const Words& campaigns);

}  // namespace trainbench::cli
