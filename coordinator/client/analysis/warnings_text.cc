#include "coordinator/client/analysis/warnings_text.h"

#include <set>

#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/store/warnings.h"

namespace trainbench::analysis {
namespace {

constexpr size_t kMostOfOneSort = 3;
// The store's warning of load starts with the first, and an agent's with the second and its node.
constexpr std::string_view kLoadOnCase = "other processes took ",
                           kLoadOnNode = "other processes put load on ";

// Earlier releases stored other remedies, so such a warning is known by its start.
bool IsOfLoadOn(const std::set<Text>& nodes, const std::string& warning) {
  return std::ranges::any_of(nodes, [&](const Text& node) {
    return warning.starts_with(kLoadOnCase) ||
           warning.starts_with(Concat(kLoadOnNode, node, " during "));
  });
}

}  // namespace

Words WarningLines(const CaseList& cases, const RunList& runs, const Words& stored) {
  const CaseIds ids(Measured(cases));
  std::map<Text, Text> node_of_case;
  for (const RunRow* run : runs) node_of_case.emplace(run->case_id, run->node);
  std::set<std::string> known;
  std::set<Text> loaded_nodes;
  Words warnings, with_cases;
  for (const auto& by_case : WarningsByCase(cases, runs)) {
    size_t shown = 0;
    for (const auto& [id, text] : by_case) {
      known.insert(text);
      // The load on a node is one cause, however many cases met it.
      if (text.starts_with(kLoadOnCase) && !loaded_nodes.insert(node_of_case[id]).second) continue;
      if (shown == kMostOfOneSort) continue;
      with_cases.push_back(ids.Of(id) + ": " + text);
      ++shown;
    }
    if (by_case.size() > shown)
      with_cases.back() +=
          Concat(" (and likewise ", Counted(by_case.size() - shown, "more case"), ")");
  }
  // A campaign that has ended has those stored too, but without their cases.
  for (const std::string& lines : stored) {
    for (const std::string& warning : Split(lines, '\n')) {
      if (known.insert(warning).second && !IsOfLoadOn(loaded_nodes, warning))
        warnings.push_back(warning);
    }
  }
  warnings.insert(warnings.end(), with_cases.begin(), with_cases.end());
  std::ranges::move(UnrankedNotes(cases), std::back_inserter(warnings));
  return warnings;
}

}  // namespace trainbench::analysis
