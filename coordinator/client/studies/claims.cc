#include "coordinator/client/studies/claims.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/studies/studies.h"

namespace trainbench::studies {
namespace {

using namespace analysis;
using catalog::Yaml;
using Selector = std::map<std::string, Words>;

std::string Text(const Yaml& map, const char* key) {
  return map.Find(key) ? map.Find(key)->Text() : "";
}
std::optional<double> Number(const Yaml& map, const char* key) {
  return ParseNumber<double>(Text(map, key));
}

Selector SelectorOf(const Yaml* map, Selector selector = {{"tuning", {"stock"}}}) {
  for (const Yaml& entry : map ? map->Entries() : std::vector<Yaml>()) {
    Words& values = selector[entry.Key()] = {};
    for (const Yaml& item : entry.IsList() ? entry.Items() : std::vector{entry})
      values.push_back(item.Text());
  }
  return selector;
}

// A key such as "set image" is one of --set.
std::string ValueOf(const Record& of, const std::string& key) {
  return key.starts_with("set ") ? ParametersOf(of)[key.substr(4)] : of.Text(key);
}

Records Select(Records cases, const Selector& selector) {
  const auto is_extreme = [](const Words& values) {
    return values == Words{"least"} || values == Words{"most"};
  };
  for (const auto& [key, values] : selector) {
    if (is_extreme(values)) continue;
    cases = Where(
        cases, [&](const Record& of) { return std::ranges::count(values, ValueOf(of, key)) > 0; });
  }
  for (const auto& [key, values] : selector) {
    if (!is_extreme(values) || cases.empty()) continue;
    const auto [least, most] = std::ranges::minmax(
        cases, {}, [&](const Record& of) { return ParseNumber<double>(ValueOf(of, key)); });
    const std::string wanted = ValueOf(values[0] == "most" ? most : least, key);
    cases = Where(cases, [&](const Record& of) { return ValueOf(of, key) == wanted; });
  }
  return cases;
}

Table Figures(const Yaml& study, const Records& cases) {
  // --set makes another model, or another way to train it, than the published one.
  const Records measured =
      Where(cases, [](const Record& of) { return Rate(of) > 0 && ParametersOf(of).empty(); });
  Table table{{"what", "published on", "published", "samples/s", "seconds", "accuracy", "case here",
               "samples/s here", "seconds here", "accuracy here"}};
  for (const Yaml& entry : study.Find("published")->Items()) {
    const auto samples = Number(entry, "samples"), seconds = Number(entry, "seconds");
    Row& row =
        table.rows.emplace_back(Row{Text(entry, "what"), Text(entry, "hardware"),
                                    entry.Find("figure") ? Cell(Text(entry, "figure")) : Cell(),
                                    samples ? Cell(*samples / *seconds) : Cell(), CellOf(seconds),
                                    CellOf(Number(entry, "accuracy"))});
    Selector selector = SelectorOf(entry.Find("case"));
    Records here = entry.Find("case") ? Select(measured, selector) : Records();
    // Other data, as in a quick form, gives a like rate but no like time or accuracy.
    const bool same_data = !here.empty();
    const bool replaced =
        selector.contains("data") && Select(cases, {{"data", selector["data"]}}).empty();
    if (replaced && selector.erase("data") > 0) here = Select(measured, selector);
    if (!here.empty()) {
      const Record best = std::ranges::max(here, {}, Rate);
      const bool whole =
          same_data && best["data_limit"] == Cell() && best.Text("length") == Text(entry, "length");
      row.insert(row.end(),
                 {ShortCaseId(best.Text("case_id")), Rate(best), whole ? best["train_s"] : Cell(),
                  whole && entry.Find("accuracy") ? best["test_accuracy"] : Cell()});
    }
    row.resize(table.columns.size());
  }
  return table.WithoutEmptyColumns();
}

std::optional<double> FigureOf(const Record& run, const std::string& figure) {
  if (figure == "FLOP/s") return run.Number("flops_per_sample") * Rate(run);
  if (figure == "test accuracy")
    return run.Text("data") == "synthetic" ? std::nullopt : run.Find("test_accuracy");
  if (figure == "test time") return run.Find("test_s");
  if (figure == "time to accuracy")
    return run["reason"] == Cell() ? run.Find("train_s") : std::nullopt;
  if (figure != "energy for a sample") return Rate(run);
  const auto gpu = run.Text("device") == "cpu" ? 0.0 : run.Find("gpu_energy_j"),
             cpu = run.Find("cpu_energy_j");
  return gpu && cpu ? std::optional((*gpu + *cpu) / run.Number("samples")) : std::nullopt;
}

class Claim {
 public:
  Claim(const Yaml& claim, const Records& cases, const Records& runs)
      : claim_(claim), figure_(claim.Find("figure") ? Text(claim, "figure") : "throughput") {
    const Selector of = SelectorOf(claim.Find("of"));
    sides_ = {Select(cases, of), Select(cases, SelectorOf(claim.Find("over"), of))};
    for (const Records& of_case : GroupBy(runs, {"case_id"})) {
      std::vector<double> values;
      for (const Record& run : of_case) {
        if (const auto value = FigureOf(run, figure_); value > 0) values.push_back(*value);
      }
      if (values.size() == of_case.size()) samples_[of_case[0]["case_id"]] = SummariseLogs(values);
    }
  }

