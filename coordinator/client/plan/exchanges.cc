#include "coordinator/client/plan/exchanges.h"

#include <cmath>
#include <set>

namespace trainbench::plan {
namespace {

using run::Shard;

constexpr double kBucketBytes = 25 << 20;  // It is DistributedDataParallel's.

// The bytes are those of weights in fp32.
struct Parts {
  explicit Parts(const model::Model& model) {
    std::set<int> numbers;
    double macs = 0;
    for (const model::Network& network : model.networks) {
      std::set<int> counted;
      for (const model::Operator& op : network.operators) {
        const double own_macs = model::Macs(model.data, network, op);
        macs += own_macs;
        if (op.block != 0) {
          numbers.insert(op.block);
          share_of_blocks += own_macs;
        }
        for (const int index : op.parameters) {
          if (!counted.insert(index).second) continue;
          const double bytes = sizeof(float) * model::Elements(network.parameters[index].shape);
          (op.block != 0 ? blocks : root) += bytes;
          if (numbers.empty()) leading += bytes;
        }
      }
    }
    share_of_blocks /= std::max(1.0, macs);
    block = numbers.empty() ? root : blocks / numbers.size();
  }

  double All() const { return root + blocks; }

  double root = 0, blocks = 0, block = 0;
  double leading = 0;          // They come before all blocks, so their gradients come last.
  double share_of_blocks = 0;  // It is their share of the arithmetic.
};

// A ring's busiest link carries (n - 1) / n of a buffer. NCCL has trees for small messages.
double SecondsOf(const Exchange& exchange, const Link& link, bool on_gpu) {
  const double ranks = exchange.group, timed = link.ranks;
  const double hops = on_gpu ? std::log2(ranks) / std::log2(timed) : (ranks - 1) / (timed - 1);
  const double per_byte = std::max(0.0, link.message_s - link.latency_s) / link.message_bytes;
  return exchange.bytes * per_byte * (1 - 1 / ranks) / (1 - 1 / timed) +
         exchange.bytes / exchange.message_bytes * link.latency_s * hops;
}

}  // namespace

std::vector<Exchange> ExchangesOf(const model::Model& model, const v1::RunSpec& spec) {
  const run::Configuration configuration = ConfigurationOf(spec);
  const model::Layout layout = LayoutOf(spec);
  const Parts parts(model);
  const bool several = spec.nodes() > 1;
  std::vector<Exchange> exchanges;
  if (layout.replicas > 1) {
    const double message = layout.Divides() ? parts.block : std::min(kBucketBytes, parts.All());
    exchanges.push_back({"allreduce", message, parts.All(), layout.replicas, several});
  }
  if (layout.shards > 1) {
    const bool crosses = several && configuration.shard != Shard::kHsdp;
    const bool regathers = configuration.shard != Shard::kZero2;
    const double low = IsHalf(configuration.precision) ? 0.5 : 1;
    exchanges.push_back({"allgather", low * parts.block,
                         parts.root + (regathers ? 2 : 1) * low * parts.blocks, layout.shards,
                         crosses, regathers});
    exchanges.push_back({"reducescatter", parts.block, parts.All(), layout.shards, crosses, true});
  }
  return exchanges;
}

double ShareOncePerStep(const model::Model& model, const v1::RunSpec& spec) {
  if (TensorParallelCount(spec) > 1) return 0;  // Its all-reduces in each layer outweigh the rest.
  double once = 0, all = 0;
  for (const Exchange& exchange : ExchangesOf(model, spec)) {
    // Gloo's reduce-scatter is an all-reduce, which sends twice as much.
    const bool twice = exchange.operation == "allreduce" ||
                       (exchange.operation == "reducescatter" && !OnGpu(spec));
    const double bytes = (twice ? 2 : 1) * exchange.bytes;
    all += bytes * (exchange.in_each_micro_batch ? MicroBatchCount(spec) : 1);
    if (!exchange.in_each_micro_batch) once += bytes;
  }
  return all > 0 ? once / all : 0;
}

double ExposedBetweenNodes(const model::Model& model, const v1::RunSpec& spec, const Links& links,
                           const Computation& computation, double slowdown) {
  double once_s = 0, each_s = 0, message_bytes = 0;
  for (const Exchange& exchange : ExchangesOf(model, spec)) {
    if (!exchange.crosses_nodes) continue;
    (exchange.in_each_micro_batch ? each_s : once_s) +=
        slowdown * SecondsOf(exchange, links.at(exchange.operation), OnGpu(spec));
    message_bytes = std::max(message_bytes, exchange.message_bytes);
  }
  const Parts parts(model);
  // FSDP waits for each of Gloo's collectives at once.
  const bool overlaps = OnGpu(spec) || !LayoutOf(spec).Divides();
  // No computation is left to hide the last message, and none has a gradient before the first.
  const double last = std::min(1.0, (parts.leading + message_bytes) / parts.All());
  const double between = parts.share_of_blocks * (1 - std::min(1.0, message_bytes / parts.blocks));
  const auto exposed = [&](double seconds, double hiding_s) {
    return overlaps && parts.blocks > 0 ? std::max(last * seconds, seconds - between * hiding_s)
                                        : seconds;
  };
  return exposed(once_s, computation.backward_s) +
         MicroBatchCount(spec) * exposed(each_s, computation.whole_s);
}

}  // namespace trainbench::plan
