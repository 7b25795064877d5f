// Puts rankings into words, tables and #SBATCH lines.
#pragma once

#include "coordinator/client/analysis/job_advice.h"
#include "coordinator/client/analysis/tables.h"

namespace trainbench::analysis {

const char* RatingText(Rating rating);
// Returns the unit of any goal but energy.
std::string UnitText(const TrainingJob& job);

// What a job needs beside the hardware of its case. Its limits add margins to these.
struct JobNeeds {
  std::optional<Estimate> time_s;
  std::optional<double> ram_bytes;  // It is that of one rank.
  uint64_t node_bytes = 0;          // No job can have more, unless it is 0.
};
std::string SbatchLines(const CaseRow& row, const JobNeeds& needs);
// They have no limits of time and memory unless the winner has a time.
std::string SbatchLines(const Candidate& winner);

// Returns the table for JSON and CSV. `answer` is that from which `cases` were loaded.
Table Tabulate(const std::vector<Ranking>& rankings, const TrainingJob& job,
               const std::vector<CaseRow>& cases, Table answer, JobAdvice& advice);

Section Present(const Ranking& ranking, const TrainingJob& job);
// Says in a few lines what the first candidate's time consists of and leaves out, or why it has
// none, and what the ranking assumes.
std::string AboutTime(const Ranking& ranking, const TrainingJob& job, JobAdvice& advice);
// Shows how the winner's setting scales. Returns nothing if only one size was measured.
std::optional<Section> PresentScaling(const CaseRow& winner, const Refs<Candidate>& family);

}  // namespace trainbench::analysis
