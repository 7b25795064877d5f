// A measured case with some of its settings changed: one of the cases of a suggested command.
#pragma once

#include "coordinator/client/analysis/cases.h"

namespace trainbench::analysis {

// Its batch is the global one that `run` is given, or "max".
class Variant {
 public:
  // The row must outlive it.
  explicit Variant(const CaseRow& row);

  Variant With(Axis axis, Cell value) const;
  // This is what --batch gives it.
  Variant WithMicroBatch(int64_t samples) const { return With(Axis::kBatch, samples * Parts()); }

  const CaseRow& Origin() const { return *origin_; }
  // Returns 0 for a setting that is no number.
  int64_t Number(Axis axis) const;
  int64_t Nodes() const { return Number(Axis::kNodes); }
  int64_t RanksPerNode() const { return Number(Axis::kRanks) / Nodes(); }
  run::Configuration Configuration() const;
  // Returns the number of micro-batches that all ranks together have in a step.
  int64_t Parts() const;
  // Returns 0 for "max", and for a script that chooses its own.
  int64_t MicroBatch() const { return (Number(Axis::kBatch) + Parts() - 1) / Parts(); }

  // --like finds the hardware and the threads anew for another device or number of ranks.
  bool IsPlacedAnew() const;
  // It is equal for variants that would measure the same. `anywhere` disregards hardware and
  // threads.
  size_t Hash(bool anywhere) const;

 private:
  const CaseRow* origin_;
  Row settings_;
};

inline bool IsDivided(const CaseRow& row) {
  const run::Configuration configuration = Variant(row).Configuration();
  return configuration.shard != run::Shard::kNone || configuration.tensor_parallel > 1;
}

}  // namespace trainbench::analysis
