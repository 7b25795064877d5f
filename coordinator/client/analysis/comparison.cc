#include "coordinator/client/analysis/comparison.h"

#include <algorithm>
#include <array>
#include <map>

#include "common/base/error.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::analysis {
namespace {

const Words kRankingColumns = {
    "baseline_case_id", "speedup",         "speedup_low", "speedup_high",    "time_saved",
    "time_saved_low",   "time_saved_high", "verdict",     "interval_method", "scaling_efficiency"};
const Words kMetricColumns = {"exposed_communication", "latency_p50", "latency_p99",
                              "time_to_accuracy"};

// One row, read and written by column name.
class CaseRow {
 public:
  CaseRow(const Table& table, Row& row) : table_(&table), row_(&row) {}

  Cell& operator[](std::string_view column) const { return (*row_)[table_->Index(column)]; }
  double Number(std::string_view column) const { return NumberOf((*this)[column]).value_or(0); }
  std::string Id() const { return TextOf((*this)["case_id"]); }

  LogSample Sample() const { return SampleOf({*table_, *row_}); }
  double Units() const { return analysis::Units({*table_, *row_}); }
  bool SeeksAccuracy() const { return TextOf((*this)["length"]).starts_with("until"); }

  // Equal for rivals. SLIDE's samples are less work, and compare only by what they achieve.
  Row Contest() const {
    const bool samples_labels = TextOf((*this)["engine"]) == "slide";
    return {(*this)["work_hash"],
            SeeksAccuracy() ? (*this)["length"] : Cell(int64_t{samples_labels})};
  }

 private:
  const Table* table_;
  Row* row_;
};

// How fast each case is: by its throughput, or where it seeks an accuracy, by its time to that.
class Speeds {
 public:
  explicit Speeds(const Table& runs) : runs_(IndexBy(RecordsOf(runs), "case_id")) {}

  bool IsKnown(const CaseRow& row) { return !row.SeeksAccuracy() || !ByRound(row).empty(); }

  // With the method of its interval.
  std::pair<Estimate, const char*> Ratio(const CaseRow& row, const CaseRow& baseline) {
    const Records &own = runs_[row.Id()], &other = runs_[baseline.Id()];
    if (!own.empty() && !other.empty() && own[0]["pairing"] != Cell() &&
        own[0]["pairing"] == other[0]["pairing"]) {
      if (const auto paired = PairedRatio(ByRound(row), ByRound(baseline)))
        return {*paired, "paired"};
    }
    return {analysis::Ratio(Sample(row), Sample(baseline)), "welch"};
  }

 private:
  // Empty unless every run reached the accuracy that it sought.
  RoundRates ByRound(const CaseRow& row) {
    RoundRates rates;
    for (const Record& run : runs_[row.Id()]) {
      if (row.SeeksAccuracy() && run["reason"] != Cell()) return {};
      rates[static_cast<uint32_t>(run.Number("round"))] =
          row.SeeksAccuracy() ? 1 / run.Number("train_s") : run.Number("samples_per_s");
    }
    return rates;
  }

  LogSample Sample(const CaseRow& row) {
    if (!row.SeeksAccuracy()) return row.Sample();
    std::vector<double> rates;
    for (const auto& [round, rate] : ByRound(row)) rates.push_back(rate);
    return SummariseLogs(rates);
  }

