// A dense layer that multiplies only the weights that pruning kept. Its vectors run along the
// batch, so the input is transposed first, and the output afterwards.
#include <algorithm>

#include "agent/worker/engines/native/tuned/layer.h"

namespace trainbench::worker::native {
namespace {

// A strip of so many inputs stays in the fastest cache while a group of units reads it.
constexpr int64_t kBlockInputs = 128;
constexpr int64_t kMostGroupUnits = 256;

// The kept weights of some units, for one block of inputs after the other.
struct Group {
  Range units;
  std::vector<RowPair> pairs;
  std::vector<float> weights;
  std::vector<uint16_t> offsets;
  // Where each block starts in the pairs and in the entries, and where the last ends.
  std::vector<std::pair<size_t, size_t>> starts = {{0, 0}};
};

class SparseDense : public Layer {
 public:
  SparseDense(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out,
              Fused fused)
      : Layer(context, {&in}, out),
        weight_(*context.AddWeights(op, 0)),
        bias_(context.AddWeights(op, 1)),
        relu_(fused.relu),
        taps_(in.Pixels() / out.Pixels()),
        depth_(taps_ * in.channels),
        strip_(kernels_.strip),
        group_units_(std::min(kMostGroupUnits, Padded(DivideUp(out.channels, pool_.Size())))) {
    context.transposed.Reserve(DivideUp(out.Pixels() * context.setup.capacity, strip_) * depth_ *
                               strip_);
    context.Reserve(&Workspace::scratch, (group_units_ + 1) * strip_);
  }

  void Prepare() override {
    groups_.assign(DivideUp(out_.channels, group_units_), {});
    for (int64_t first = 0; Group& group : groups_) {
      group.units = {first, std::min(out_.channels, first + group_units_)};
      for (int64_t input = 0; input < depth_; input += kBlockInputs) {
        AddBlock(group, {input, std::min(depth_, input + kBlockInputs)});
      }
      first += group_units_;
    }
  }

  void Forward(bool /*training*/) override {
    const int64_t strips = DivideUp(OutRows(), strip_),
                  pieces = DivideUp(in_.channels, kBlockInputs);
    pool_.ForEach(strips * taps_ * pieces, [&](int64_t i) {
      const int64_t strip = i / pieces / taps_, tap = i / pieces % taps_;
      const int64_t channel = i % pieces * kBlockInputs;
      const Range rows = RowsOf(strip);
      kernels_.transpose(in_.values + (tap * OutRows() + rows.first) * in_.pitch + channel,
                         {rows.Count(), std::min(kBlockInputs, in_.channels - channel), in_.pitch},
                         InputsOf(strip) + (tap * in_.channels + channel) * strip_, strip_);
    });
    pool_.Run([&](int thread) {
      const Range part = PartOf(std::ssize(groups_) * strips, thread, pool_.Size());
      for (int64_t i = part.first; i < part.end; ++i) {
        Compute(groups_[i / strips], i % strips, context_.workspaces[thread].scratch.Data());
      }
    });
  }

  void Backward() override {}

 private:
  Range RowsOf(int64_t strip) const {
    return {strip * strip_, std::min(OutRows(), (strip + 1) * strip_)};
  }
  float* InputsOf(int64_t strip) const {
    return context_.transposed.Data() + strip * depth_ * strip_;
  }

  // Units are sorted by their entries, so that a pair needs little padding and the processor
  // foresees the ends of loops.
  void AddBlock(Group& group, Range inputs) const {
    struct Row {
      uint16_t number;
      std::vector<std::pair<float, uint16_t>> entries;
    };
    std::vector<int64_t> columns;
    for (int64_t input = inputs.first; input < inputs.end; ++input) {
      columns.push_back(input % in_.channels * taps_ + input / in_.channels);
    }
    std::vector<Row> rows;
    for (int64_t unit = group.units.first; unit < group.units.end; ++unit) {
      Row row{static_cast<uint16_t>(unit - group.units.first)};
      for (int64_t i = 0; i < inputs.Count(); ++i) {
        const float weight = weight_.Data()[unit * depth_ + columns[i]];
        if (weight != 0) row.entries.emplace_back(weight, i * strip_);
      }
      if (!row.entries.empty()) rows.push_back(std::move(row));
    }
    std::ranges::sort(rows, std::greater(), [](const Row& row) { return row.entries.size(); });
    // An odd row is paired with a spare one, whose sums nobody reads.
    if (rows.size() % 2 != 0) rows.push_back({static_cast<uint16_t>(group_units_)});
    for (size_t i = 0; i < rows.size(); i += 2) {
      const size_t count = rows[i].entries.size();
      rows[i + 1].entries.resize(count);
      group.pairs.push_back({rows[i].number, rows[i + 1].number, static_cast<uint16_t>(count)});
      for (size_t entry = 0; entry < 2 * count; ++entry) {
        const auto [weight, offset] = rows[i + entry % 2].entries[entry / 2];
        group.weights.push_back(weight);
        group.offsets.push_back(offset);
      }
    }
    group.starts.emplace_back(group.pairs.size(), group.weights.size());
  }

  void Compute(const Group& group, int64_t strip, float* sums) const {
    const Range rows = RowsOf(strip), units = group.units;
    for (int64_t i = 0; i < units.Count(); ++i) {
      std::fill_n(sums + i * strip_, strip_, bias_ ? bias_->Data()[units.first + i] : 0);
    }
    for (size_t block = 0; block + 1 < group.starts.size(); ++block) {
      const auto [pair, entry] = group.starts[block];
      kernels_.multiply_sparse(
          {.pairs = std::span(group.pairs).subspan(pair, group.starts[block + 1].first - pair),
           .weights = group.weights.data() + entry,
           .offsets = group.offsets.data() + entry,
           .x = InputsOf(strip) + block * kBlockInputs * strip_,
           .y = sums,
           .columns = rows.Count()});
    }
    if (relu_) kernels_.activate({model::Function::kRelu}, sums, units.Count() * strip_, sums);
    kernels_.transpose(sums, {units.Count(), rows.Count(), strip_},
                       out_.values + rows.first * out_.pitch + units.first, out_.pitch);
  }

  Weights& weight_;
  Weights* bias_;
  bool relu_;
  int64_t taps_;  // The pixels of a flattened image, or 1.
  int64_t depth_;
  int64_t strip_;
  int64_t group_units_;
  std::vector<Group> groups_;
};

}  // namespace

LayerPointer MakeSparseDense(LayerContext& context, const model::Operator& op, Tensor& in,
                             Tensor& out, Fused fused) {
  return std::make_unique<SparseDense>(context, op, in, out, fused);
}

}  // namespace trainbench::worker::native
