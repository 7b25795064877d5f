#include "agent/worker/engines/libtorch/network.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <ranges>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/cpu/kernels.h"
#include "agent/worker/events.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::libtorch {
namespace {

// A GPU's kernels may load whole vectors, so each batch norm's statistics start at a multiple.
int64_t Aligned(int64_t channels) { return (channels + 15) / 16 * 16; }

// Turns mixed precision on within its scope, if it gets a `type`. The `cache` of cast weights must
// be off for a graph.
class Autocast {
 public:
  Autocast(at::DeviceType device, std::optional<at::ScalarType> type, bool cache)
      : device_(device), on_(type) {
    if (!on_) return;
    at::autocast::set_autocast_dtype(device, *type);
    at::autocast::set_autocast_cache_enabled(cache);
    at::autocast::set_autocast_enabled(device, true);
  }

  ~Autocast() {
    if (!on_) return;
    at::autocast::set_autocast_enabled(device_, false);
    at::autocast::clear_cache();
  }

 private:
  at::DeviceType device_;
  bool on_;
};

// Returns a function that exchanges the random generator's state with the one that it has now.
std::function<void()> KeepRandomState(Device& device) {
  const at::Generator generator = at::globalContext().defaultGenerator(device.Where());
  const auto kept = std::make_shared<Tensor>();
  device.ChangeRandomState([=] { *kept = generator.get_state(); });
  return [&device, generator, kept] {
    device.ChangeRandomState(
        [=] { at::Generator(generator).set_state(std::exchange(*kept, generator.get_state())); });
  };
}

}  // namespace

Network::Network(const model::Network& description, const LayerOptions& options, Device& device,
                 bool recompute)
    : options_(options),
      device_(device),
      caches_casts_(!recompute && (!options.tuned || options.on_cpu)),
      input_value_(description.operators.size()) {
  const std::vector<Tensors> state = CreateState(description);
  const auto block = [&](int at) {
    return recompute && at < input_value_ ? description.operators[at].block : 0;
  };
  std::vector<bool> feeds_only_next = FeedsOnlyNext(description);
  for (int i = 0; i < input_value_; ++i)
    feeds_only_next[i] = feeds_only_next[i] && block(i) == block(i + 1);
  const auto make_stage = [&](int first) -> Stage {
    const model::Operator& op = description.operators[first];
    const auto* input = As<model::Input>(op);
    std::vector<int> inputs = input ? std::vector{input_value_ + input->source} : op.inputs;
    const auto fusion =
        options.tuned ? Fuse(description, feeds_only_next, first, state, options) : std::nullopt;
    if (!fusion) return {MakeLayer(op, state[first], options), inputs, first};
    optimisations_.insert(fusion->name);
    inputs.insert(inputs.end(), fusion->more_inputs.begin(), fusion->more_inputs.end());
    return {fusion->layer, inputs, first + fusion->length - 1};
  };
  for (int first = 0; first < input_value_; first = stages_.back().output + 1) {
    std::vector<Stage> stages = {make_stage(first)};
    while (block(first) != 0 && block(stages.back().output + 1) == block(first))
      stages.push_back(make_stage(stages.back().output + 1));
    stages_.push_back(block(first) == 0 ? stages[0]
                                        : Recomputing(std::move(stages), description, first));
  }
  FindSpentValues(stages_);
  if (options.gpu) optimisations_.insert("trainbench's own CUDA kernels");
  if (HasOwnProducts(options)) optimisations_.insert("trainbench's own matrix products");
}

void Network::FindSpentValues(std::vector<Stage>& stages) {
  std::set<int> read_later;
  for (Stage& stage : stages | std::views::reverse) {
    for (const int value : stage.inputs) {
      if (read_later.insert(value).second) stage.spent.push_back(value);
    }
  }
}

Network::Stage Network::Recomputing(std::vector<Stage> stages, const model::Network& description,
                                    int first) const {
  FindSpentValues(stages);
  std::set<int> outside, parameters;
  bool has_statistics = false;
  for (int i = first; i <= stages.back().output; ++i) {
    const model::Operator& op = description.operators[i];
    std::ranges::copy_if(op.inputs, std::inserter(outside, outside.end()),
                         [&](int input) { return input < first; });
    parameters.insert(op.parameters.begin(), op.parameters.end());
    has_statistics = has_statistics || As<model::BatchNorm>(op);
  }
  Tensors weights;
  for (const int index : parameters) weights.push_back(weights_[index]);
  const auto run = [this, outside, shared = std::make_shared<std::vector<Stage>>(stages)](
                       const Tensors& in, bool training) {
    Tensors values(input_value_);
    for (size_t i = 0; const int value : outside) values[value] = in[i++];
    return Run(*shared, values, training);
  };
  const Layer layer = [=, this](const Tensors& in, bool training) {
    if (!training || !at::GradMode::is_enabled()) return run(in, training);
    // The second pass must drop the same values, and leave no trace in the running statistics.
    const auto compute = [=, this, swap_random_state = KeepRandomState(device_)](
                             const Tensors& inputs, bool again) {
      if (!again) return run(inputs, true);
      const Autocast autocast(device_.Where().type(), options_.low_type, /*cache=*/false);
      const Tensor statistics = has_statistics ? statistics_.clone() : Tensor();
      swap_random_state();
      Tensor output = run(inputs, true);
      swap_random_state();
      if (has_statistics) statistics_.copy_(statistics);
      return output;
    };
    return Recomputed(compute, in, weights);
  };
  return {layer, {outside.begin(), outside.end()}, stages.back().output};
}

std::vector<Tensors> Network::CreateState(const model::Network& description) {
  for (const model::Parameter& parameter : description.parameters) {
    const bool channels_last = options_.tuned && parameter.shape.size() == 4;
    if (channels_last) optimisations_.insert("channels last");
    const auto layout =
        channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    weights_.push_back(
        at::empty(parameter.shape, options_.weights, layout).set_requires_grad(true));
  }
  int64_t channels = 0;
  for (const model::Operator& op : description.operators) {
    if (As<model::BatchNorm>(op)) channels += Aligned(op.shape[0]);
  }
  statistics_ = at::empty({2, channels}, options_.weights);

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

Tensor Network::Run(std::span<const Stage> stages, Tensors& values, bool training) {
  Tensors arguments;
  for (const Stage& stage : stages) {
    arguments.clear();
    for (const int value : stage.inputs) arguments.push_back(values[value]);
    for (const int value : stage.spent) values[value].reset();
    values[stage.output] = stage.layer(arguments, training);
    NoteProgress();
  }
  return values[stages.back().output];
}

Tensor Network::Forward(const Tensor& input, const Tensor& source, bool training,
                        bool without_last) const {
  const Autocast autocast(input.device().type(), options_.low_type, caches_casts_);
  Tensors values(input_value_);
  values.insert(values.end(), {input, source});
  return Run({stages_.begin(), stages_.end() - without_last}, values, training);
}

}  // namespace trainbench::worker::libtorch
