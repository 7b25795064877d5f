#include "coordinator/client/analysis/node_tests.h"

#include <ranges>

#include "common/base/ranges.h"
#include "coordinator/scheduler/teams.h"

namespace trainbench::analysis {

std::string TagOf(const NodeTest& test) { return "check\n" + test.nodes + '\n' + test.test; }

NodeTest TestOfTag(const std::string& tag, std::optional<Device> device) {
  const Words parts = Split(tag, '\n');
  if (parts.size() < 3) return {};
  return {parts[1], Join(Words(parts.begin() + 2, parts.end()), "\n"), device};
}

RateUnit UnitOfTest(const std::string& test) {
  if (test.starts_with(kScalingOf)) return {"%", 100};
  if (test.ends_with(kInTokens)) return {"tokens/s"};
  const std::string workload = Split(test, ' ')[0];
  if (workload == Name(Work::kMatmul)) return {"GFLOP/s", 1e-9};
  if (workload == Name(Work::kMemory) || workload == Name(Work::kTransfer) || test == kLinkTest)
    return {"GB/s", 1e-9};
  // The samples of this ceiling are millions of bytes.
  if (workload == Name(Work::kStorage)) return UnitOf(Work::kStorage);
  return {"samples/s"};
}

std::string FigureText(const std::string& test, double figure) {
  const auto [name, scale] = UnitOfTest(test);
  return FormatNumber(figure * scale) + ' ' + name;
}

// One seat stays, and the others turn around it. With an odd count, the one that stays is empty.
std::vector<Pairs> PairRounds(size_t nodes, size_t most_rounds) {
  if (nodes < 2) return {};
  const size_t turning = nodes - 1 + nodes % 2;
  std::vector<Pairs> rounds(std::min(turning, most_rounds));
  for (size_t round = 0; round < rounds.size(); ++round) {
    if (turning < nodes) rounds[round].emplace_back(round, turning);
    for (size_t step = 1; step <= turning / 2; ++step)
      rounds[round].emplace_back((round + step) % turning, (round + turning - step) % turning);
  }
  return rounds;
}

Words GroupsOf(Words nodes, size_t size) {
  std::ranges::sort(nodes);
  return Mapped(scheduler::Teams(nodes, size), [](const Words& team) { return Join(team, "+"); });
}

void Blame(const Words& faulty, std::set<std::string>& bad) {
  std::vector<Words> left = Mapped(faulty, [](const std::string& it) { return Split(it, '+'); });
  const auto is_explained = [&](const Words& ends) {
    return std::ranges::any_of(ends, [&](const std::string& end) { return bad.contains(end); });
  };
  // Two tests of the same nodes are one fault.
  std::ranges::sort(left);
  left.erase(std::unique(left.begin(), left.end()), left.end());
  for (std::erase_if(left, is_explained); !left.empty(); std::erase_if(left, is_explained)) {
    std::map<std::string, int> faults;
    for (const Words& ends : left) {
      for (const std::string& end : ends) ++faults[end];
    }
    const int most = std::ranges::max(faults | std::views::values);
    for (const auto& [node, count] : faults) {
      if (count == most) bad.insert(node);
    }
  }
}

}  // namespace trainbench::analysis
