#include "coordinator/client/analysis/arithmetic.h"

#include <iomanip>

#include "coordinator/client/analysis/health.h"

namespace trainbench::analysis {

using store::Health, store::HealthRow;

std::vector<HealthRow> JudgeArithmetic(const RunList& runs,
                                       const std::vector<store::ChecksumRow>& earlier) {
  std::vector<double> votes = Numbers(runs, &RunRow::weights_checksum);
  if (const auto by_node = IndexBy(runs, &RunRow::node); by_node.size() < 3) {
    for (const store::ChecksumRow& row : earlier) {
      if (!by_node.contains(row.node)) votes.push_back(row.weights_checksum);
    }
  }
  const std::optional<double> agreed = AgreedChecksum(votes);
  const auto digits = [](double sum) { return Concat(std::setprecision(9), sum); };
  const auto device = [](const RunRow& run) { return std::tie(run.node, run.device); };
  std::vector<HealthRow> rows;
  for (const RunList& own : GroupBy(runs, device)) {
    HealthRow& row =
        rows.emplace_back(HealthRow{own[0]->node, std::string(kArithmeticTest), own[0]->device});
    const auto odd = std::ranges::find_if(own, [&](const RunRow* run) {
      return !agreed || !SameChecksum(*run->weights_checksum, *agreed);
    });
    if (own.size() == votes.size()) row.detail = std::string("only its own runs were compared");
    if (odd == own.end()) continue;
    row.verdict = agreed ? Health::kWrong : Health::kUntested;
    row.detail = Concat("its weights sum to ", digits(*(*odd)->weights_checksum),
                        " after the same steps of SGD, and ",
                        agreed ? "the others' to " + digits(*agreed)
                               : "no majority agrees on a sum; check with a third node");
  }
  return rows;
}

}  // namespace trainbench::analysis
