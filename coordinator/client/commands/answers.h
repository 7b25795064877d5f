// What several commands gather about campaigns. An empty list of campaigns stands for all.
#pragma once

#include "coordinator/client/analysis/advisor.h"
#include "coordinator/client/analysis/explanation.h"
#include "coordinator/client/analysis/tables.h"
#include "coordinator/client/commands/invocation.h"

namespace trainbench::cli {

// `runs` are the good runs of the cases.
Words AllWarnings(Client& client, const Words& campaigns, const store::CaseList& cases,
                  const store::RunList& runs);

inline constexpr int64_t kCasesAtOnce = 5000;
// Explains each campaign's cases up to the number `last_case`, or `only` that run or case.
std::vector<analysis::Explanation> Explained(Client& client, const Words& campaigns,
                                             const store::CaseList& cases, int64_t last_case,
                                             const std::string& only = "");

// Returns the published figures and the claims of each campaign that repeats a study.
std::vector<analysis::Section> StudySections(Client& client, const Words& campaigns);

void PrintMfuNotes(const store::CaseList& cases);
// Prints the comparison, followed by the problems.
void PrintComparison(const Invocation& invocation, Client& client, const Words& campaigns,
                     const std::string& baseline = "");
// Prints warnings and the causes of failures on standard error.
void PrintProblems(Client& client, const Words& campaigns);

// `cases` are those of the campaigns. They and the client must outlive it.
analysis::Advisor AdvisorOf(Client& client, const Words& campaigns, const store::CaseList& cases);

}  // namespace trainbench::cli
