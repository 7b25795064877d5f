#include "coordinator/client/report/curves.h"

#include <map>

#include "common/base/text.h"
#include "coordinator/client/report/charts.h"

namespace trainbench::report {

using namespace analysis;

Curves::Curves(const Records& cases, const Table& runs) {
  constexpr size_t kMostFamilies = 4;
  std::map<Cell, std::string> last_run;
  for (const Record& run : RecordsOf(runs)) last_run[run["case_id"]] = run.Text("run_id");
  for (Records shown : GroupBy(cases, {"workload"})) {
    if (families_.size() == kMostFamilies) break;
    Family& family = families_.emplace_back(
        Family{.workload = shown.front().Text("workload"), .cases = shown.size()});
    if (shown.size() > kMostLines) shown.erase(shown.begin() + kMostLines, shown.end());
    family.names = CaseNames(shown);
    for (const Record& of : shown) family.run_ids.push_back(last_run[of["case_id"]]);
  }
}

Words Curves::RunIds() const {
  Words ids;
  for (const Family& family : families_)
    ids.insert(ids.end(), family.run_ids.begin(), family.run_ids.end());
  return ids;
}

Charts Curves::Draw(const Table& rows, const std::vector<Quantity>& quantities,
                    const std::string& x_title) const {
  std::map<Cell, Records> by_run = IndexBy(RecordsOf(rows), "run_id");
  Charts charts;
  for (const Family& family : families_) {
    for (const auto& [column, name, unit, scale] : quantities) {
      Chart& chart = charts.emplace_back(Chart{"lines", family.workload + ": " + name, x_title,
                                               unit.empty() ? name : name + " (" + unit + ")"});
      if (family.cases > kMostLines)
        chart.note = Concat("The first ", kMostLines, " of ", family.cases, " cases.");
      bool any = false;
      // A case without values keeps its place, and so the others keep their colours.
      for (size_t i = 0; i < family.run_ids.size(); ++i) {
        Series& series = chart.series.emplace_back(Series{family.names[i]});
        for (const Record& row : by_run[family.run_ids[i]]) {
          if (!row.Find(column)) continue;
          series.x.push_back(row["elapsed_s"]);
          series.y.emplace_back(row.Number(column) * scale);
          any = any || series.x.size() > 1 || column == "test_accuracy";  // One point is no curve.
        }
      }
      if (!any) charts.pop_back();
    }
  }
  return charts;
}

}  // namespace trainbench::report
