#include "common/model/memory.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "common/model/cost.h"
#include "common/model/holdings.h"

namespace trainbench::model {
namespace {

constexpr double kMiB = 1 << 20;

// The bytes of a network's weights in fp32, after tensor parallelism and before FSDP.
struct Weights {
  Weights(const Network& network, const Layout& layout) : each(network.parameters.size()) {
    const std::vector<Split> splits = SplitsOf(network);
    std::map<int, double> by_block;
    for (size_t op = 0; op < splits.size(); ++op) {
      for (const int index : network.operators[op].parameters) {
        if (each[index] > 0) continue;
        each[index] = kFloat * Elements(network.parameters[index].shape) /
                      (splits[op] == Split::kWhole ? 1 : layout.tensor);
        all += each[index];
        by_block[network.operators[op].block] += each[index];
      }
    }
    root = std::exchange(by_block[0], 0);
    largest_block = std::ranges::max(by_block | std::views::values);
  }

  std::vector<double> each;
  double all = 0;
  double root = 0;  // They are in no block.
  double largest_block = 0;
};

// Tensor parallelism alone needs no FSDP, but its replicas do.
bool UsesFsdp(const Layout& layout) {
  return layout.Divides() && layout.shards * layout.replicas > 1;
}

// What FSDP holds beside a rank's shards.
struct Gathered {
  double staying = 0;  // These are all weights, if no block gives its own back.
  double passing = 0;
  double reducing = 0;  // These are whole gradients, and the buffers in which they are scattered.
};

Gathered GatheredOf(const Weights& weights, const Layout& layout,
                    const run::Configuration& configuration) {
  if (!UsesFsdp(layout)) return {};
  const double low = IsHalf(configuration.precision) ? 0.5 : 1;
  Gathered gathered;
  if (layout.shards > 1 && configuration.shard != run::Shard::kZero2) {
    // One block computes while the next arrives, in a buffer of its own.
    gathered.passing = weights.root + 2 * low * weights.largest_block;
  } else {
    gathered.staying = weights.root + low * (weights.all - weights.root);
  }
  // The root's gradients wait from the last layer until the first. Gloo copies what it reduces.
  const double buffers = IsGpu(configuration.device) ? 1 : 2;
  gathered.reducing = weights.root + std::max(buffers * weights.root + weights.largest_block,
                                              (low + buffers + 1) * weights.largest_block);
  return gathered;
}

// The bytes that a forward and a backward pass of one network hold beside its weights and state.
struct Pass {
  double activations = 0;
  double while_running = 0;  // It adds what an operator other than the last needs while it runs.
  double peak = 0;
};

// `logits` are the bytes that the last operator and the loss hold.
Pass FollowBackward(const Model& model, const Network& network, double batch, double logits,
                    const run::Configuration& configuration, const Layout& layout) {
  const Holdings holdings(model.data, network, configuration);
  const Weights weights(network, layout);
  const std::vector<Operator>& operators = network.operators;
  const int last = static_cast<int>(operators.size()) - 1;
  const auto block = [&](int op) {
    return configuration.recompute && op <= last ? operators[op].block : 0;
  };
  const auto weight_bytes = [&](int op) {
    double bytes = 0;
    for (const int index : operators[op].parameters) bytes += weights.each[index];
    return bytes;
  };
  // Autocast's copy of a weight lives as long as the layer's activations. FSDP makes a block's.
  const auto kept = [&](int op) {
    const bool casts = !(UsesFsdp(layout) && operators[op].block != 0) &&
                       IsHalf(configuration.precision) &&
                       Macs(model.data, network, operators[op]) > 0;
    return batch * holdings.Kept(op) + (casts ? weight_bytes(op) / 2 : 0);
  };
  const auto kept_at_first = [&](int op) {
    if (block(op + 1) != 0 && block(op + 1) != block(op))
      return std::max(block(op) ? 0 : kept(op), batch * holdings.Output(op));
    return block(op) == 0 ? kept(op) : block(op + 1) == block(op) ? 0 : batch * holdings.Output(op);
  };
  double live = 0, gradients = 0;
  for (int op = 0; op <= last; ++op) live += kept_at_first(op);
  // Earlier micro-batches have left all gradients.
  const bool has_gradients = configuration.accumulate > 1;
  std::vector<bool> has_gradient(network.parameters.size(), has_gradients);
  if (has_gradients) gradients = weights.all / layout.shards;
  Pass pass{.activations = live, .peak = live + gradients + logits};
  for (int op = last; op >= 0; --op) {
    if (block(op) != 0 && block(op + 1) != block(op)) {
      for (int inner = op; block(inner) == block(op); --inner)
        live += kept(inner) - kept_at_first(inner);
    }
    const double passing = op == last && logits > 0 ? logits : batch * holdings.Passing(op);
    // A gradient is first made apart: in the low type, or to be added to an earlier one.
    const double apart = IsHalf(configuration.precision) || As<Conv>(operators[op]) ? 1.5 : 1;
    pass.activations = std::max(pass.activations, live);
    if (op < last) pass.while_running = std::max(pass.while_running, live + passing);
    pass.peak = std::max(pass.peak, live + gradients + passing + apart * weight_bytes(op));
    for (const int index : operators[op].parameters) {
      if (!has_gradient[index]) gradients += weights.each[index] / layout.shards;
      has_gradient[index] = true;
    }
    live -= block(op) == 0 ? kept_at_first(op) : kept(op);
  }
  return pass;
}

double LogitBytes(const Model& model, int64_t batch, const run::Configuration& configuration) {
  if (!HasAccuracy(model)) return 0;
  const bool half = IsHalf(configuration.precision), on_gpu = IsGpu(configuration.device);
  const bool tuned = configuration.tuning == run::Tuning::kTuned;
  const double all = 1.0 * batch * Elements(model.networks[0].operators.back().shape);
  if (configuration.task == run::Task::kInfer) return all * (half ? 2 + kFloat : kFloat);
  if (tuned && model.objective == Objective::kMultiLabel) return kFloat * all;
  // The log-softmax, its gradient and the logits' gradient exist together.
  if (!tuned || !ScoresInChunks(model)) return 3 * kFloat * all;
  if (TraitsOf(configuration.engine).in_python) {  // These numbers are those of pytorch_loss.py.
    const double most = (on_gpu ? 4096.0 : 512.0) * model.data.classes;
    const double chunk = all / std::max(2.0, std::ceil(all / most));
    return 2 * (half ? 2 : kFloat) * (all > 1 << 22 ? chunk : all);
  }
  const int64_t tokens = static_cast<int64_t>(std::min(all / model.data.classes, 0x1p60));
  const double chunk =
      1.0 * TokensInChunk(tokens, model.data.classes, !on_gpu) * model.data.classes;
  return chunk * (!half ? kFloat : on_gpu && !HasOwnGpuKernels(configuration) ? 2 + kFloat : 2);
}

double LibraryBytes(const run::Configuration& configuration) {
  if (IsGpu(configuration.device)) return 64 * kMiB;  // It is cuBLAS's workspaces.
  const bool tuned = configuration.tuning == run::Tuning::kTuned;
  if (TraitsOf(configuration.engine).in_python) return (tuned ? 440 : 340) * kMiB;
  return (tuned ? 170 : 230) * kMiB;
}

}  // namespace

bool ScoresInChunks(const Model& model) {
  constexpr int64_t kLeastVocabulary = 100;  // Fewer logits are no larger than any other layer.
  return model.objective == Objective::kNextToken && model.data.classes >= kLeastVocabulary &&
         As<Dense>(model.networks[0].operators.back());
}

// Each chunk reads the weights and adds to their gradient, which takes enough tokens to pay for.
int64_t TokensInChunk(int64_t tokens, int64_t vocabulary, bool on_cpu) {
  const int64_t most = on_cpu ? std::max<int64_t>(256, (1 << 22) / vocabulary)
                              : std::max<int64_t>(1024, (1 << 28) / vocabulary);
  const int64_t chunks = std::max<int64_t>(2, (tokens + most - 1) / most);
  return (tokens + chunks - 1) / chunks;
}

double LargestWeightBytes(const Model& model) {
  double largest = 0;
  for (const Network& network : model.networks) {
    for (const Parameter& parameter : network.parameters)
      largest = std::max(largest, kFloat * Elements(parameter.shape));
  }
  return largest;
}

MemoryEstimate EstimateMemory(const Model& model, int64_t micro_batch,
                              const run::Configuration& configuration, int64_t nodes) {
  const Layout layout = LayoutOf(configuration, nodes);
  const Weights weights(model.networks[0], layout);
  MemoryEstimate estimate{
      .weights = layout.Divides() ? weights.all / layout.shards : kFloat * ParameterCount(model),
      .logits = LogitBytes(model, micro_batch, configuration)};
  const double largest_weight = LargestWeightBytes(model) / layout.shards;
  double step = 0;
  if (configuration.task == run::Task::kInfer) {
    const Holdings holdings(model.data, model.networks[0], configuration);
    for (int op = 0; op + 1 < std::ssize(model.networks[0].operators); ++op)
      estimate.activations = std::max(estimate.activations, micro_batch * holdings.Passing(op));
    step = estimate.activations + estimate.logits +
           (IsHalf(configuration.precision) ? estimate.weights / 2 : largest_weight);
  } else {
    double passing = 0;
    for (const Network& network : model.networks) {
      // A discriminator holds a real and a fake batch at once.
      const double batch = micro_batch * (&network == model.networks.data() ? 1.0 : 2.0);
      const Pass pass =
          FollowBackward(model, network, batch, estimate.logits, configuration, layout);
      estimate.activations += pass.activations;
      passing = std::max(passing, pass.while_running - pass.activations);
      step += pass.peak;
    }
    estimate.optimizer = estimate.weights * OptimizerStates(model.optimizer);
    // Several ranks also have buckets in which they exchange the gradients.
    const double buckets = configuration.ranks > 1 && !layout.Divides() ? estimate.weights : 0;
    estimate.gradients = estimate.weights + buckets;
    // An optimizer that is not fused makes copies of each weight in turn, and so does tying.
    // On a GPU, torch.optim copies all at once.
    const bool at_once = IsGpu(configuration.device) && TraitsOf(configuration.engine).in_python;
    const double copies =
        at_once ? std::min(estimate.weights, estimate.optimizer) : 2 * largest_weight;
    const Gathered gathered = GatheredOf(weights, layout, configuration);
    // A sharded rank on a CPU returns freed blocks to the system, and so reuses as a GPU does.
    if (IsGpu(configuration.device) || layout.shards > 1) {
      const bool fused = configuration.tuning == run::Tuning::kTuned;
      // The root's buffer is filled when the activations are gone.
      step = gathered.passing +
             std::max(step + std::min(gathered.reducing, weights.root + 3 * weights.largest_block),
                      estimate.weights + gathered.reducing);
      step = buckets + std::max(step, estimate.weights + (fused ? 0 : copies));
    } else {  // A CPU's heap can seldom put gradients where activations were.
      step = estimate.gradients + estimate.activations + estimate.logits + passing + copies +
             gathered.passing + gathered.reducing;
    }
    estimate.weights += gathered.staying;
  }
  estimate.peak = static_cast<uint64_t>(
      std::min(LibraryBytes(configuration) + estimate.weights + estimate.optimizer + step, 0x1p63));
  return estimate;
}

double EstimateTraffic(const Model& model, int64_t batch, const run::Configuration& configuration,
                       int64_t nodes) {
  const Layout layout = LayoutOf(configuration, nodes);
  const bool training = configuration.task == run::Task::kTrain;
  double output_moves = 0, weight_bytes = 0;
  for (const Network& network : model.networks) {
    weight_bytes += Weights(network, layout).all;
    const std::vector<Split> splits = SplitsOf(network);
    for (size_t i = 0; i < splits.size(); ++i) {
      const Operator& op = network.operators[i];
      // An output is written and read. Training reads it again, and writes and reads its gradient.
      const int moves = (training ? 5 : 2) + (configuration.recompute && op.block != 0 ? 2 : 0);
      if (CostOf(model.data, network, op).moves_output)
        output_moves += 1.0 * moves * batch * Elements(op.shape) /
                        (SplitsOutput(splits[i]) ? layout.tensor : 1);
    }
  }
  // Both passes read a weight and one writes its gradient, which a further micro-batch also reads.
  // The update reads and writes all of the rank's shard.
  const double passes = (4 + configuration.recompute) * configuration.accumulate - 1;
  const double update = (3.0 + 2 * OptimizerStates(model.optimizer)) / layout.shards;
  return output_moves * (IsHalf(configuration.precision) ? 2 : 4) +
         (training ? passes + update : 1) * weight_bytes;
}

}  // namespace trainbench::model