  std::map<Cell, Records> runs_;
};

void SetAgainst(const CaseRow& row, const CaseRow& baseline, Speeds& speeds) {
  row["baseline_case_id"] = baseline.Id();
  if (!speeds.IsKnown(row) || !speeds.IsKnown(baseline)) {
    row["verdict"] = speeds.IsKnown(row) ? "the baseline did not reach it" : "not reached";
    return;
  }
  if (row.Id() == baseline.Id()) {
    row["speedup"] = 1.0;
    row["time_saved"] = 0.0;
    row["verdict"] = "baseline";
    return;
  }
  const auto [estimate, method] = speeds.Ratio(row, baseline);
  const auto& [ratio, interval] = estimate;
  row["speedup"] = ratio;
  row["time_saved"] = 1 - 1 / ratio;
  row["verdict"] = "one run, no interval";
  if (!interval) return;
  row["interval_method"] = method;
  row["speedup_low"] = interval->low;
  row["speedup_high"] = interval->high;
  row["time_saved_low"] = 1 - 1 / interval->low;
  row["time_saved_high"] = 1 - 1 / interval->high;
  row["verdict"] = interval->low > 1    ? "faster"
                   : interval->high < 1 ? "slower"
                                        : "no clear difference";
}

// Cases of one family differ only in their ranks, with a fixed batch for each rank or in all.
void AddScaling(const std::vector<CaseRow>& rows) {
  std::map<Row, std::vector<CaseRow>> families;
  for (const CaseRow& row : rows) {
    families[{row["hardware"], row["device"], row["engine"], row["tuning"], row["precision"],
              row["no_graph"], row["smt"]}]
        .push_back(row);
  }
  for (const auto& [key, family] : families) {
    if (std::ranges::all_of(family, [](const CaseRow& row) { return row.Number("ranks") == 1; })) {
      continue;
    }
    // For each batch, its first case with each number of threads among those with the fewest ranks.
    std::map<std::pair<const char*, Cell>, std::vector<const CaseRow*>> bases;
    constexpr std::array kBatches = {"batch_per_rank", "global_batch"};
    for (const CaseRow& row : family) {
      for (const char* batch : kBatches) {
        std::vector<const CaseRow*>& known = bases[{batch, row[batch]}];
        if (!known.empty() && row.Number("ranks") < known[0]->Number("ranks")) known.clear();
        const auto covers = [&](const CaseRow* other) {
          return other->Number("ranks") < row.Number("ranks") ||
                 (*other)["threads"] == row["threads"];
        };
        if (std::ranges::none_of(known, covers)) known.push_back(&row);
      }
    }
    for (const CaseRow& row : family) {
      const auto distance = [&](const CaseRow& other) {
        return std::tuple(other.Number("ranks"), other["threads"] != row["threads"], &other);
      };
      const CaseRow* smallest = nullptr;
      for (const char* batch : kBatches) {
        for (const CaseRow* other : bases[{batch, row[batch]}]) {
          if (other->Number("ranks") >= row.Number("ranks")) continue;
          if (smallest == nullptr || distance(*other) < distance(*smallest)) smallest = other;
        }
      }
      if (smallest == nullptr) continue;
      row["scaling_efficiency"] = row.Number("samples_per_s") / smallest->Number("samples_per_s") /
                                  (row.Units() / smallest->Units());
    }
  }
}

}  // namespace

Table Compare(Table cases, const Table& metrics, const Table& runs, const std::string& baseline) {
  Table compared = std::move(cases);
  for (const auto* added : {&kRankingColumns, &kMetricColumns}) {
    compared.columns.insert(compared.columns.end(), added->begin(), added->end());
  }
  std::map<std::string, CaseRow> by_id;
  std::map<Row, std::vector<CaseRow>> by_work;
  for (Row& cells : compared.rows) {
    cells.reserve(compared.columns.size());
    cells.resize(compared.columns.size());
    const CaseRow row(compared, cells);
    by_id.emplace(row.Id(), row);
    if (row.Number("samples_per_s") > 0) by_work[row.Contest()].push_back(row);
  }
  for (const Row& metric : metrics.rows) {
    const std::string name = TextOf(metrics.At(metric, "name"));
    const auto row = by_id.find(TextOf(metrics.At(metric, "case_id")));
    // A mean of only the runs that reached an accuracy would flatter the case.
    if (row != by_id.end() && std::ranges::count(kMetricColumns, name) > 0 &&
        NumberOf(metrics.At(metric, "missing")) == 0) {
      row->second[name] = metrics.At(metric, "value");
    }
  }

  Speeds speeds(runs);
  bool baseline_found = baseline.empty();
  for (const auto& [hash, rows] : by_work) {
    auto chosen = std::ranges::find_if(rows, [&](const CaseRow& row) {
      return row.Id() == baseline || ShortCaseId(row.Id()) == baseline;
    });
    baseline_found = baseline_found || chosen != rows.end();
    if (chosen == rows.end()) {
      chosen = std::ranges::min_element(rows, {}, [&](const auto& row) {
        return std::pair(!speeds.IsKnown(row), row.Number("ranks"));
      });
    }
    for (const CaseRow& row : rows) SetAgainst(row, *chosen, speeds);
    AddScaling(rows);
  }
  if (!baseline_found) {
    throw InputError("no measured case is called '" + baseline + "'",
                     "give one from the first column of `trainbench compare`");
  }
  return compared;
}

}  // namespace trainbench::analysis
