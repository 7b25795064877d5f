#pragma once

#include <string>

#include "coordinator/client/report/page.h"

// Charts over time, for which each case is represented by its last good run.
namespace trainbench::report {

class Curves {
 public:
  // `cases` are the measured ones, and `runs` all good runs, oldest first.
  Curves(const analysis::Records& cases, const Table& runs);

  // Those whose rows the charts need.
  Words RunIds() const;

  struct Quantity {
    std::string column;
    std::string name;
    std::string unit;
    double scale = 1;
  };
  // For each workload, a chart of each quantity that `rows` hold. They have run_id and elapsed_s.
  Charts Draw(const Table& rows, const std::vector<Quantity>& quantities,
              const std::string& x_title) const;

 private:
  struct Family {
    std::string workload;
    Words run_ids;
    Words names;
    size_t cases = 0;
  };
  std::vector<Family> families_;
};

}  // namespace trainbench::report
