#include "agent/worker/engines/libtorch/network.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <ranges>

#include "agent/worker/events.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::libtorch {
namespace {

// A GPU's kernels may load whole vectors, so each batch norm's statistics start at a multiple.
int64_t Aligned(int64_t channels) { return (channels + 15) / 16 * 16; }

}  // namespace

Network::Network(const model::Network& description, const LayerOptions& options)
    : input_value_(description.operators.size()) {
  const std::vector<Tensors> state = CreateState(description, options);
  const std::vector<bool> feeds_only_next = FeedsOnlyNext(description);
  for (int first = 0; first < input_value_; first = stages_.back().output + 1) {
    const model::Operator& op = description.operators[first];
    auto fusion =
        options.tuned ? Fuse(description, feeds_only_next, first, state, options) : std::nullopt;
    if (fusion) {
      stages_.push_back({fusion->layer, op.inputs, first + fusion->length - 1});
      optimisations_.insert(fusion->name);
    } else {
      stages_.push_back({MakeLayer(op, state[first], options), op.inputs, first});
    }
    if (const auto* input = As<model::Input>(op)) {
      stages_.back().inputs = {input_value_ + input->source};
    }
  }
  std::set<int> read_later;
  for (Stage& stage : stages_ | std::views::reverse) {
    for (const int value : stage.inputs) {
      if (read_later.insert(value).second) stage.spent.push_back(value);
    }
  }
}

std::vector<Tensors> Network::CreateState(const model::Network& description,
                                          const LayerOptions& options) {
  for (const model::Parameter& parameter : description.parameters) {
    const bool channels_last = options.tuned && parameter.shape.size() == 4;
    if (channels_last) optimisations_.insert("channels last");
    const auto layout =
        channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    weights_.push_back(at::empty(parameter.shape, options.weights, layout).set_requires_grad(true));
  }
  int64_t channels = 0;
  for (const model::Operator& op : description.operators) {
    if (As<model::BatchNorm>(op)) channels += Aligned(op.shape[0]);
  }
  statistics_ = at::empty({2, channels}, options.weights);

  std::vector<Tensors> state;
  int64_t first = 0;
  for (const model::Operator& op : description.operators) {
    Tensors& own = state.emplace_back();
    for (const int index : op.parameters) own.push_back(weights_[index]);
    if (!As<model::BatchNorm>(op)) continue;
    statistics_by_layer_.push_back(statistics_.narrow(1, first, op.shape[0]));
    // Each gets a version counter of its own, so that autograd sees no other's update as its.
    for (const Tensor& row : statistics_by_layer_.back().unbind()) {
      own.push_back(row.variable_data());
    }
    first += Aligned(op.shape[0]);
  }
  return state;
}

Tensor Network::PackedStatistics() const {
  return statistics_by_layer_.empty() ? statistics_ : at::cat(statistics_by_layer_, 1);
}

void Network::ResetStatistics() {
  statistics_[0].zero_();
  statistics_[1].fill_(1);
}

Tensor Network::Forward(const Tensor& input, const Tensor& source, bool training) const {
  Tensors values(input_value_), arguments;
  values.insert(values.end(), {input, source});
  for (const Stage& stage : stages_) {
    arguments.clear();
    for (const int value : stage.inputs) arguments.push_back(values[value]);
    for (const int value : stage.spent) values[value].reset();
    values[stage.output] = stage.layer(arguments, training);
    NoteProgress();
  }
  return values[stages_.back().output];
}

}  // namespace trainbench::worker::libtorch
