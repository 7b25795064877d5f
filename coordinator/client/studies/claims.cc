#include "coordinator/client/studies/claims.h"

#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/studies/studies.h"

namespace trainbench::studies {
namespace {

using namespace analysis;
using catalog::Yaml;
using Selector = std::map<std::string, Words>;

std::string Word(const Yaml& map, const char* key) {
  return map.Find(key) ? map.Find(key)->Text() : "";
}
std::optional<double> Number(const Yaml& map, const char* key) {
  return ParseNumber<double>(Word(map, key));
}

Selector SelectorOf(const Yaml* map,
                    Selector selector = {{"tuning", {Name(run::Tuning::kStock)}}}) {
  for (const Yaml& entry : map ? map->Entries() : std::vector<Yaml>()) {
    Words& values = selector[entry.Key()] = {};
    for (const Yaml& item : entry.IsList() ? entry.Items() : std::vector{entry})
      values.push_back(item.Text());
  }
  return selector;
}

// A key is the name of a setting's column, or one of --set as in "set image".
std::string ValueOf(const CaseRow& row, const std::string& key) {
  if (key.starts_with("set ")) return ParametersOf(row)[key.substr(4)];
  const auto& columns = scheduler::SettingColumns();
  const auto column = std::ranges::find(columns, key, &scheduler::SettingColumn::name);
  return TextOf(row.settings.at(column - columns.begin()));
}

CaseList Select(CaseList cases, const Selector& selector) {
  const auto is_extreme = [](const Words& values) {
    return values == Words{"least"} || values == Words{"most"};
  };
  for (const auto& [key, values] : selector) {
    if (is_extreme(values)) continue;
    cases = Where(cases, [&](auto& row) { return std::ranges::count(values, ValueOf(row, key)); });
  }
  for (const auto& [key, values] : selector) {
    if (!is_extreme(values) || cases.empty()) continue;
    const auto [least, most] = std::ranges::minmax(
        cases, {}, [&](const CaseRow* row) { return ParseNumber<double>(ValueOf(*row, key)); });
    const std::string wanted = ValueOf(values[0] == "most" ? *most : *least, key);
    cases = Where(cases, [&](const CaseRow& row) { return ValueOf(row, key) == wanted; });
  }
  return cases;
}

NamedCells BesidePublished(const Yaml& entry, const CaseList& cases) {
  // --set makes another model, or another way to train it, than the published one.
  const CaseList measured =
      Where(Measured(cases), [](const CaseRow& row) { return ParametersOf(row).empty(); });
  Selector selector = SelectorOf(entry.Find("case"));
  CaseList here = entry.Find("case") ? Select(measured, selector) : CaseList();
  // Other data, as in a quick form, gives a like rate but no like time or accuracy.
  const bool same_data = !here.empty();
  const bool replaced =
      selector.contains("data") && Select(cases, {{"data", selector["data"]}}).empty();
  if (replaced && selector.erase("data") > 0) here = Select(measured, selector);
  const CaseRow* best = here.empty() ? nullptr : &Fastest(here);
  const bool whole = best && same_data && SettingOf(*best, Axis::kLimit) == Cell() &&
                     SettingOf(*best, Axis::kLength) == Word(entry, "length");
  const auto samples = Number(entry, "samples"), seconds = Number(entry, "seconds");
  return {{"what", Word(entry, "what")},
          {"published on", Word(entry, "hardware")},
          {"published", TextOrNull(Word(entry, "figure"))},
          {"samples/s", samples ? Cell(*samples / *seconds) : Cell()},
          {"seconds", seconds},
          {"accuracy", Number(entry, "accuracy")},
          {"case here", best ? ShortCaseId(best->case_id) : Cell()},
          {"samples/s here", best ? best->samples_per_s : std::nullopt},
          {"seconds here", whole ? best->train_s : std::nullopt},
          {"accuracy here", whole && entry.Find("accuracy") ? best->test_accuracy : std::nullopt}};
}

// What a claim is about.
enum class Figure : uint8_t {
  kRate,
  kFlops,
  kAccuracy,
  kTestTime,
  kTimeToAccuracy,
  kEnergy,
  kSize
};
constexpr std::array kFigureNames = {"throughput",   "FLOP/s",           "test accuracy",
                                     "test time",    "time to accuracy", "energy for a sample",
                                     "largest model"};
constexpr NameList Names(Figure /*any*/) { return kFigureNames; }

std::optional<double> FigureOf(const CaseRow& row, const RunRow& run, Figure figure) {
  switch (figure) {
    case Figure::kFlops:
      if (!row.flops_per_sample || !run.samples_per_s) return std::nullopt;
      return *row.flops_per_sample * *run.samples_per_s;
    case Figure::kAccuracy:
      return SettingOf(row, Axis::kData) == "synthetic" ? std::nullopt : run.test_accuracy;
    case Figure::kTestTime:
      return run.test_s;
    case Figure::kTimeToAccuracy:
      return run.reason ? std::nullopt : run.train_s;
    case Figure::kEnergy:
      if (!run.cpu_energy_j || !run.samples || (!OnCpu(row) && !run.gpu_energy_j))
        return std::nullopt;
      return ((OnCpu(row) ? 0 : *run.gpu_energy_j) + *run.cpu_energy_j) / *run.samples;
    case Figure::kRate:
    case Figure::kSize:
      break;
  }
  return run.samples_per_s;
}

class Claim {
 public:
  Claim(const Yaml& claim, const CaseList& cases, const RunList& runs)
      : claim_(claim),
        figure_(claim.Find("figure") ? FromName<Figure>(Word(claim, "figure")).value()
                                     : Figure::kRate) {
    const Selector first = SelectorOf(claim.Find("of"));
    sides_ = {Select(cases, first), Select(cases, SelectorOf(claim.Find("over"), first))};
    auto by_case = IndexBy(runs, &RunRow::case_id);
    for (const CaseRow* row : cases) {
      std::vector<double> values;
      for (const RunRow* run : by_case[row->case_id]) {
        if (const auto value = FigureOf(*row, *run, figure_); value > 0) values.push_back(*value);
      }
      if (!values.empty() && values.size() == by_case[row->case_id].size())
        samples_[row] = SummariseLogs(values);
    }
  }

