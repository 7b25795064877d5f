#pragma once

#include <map>
#include <string>

#include "coordinator/client/analysis/record.h"
#include "coordinator/statistics/statistics.h"

// What rows of the view `cases` say.
namespace trainbench::analysis {

// Of a case or a run; 0 if it has none.
inline double Rate(const Record& of) { return of.Number("samples_per_s"); }
// A case's throughput, as a statistic.
LogSample SampleOf(const Record& of_case);
// How many times as fast as `other` a case is.
Estimate RateRatio(const Record& of_case, const Record& other);

// Those that have a rate.
Records Measured(const Records& cases);
// Those that have not succeeded, though some of their runs may have.
Records Unfinished(const Records& cases);

inline bool OnGpu(const Record& of) { return of.Text("device") == "cuda"; }
// How much hardware it uses: GPUs, or on a CPU cores, since ranks there may only divide them.
double Units(const Record& of);

// A case's --set values.
std::map<std::string, std::string> ParametersOf(const Record& of);

// What a GPU has to beat: the fastest CPU case with the same work, batch and tuning.
class CpuRivals {
 public:
  explicit CpuRivals(const Records& measured);

  // Null if there is none.
  const Record* Of(const Record& gpu) const;

 private:
  std::map<Row, Record> fastest_;
};

}  // namespace trainbench::analysis
