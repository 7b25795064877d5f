#include "coordinator/client/analysis/step_details.h"

#include <nlohmann/json.hpp>

#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using Details = std::vector<StepDetail> Explanation::*;

// With more, the table would not fit a terminal.
constexpr size_t kMostCases = 6;
constexpr size_t kMostRows = 10;

// Returns a row for each of the largest details of any case, and a column for each case.
void AddSection(const ExplanationsByCase& explained, const CaseList& family, Details details,
                const std::function<std::string(const CaseList&)>& title, const char* about_gaps,
                const std::function<NamedCells(const StepDetail&)>& label,
                const std::function<std::string(double)>& show, std::vector<Section>& sections) {
  const auto details_of = [&](const CaseRow* row) -> auto& { return explained.at(row)->*details; };
  CaseList cases = Where(family, [&](const CaseRow& row) { return !details_of(&row).empty(); });
  if (cases.empty()) return;
  std::string heading = title(cases);
  if (cases.size() > kMostCases) {
    heading += Concat("\nthe first ", kMostCases, " of ", cases.size(), " cases");
    cases.resize(kMostCases);
  }
  Refs<StepDetail> all;
  for (const CaseRow* row : cases)
    std::ranges::copy(RefsTo(details_of(row)), std::back_inserter(all));
  std::ranges::stable_sort(all, std::greater(), &StepDetail::value);
  std::vector<Refs<StepDetail>> rows = GroupBy(all, &StepDetail::name);
  rows.resize(std::min(rows.size(), kMostRows));
  if (std::ranges::any_of(rows, [&](const auto& alike) { return alike.size() < cases.size(); }))
    heading += Concat('\n', about_gaps);
  const CaseIds ids(cases);
  const auto describe = [&](const Refs<StepDetail>& alike) {
    NamedCells cells = label(*alike[0]);
    for (const CaseRow* row : cases) {
      const auto own = Where(RefsTo(details_of(row)), &StepDetail::name, alike[0]->name);
      cells.emplace_back(ids.Of(row), own.empty() ? Cell() : Cell(show(own[0]->value)));
    }
    return cells;
  };
  sections.push_back({heading, TableOf(rows, describe)});
}

Cell AsJson(const std::vector<StepDetail>& details,
            const std::function<nlohmann::json(const StepDetail&)>& describe) {
  if (details.empty()) return {};
  nlohmann::json list;
  for (const StepDetail& detail : details) list.push_back(describe(detail));
  return list.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::vector<Section> PresentDetails(const ExplanationsByCase& explained, const CaseList& cases) {
  const auto is_explained = [&](const CaseRow& row) { return explained.contains(&row); };
  std::vector<Section> sections;
  for (const CaseList& family : GroupBy(Where(cases, is_explained), &CaseRow::workload)) {
    const std::string script = EscapeForTerminal(*family[0]->workload);
    AddSection(
        explained, family, &Explanation::operators,
        [&](const CaseList& /*shown*/) {
          return "The costliest operators of " + script + ", by their own time in a step";
        },
        "a dash means that it is not among the ten costliest of that case, which alone are stored",
        [](const StepDetail& it) { return NamedCells{{"operator", it.name}}; }, DurationText,
        sections);
    AddSection(
        explained, family, &Explanation::waits,
        [&](const CaseList& shown) {
          return Concat("The lines of ", script, " that ",
                        Where(shown, OnGpu).empty() ? "would wait for a GPU" : "wait for the GPU",
                        ", and how often in a step");
        },
        "a dash means that the line did not wait in that case",
        [](const StepDetail& it) { return NamedCells{{"line", it.name}, {"call", it.unit}}; },
        FormatNumber, sections);
  }
  return sections;
}

Cell OperatorsAsJson(const Explanation& step) {
  return AsJson(step.operators, [](const StepDetail& it) {
    return nlohmann::json{{"name", *it.name}, {"seconds", it.value}};
  });
}

Cell WaitsAsJson(const Explanation& step) {
  return AsJson(step.waits, [](const StepDetail& it) {
    return nlohmann::json{{"line", *it.name}, {"call", *it.unit}, {"per_step", it.value}};
  });
}

}  // namespace trainbench::analysis
