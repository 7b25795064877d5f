// What follows from a single case, and which cases belong together.
#pragma once

#include "common/run/traits.h"
#include "coordinator/store/row_groups.h"

namespace trainbench::analysis {

using run::Device, run::Reason, scheduler::Axis;
using store::CaseList, store::CaseRow, store::RunList, store::RunRow, store::Text, store::Work;
using store::CellOf, store::GroupBy, store::IndexBy, store::Refs, store::RefsTo, store::Where;

inline bool IsUnsteady(const CaseRow& row) { return row.runs == 0 && row.unsteady_runs > 0; }
// Returns the cases that have not succeeded, though some of their runs may have, and those that had
// only unsteady runs.
CaseList Unfinished(const CaseList& cases);

std::optional<Estimate> Throughput(const CaseRow& row);

inline bool OnGpu(const CaseRow& row) { return run::IsGpu(row.device); }
inline bool OnCpu(const CaseRow& row) { return row.device == Device::kCpu; }
// It does unless it is a ceiling or a collective.
inline bool RunsModel(const CaseRow& row) {
  return row.work == Work::kModel || row.work == Work::kScript;
}
// The samples of such an engine compare with others only by the accuracy that they achieve.
inline bool SkipsWork(const CaseRow& row) {
  return row.engine && !TraitsOf(*row.engine).counts_flops;
}

// A script that ran alone may not know how to share its work.
inline bool MayHaveMoreRanks(const CaseRow& row) {
  return row.work != Work::kScript || row.ranks > 1;
}

// Returns how much hardware a case uses: its GPUs, or on a CPU its cores, which ranks only divide.
double Units(const CaseRow& row);

// Returns the --batch that gives the case. A script may count another one, of several micro-batches
// or of tokens, and has none without a placeholder.
std::optional<int64_t> GivenBatch(const CaseRow& row);

// Returns the --set values.
std::map<std::string, std::string> ParametersOf(const CaseRow& row);
std::map<std::string, std::string> ParseParameters(const Cell& json);

// Returns whether that key of --set, or the script's argument that it fills, speaks of workers.
bool GivesWorkers(const CaseRow& row, const std::string& key);

// This key is equal for cases that take the same steps in the same kind of loop.
inline Row TrainingKey(const CaseRow& row) {
  return {row.work_hash, CellOf(row.tuning), CellOf(row.global_batch)};
}

// This key is equal for cases that do the same work in the same way on more or less of one kind of
// hardware. They scale weakly if they share the batch of a rank, and strongly if the global one.
Row ScalingFamily(const CaseRow& row);
inline constexpr std::array kScalingBatches = {&CaseRow::batch_per_rank, &CaseRow::global_batch};

// Returns what a GPU has to beat: the fastest CPU case of each TrainingKey.
std::map<Row, const CaseRow*> FastestOnCpu(const CaseList& measured);

}  // namespace trainbench::analysis