  NamedCells Judge() const {
    const auto row = [&](const char* verdict, const std::string& evidence) {
      return NamedCells{
          {"claim", Word(claim_, "says")}, {"verdict", verdict}, {"evidence", evidence}};
    };
    const bool exact = figure_ == Figure::kSize;
    const std::optional<Estimate> ratio = exact                 ? Largest()
                                          : claim_.Find("pool") ? Pooled()
                                                                : Paired();
    if (!ratio) return row("could not be tested", "it needs " + Word(claim_, "needs"));
    const std::string evidence = Concat(
        Name(figure_), ' ', exact ? FormatFixed(ratio->value, 2) + " times" : TimesText(*ratio));
    if (!ratio->interval && !exact) return row("unclear", evidence + ", with no interval");
    const Interval range = ratio->interval.value_or(Interval{ratio->value, ratio->value});
    const auto above = Number(claim_, "above"), below = Number(claim_, "below");
    if (above ? range.low > *above : range.high < *below) return row("held", evidence);
    const bool refuted = above ? range.high <= *above : range.low >= *below;
    return row(refuted ? "did not hold" : "unclear", evidence);
  }

 private:
  CaseList WithFigure(size_t side) const {
    return Where(sides_[side], [&](const CaseRow& row) { return samples_.contains(&row); });
  }

  // Where there are several machines, each side is represented by its fastest.
  std::optional<Estimate> Paired() const {
    const auto key = [](const CaseRow& row, const Text& work) {
      using enum Axis;
      return SettingsExcept(row,
                            {kWorkload, kParameters, kData, kLimit, kTask, kTuning, kEngine,
                             kPrecision, kDevice, kThreads, kSmt, kNodes, kRanks, kLength},
                            {work});
    };
    const auto pair_key = [&](const CaseRow& row) {
      return key(row, claim_.Find("other work") ? row.workload : row.work_hash);
    };
    auto others = IndexBy(WithFigure(1), pair_key);
    std::vector<LogSample> own, other;
    for (const CaseList& alike :
         GroupBy(WithFigure(0), [&](const CaseRow& row) { return key(row, row.work_hash); })) {
      const CaseRow& best = Fastest(alike);
      CaseList rivals = others[pair_key(best)];
      std::erase(rivals, &best);
      if (rivals.empty()) continue;
      own.push_back(samples_.at(&best));
      other.push_back(samples_.at(&Fastest(rivals)));
    }
    if (own.empty()) return std::nullopt;
    if (figure_ != Figure::kAccuracy) return PooledRatio(own, other);
    // Repeats share the seed, so only other data or seeds show how much an accuracy varies.
    std::vector<double> ratios(own.size());
    for (size_t i = 0; i < own.size(); ++i) ratios[i] = Ratio(own[i], other[i]).value;
    return Level(SummariseLogs(ratios));
  }

  std::optional<Estimate> Pooled() const {
    std::vector<double> levels[2];
    for (const size_t side : {0, 1}) {
      for (const CaseRow* row : WithFigure(side))
        levels[side].push_back(Level(samples_.at(row)).value);
      if (levels[side].empty()) return std::nullopt;
    }
    return Ratio(SummariseLogs(levels[0]), SummariseLogs(levels[1]));
  }

  // It says nothing while every model fits on both sides.
  std::optional<Estimate> Largest() const {
    std::optional<int64_t> largest[2];
    bool bounded = false;
    for (const size_t side : {0, 1}) {
      for (const CaseRow* row : WithFigure(side))
        largest[side] = std::max(largest[side], row->param_count);
      bounded = bounded || !Where(sides_[side], &CaseRow::reason, Reason::kOutOfMemory).empty();
    }
    if (!bounded || largest[0] <= 0 || largest[1] <= 0) return std::nullopt;
    return Estimate{static_cast<double>(*largest[0]) / *largest[1]};
  }

  const Yaml& claim_;
  Figure figure_;
  std::vector<CaseList> sides_;
  std::map<const CaseRow*, LogSample> samples_;
};

}  // namespace

std::vector<Section> Repeat(const std::string& study, bool quick, const CaseList& cases,
                            const RunList& runs) {
  const Yaml root = Read(study);
  const std::string form =
      quick ? "\nquick form: small and on synthetic data, so only a first impression" : "";
  std::vector<NamedCells> figures, claims;
  for (const Yaml& entry : root.Find("published")->Items())
    figures.push_back(BesidePublished(entry, cases));
  for (const Yaml& claim : root.Find("claims")->Items())
    claims.push_back(Claim(claim, cases, runs).Judge());
  return {
      {"Published figures, beside the stock runs here\nsource: " + Word(root, "source") + form,
       TableOf(figures, std::identity()).WithoutEmptyColumns()},
      {"The claims of " + study + ", on this hardware" + form, TableOf(claims, std::identity())}};
}

}  // namespace trainbench::studies
