#include "agent/worker/batch.h"

#include <algorithm>

#include "agent/worker/failure.h"
#include "agent/worker/input/dataset.h"
#include "agent/worker/operators.h"
#include "common/base/text.h"

namespace trainbench::worker {

uint64_t HostMemory(const Spec& spec, const model::Model& model, int64_t global_batch) {
  const uint64_t data = DatasetMemory(spec, model, global_batch);
  const int64_t batch = (global_batch + spec.world - 1) / spec.world;
  if (spec.OnCuda()) {
    // The host puts batches together, as stored and then as floats.
    const bool sparse = model.data.kind == model::DataKind::kSparse;
    const int64_t values = sparse ? model.data.nonzeros : model::Elements(model.data.shape);
    return data + 2 * sizeof(float) * values * batch;
  }
  const uint64_t buckets =
      spec.world > 1 && spec.Trains() ? sizeof(float) * model::ParameterCount(model) : 0;
  return data + buckets + model::EstimateMemory(model, batch, spec.task, spec.precision);
}

void RequireHostMemory(const Spec& spec, const model::Model& model, int64_t global_batch,
                       uint64_t pinned_bytes) {
  const uint64_t needed = HostMemory(spec, model, global_batch) + pinned_bytes;
  if (spec.memory_limit_bytes == 0 || needed <= spec.memory_limit_bytes) return;
  throw Failure("out_of_memory",
                Concat("a batch of ", (global_batch + spec.world - 1) / spec.world,
                       " would need about ", FormatBytes(needed), " of host memory, and ",
                       FormatBytes(spec.memory_limit_bytes), " are allowed"),
                "use a smaller --batch or model, or ask for more memory");
}

int64_t IndexLimit(const model::Model& model) {
  constexpr int64_t kMostGridDepth = 65'535;  // Attention gives each sample a layer of the grid.
  int64_t largest = 1;                        // Of the tensors of one sample.
  for (const model::Network& network : model.networks) {
    for (const model::Operator& op : network.operators) {
      if (model.data.kind == model::DataKind::kSparse && op.inputs.empty()) continue;
      // These compute all gates, or queries, keys and values, as one tensor.
      const int parts = As<model::Recurrent>(op) ? 4 : As<model::Attention>(op) ? 3 : 1;
      largest = std::max(largest, parts * model::Elements(op.shape));
    }
  }
  // A discriminator takes real and fake samples together.
  const int64_t limit = INT32_MAX / (largest * std::ssize(model.networks));
  return std::clamp<int64_t>(limit, 1,
                             Contains<model::Attention>(model) ? kMostGridDepth : INT32_MAX);
}

}  // namespace trainbench::worker