  Row Judge() const {
    const std::optional<Estimate> ratio = figure_ == "largest model" ? Largest()
                                          : claim_.Find("pool")      ? Pooled()
                                                                     : Paired();
    if (!ratio)
      return {Text(claim_, "says"), "could not be tested", "it needs " + Text(claim_, "needs")};
    if (!ratio->interval && figure_ != "largest model")
      return {Text(claim_, "says"), "unclear",
              figure_ + " " + TimesText(*ratio) + ", with no interval"};
    const Interval range = ratio->interval.value_or(Interval{ratio->value, ratio->value});
    const auto above = Number(claim_, "above"), below = Number(claim_, "below");
    const bool held = above ? range.low > *above : range.high < *below;
    const bool refuted = above ? range.high <= *above : range.low >= *below;
    const std::string size =
        figure_ == "largest model" ? fmt::format("{:.2f} times", ratio->value) : TimesText(*ratio);
    return {Text(claim_, "says"),
            held      ? "held"
            : refuted ? "did not hold"
                      : "unclear",
            figure_ + " " + size};
  }

 private:
  Records Measured(size_t side) const {
    return Where(sides_[side], [&](const Record& of) { return samples_.contains(of["case_id"]); });
  }

  // Where there are several machines, each side is represented by its fastest.
  std::optional<Estimate> Paired() const {
    const auto pairs_by = [&](const Record& of) {
      return Row{claim_.Find("other work") ? of["workload"] : of["work_hash"], of["global_batch"],
                 of["seed"]};
    };
    std::vector<LogSample> own, other;
    for (const Records& alike : GroupBy(Measured(0), {"work_hash", "global_batch", "seed"})) {
      const Record best = std::ranges::max(alike, {}, Rate);
      const Records rivals = Where(Measured(1), [&](const Record& of) {
        return pairs_by(of) == pairs_by(best) && of["case_id"] != best["case_id"];
      });
      if (rivals.empty()) continue;
      own.push_back(samples_.at(best["case_id"]));
      other.push_back(samples_.at(std::ranges::max(rivals, {}, Rate)["case_id"]));
    }
    if (own.empty()) return std::nullopt;
    if (figure_ != "test accuracy") return PooledRatio(own, other);
    // Repeats share the seed, so only other data or seeds show how much an accuracy varies.
    std::vector<double> ratios(own.size());
    for (size_t i = 0; i < own.size(); ++i) ratios[i] = Ratio(own[i], other[i]).value;
    return Level(SummariseLogs(ratios));
  }

  std::optional<Estimate> Pooled() const {
    std::vector<double> levels[2];
    for (const size_t side : {0, 1}) {
      for (const Record& of : Measured(side))
        levels[side].push_back(Level(samples_.at(of["case_id"])).value);
      if (levels[side].empty()) return std::nullopt;
    }
    return Ratio(SummariseLogs(levels[0]), SummariseLogs(levels[1]));
  }

  // It says nothing while every model fits on both sides.
  std::optional<Estimate> Largest() const {
    double largest[2] = {};
    bool bounded = false;
    for (const size_t side : {0, 1}) {
      for (const Record& of : Measured(side))
        largest[side] = std::max(largest[side], of.Number("param_count"));
      bounded = bounded || !Where(sides_[side], "reason", "out_of_memory").empty();
    }
    if (!bounded || largest[0] == 0 || largest[1] == 0) return std::nullopt;
    return Estimate{largest[0] / largest[1]};
  }

  const Yaml& claim_;
  std::string figure_;
  std::vector<Records> sides_;
  std::map<Cell, LogSample> samples_;
};

}  // namespace

Repetition Repeat(const std::string& study, bool quick, const Records& cases, const Records& runs) {
  const Yaml root = Read(study);
  const std::string form =
      quick ? "\nquick form: small and on synthetic data, so only a first impression" : "";
  Repetition repetition{
      {"Published figures, beside the stock runs here\nsource: " + Text(root, "source") + form,
       Figures(root, cases)},
      {"The claims of " + study + ", on this hardware" + form, {{"claim", "verdict", "evidence"}}}};
  for (const Yaml& claim : root.Find("claims")->Items()) {
    repetition.claims.table.rows.push_back(Claim(claim, cases, runs).Judge());
  }
  return repetition;
}

}  // namespace trainbench::studies
