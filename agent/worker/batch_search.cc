#include "agent/worker/batch_search.h"

#include <algorithm>
#include <cmath>

#include "agent/worker/batch.h"
#include "agent/worker/input/dataset.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

// A trial takes seconds, and a batch that is a little larger is no faster.
constexpr double kGpuSlack = 0.02;

int64_t LargestOnHost(const Spec& spec, const model::Model& model, int64_t bound) {
  if (spec.memory_limit_bytes == 0) return bound;
  return LargestBatch(1, bound, /*slack=*/0, [&](int64_t batch) {
    return HostMemory(spec, model, batch * spec.world) <= spec.memory_limit_bytes;
  });
}

int64_t LargestOnGpu(const BatchSearch& search, int64_t bound) {
  // Each batch that fails is smaller than those that failed before, so the last is the limit.
  std::optional<Failure> limit;
  int64_t failed = 0;
  const int64_t found = LargestBatch(search.model.batch, bound, kGpuSlack, [&](int64_t batch) {
    std::optional<Failure> failure = search.try_on_gpu(batch * search.spec.world);
    if (search.least(!failure) == 1) return true;
    limit = std::move(failure);
    failed = batch;
    return false;
  });
  const bool other_cause = limit && limit->reason != "out_of_memory";
  if (found > 0) {
    if (other_cause) {
      search.events.Warn(Concat("--batch max stopped short of the GPU's memory, since a batch of ",
                                failed, " fails: ", limit->what()));
    }
    return found;
  }
  if (other_cause) throw Failure(*limit);
  throw Failure("out_of_memory", "even a batch of 1 does not fit the GPU's memory",
                "use a smaller model, or --precision bf16", /*is_echo=*/!limit);
}

}  // namespace

int64_t LargestBatch(int64_t first, int64_t bound, double slack,
                     const std::function<bool(int64_t)>& fits) {
  constexpr int64_t kGrowth = 4;
  int64_t good = 0, bad = bound + 1;
  for (int64_t batch = first; bad - good > 1 && (bad > bound || bad > (1 + slack) * good);) {
    batch = std::clamp(batch, good + 1, bad - 1);
    (fits(batch) ? good : bad) = batch;
    batch = bad > bound ? kGrowth * good
            : good == 0 ? bad / kGrowth
                        : std::llround(std::sqrt(1.0 * good * bad));
  }
  return good;
}

int64_t FindLargestGlobalBatch(const BatchSearch& search) {
  const Spec& spec = search.spec;
  if (!spec.OnCuda() && spec.memory_limit_bytes == 0) {
    throw Failure("unsupported", "--batch max needs to know how much memory there is",
                  "give a number for --batch");
  }
  RequireHostMemory(spec, search.model, spec.world);
  // Synthetic data grows with the batch, unless it is limited.
  const int64_t samples = CountTrainingSamples(spec, search.model, INT32_MAX);
  const int64_t by_data = std::max<int64_t>(1, samples / spec.world);
  const int64_t by_index = spec.OnCuda() ? IndexLimit(search.model) : INT64_MAX;
  const int64_t by_host =
      search.least(LargestOnHost(spec, search.model, std::min(by_data, by_index)));
  const int64_t each = spec.OnCuda() ? LargestOnGpu(search, by_host) : by_host;
  if (each == by_data) {
    search.events.Warn(Concat("--batch max found room for all ", samples,
                              " training samples, so the data and not the memory limits it; use "
                              "more data, or synthetic"));
  } else if (each == by_index) {
    search.events.Warn(Concat("--batch max stopped at ", each,
                              ", the most that CUDA's kernels can index, and not at the memory"));
  } else if (each == by_host && spec.OnCuda()) {
    search.events.Warn(Concat("--batch max stopped at ", each,
                              " for the host's memory, and not the GPU's; ask for more memory"));
  }
  return each * spec.world;
}

}  // namespace trainbench::worker
