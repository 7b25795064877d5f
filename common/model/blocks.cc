// Cuts a network into the blocks that --recompute computes twice.
#include <algorithm>
#include <cmath>

#include "common/model/model.h"

namespace trainbench::model {
namespace {

// A range of operators of which only the last is read by later ones.
struct Piece {
  int first = 0;
  int last = 0;
  bool attends = false;

  bool Branches() const { return last > first; }
};

// Returns the shortest pieces, without the inputs and the last layer.
std::vector<Piece> CutIntoPieces(const std::vector<Operator>& operators) {
  const int count = static_cast<int>(operators.size());
  std::vector<int> last_reader(count);
  for (int i = 0; i < count; ++i) {
    for (const int input : operators[i].inputs) last_reader[input] = i;
  }
  std::vector<Piece> pieces;
  for (int first = 1; first < count; ++first) {
    if (operators[first].inputs.empty()) continue;
    // What a residual adds back is live until then. An encoder's output is no such value, since
    // the decoder's input follows it.
    Piece piece{first, first};
    for (int reach = last_reader[first - 1]; piece.last < reach; ++piece.last)
      reach = std::max(reach, last_reader[piece.last]);
    piece.attends = std::any_of(
        &operators[first], &operators[piece.last] + 1,
        [](const Operator& op) { return As<Attention>(op) || As<GroupedAttention>(op); });
    pieces.push_back(piece);
    first = piece.last;
  }
  // The backward pass starts at the last layer, so dropping what that keeps would save nothing.
  while (!pieces.empty() && !pieces.back().Branches()) {
    const bool has_weights = !operators[pieces.back().first].parameters.empty();
    pieces.pop_back();
    if (has_weights) break;
  }
  return pieces;
}

}  // namespace

void MarkBlocks(Network& network) {
  std::vector<Operator>& operators = network.operators;
  const std::vector<Piece> pieces = CutIntoPieces(operators);
  const bool transformer = std::ranges::any_of(pieces, &Piece::attends);
  // For n plain layers, blocks of sqrt(n) keep the least.
  const int most_plain = std::max(2, static_cast<int>(std::lround(std::sqrt(pieces.size()))));
  int block = 0, plain = 0;
  bool needs_mlp = false;
  const Piece* before = nullptr;
  for (const Piece& piece : pieces) {
    const Operator& op = operators[piece.first];
    const bool adjacent = before && before->last + 1 == piece.first;
    // As in transformers, only whole layers are recomputed, and not what surrounds them.
    if (transformer && !piece.Branches() && !(adjacent && needs_mlp)) continue;
    // A layer without weights stays with the one before, with which it may be fused.
    const bool joins =
        adjacent && (needs_mlp || (!piece.Branches() &&
                                   (op.parameters.empty() || (plain > 0 && plain < most_plain))));
    if (!joins) {
      ++block;
      plain = 0;
    }
    if (piece.Branches()) {
      needs_mlp = piece.attends;
    } else if (plain > 0 || !joins) {
      ++plain;
    }
    for (int i = piece.first; i <= piece.last; ++i) operators[i].block = block;
    before = &piece;
  }
}

}  // namespace trainbench::model
