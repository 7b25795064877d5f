#include "coordinator/client/commands/layer_table.h"

#include <algorithm>

#include "common/base/text.h"

namespace trainbench::cli {
namespace {

using model::LayerRow;
using Block = std::vector<LayerRow>;

// A layer outside the model's blocks is a block of its own.
std::vector<Block> BlocksOf(const model::Model& model) {
  const std::vector<LayerRow> rows = model::LayerRows(model);
  std::vector<Block> blocks;
  auto row = rows.begin();
  for (const model::Network& network : model.networks) {
    for (int before = 0; const model::Operator& op : network.operators) {
      if (op.block == 0 || op.block != before) blocks.emplace_back();
      blocks.back().push_back(*row++);
      before = op.block;
    }
  }
  return blocks;
}

bool LookAlike(const Block& one, const Block& other) {
  return std::ranges::equal(one, other, [](const LayerRow& a, const LayerRow& b) {
    return a.type == b.type && a.shape == b.shape && a.parameters == b.parameters;
  });
}

}  // namespace

std::vector<LayerRow> FoldedLayerRows(const model::Model& model) {
  constexpr int64_t kFewestFolded = 3;
  const std::vector<Block> blocks = BlocksOf(model);
  std::vector<LayerRow> rows;
  for (auto block = blocks.begin(); block != blocks.end();) {
    const Block& first = *block++;
    rows.insert(rows.end(), first.begin(), first.end());
    const auto end =
        std::find_if(block, blocks.end(), [&](const Block& it) { return !LookAlike(first, it); });
    if (end - block < kFewestFolded) continue;
    LayerRow sum{
        first.back().network, "...",
        Concat("the ", Counted(std::ssize(first), "layer"), " above, ", end - block, " more times"),
        first.back().shape};
    for (; block != end; ++block) {
      for (const LayerRow& row : *block) {
        sum.parameters += row.parameters;
        sum.macs += row.macs;
      }
    }
    rows.push_back(std::move(sum));
  }
  return rows;
}

}  // namespace trainbench::cli
