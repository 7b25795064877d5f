#include "agent/worker/engine.h"

#include <algorithm>

#include "common/model/engine_limits.h"

namespace trainbench::worker {

Schedule TestSchedule(const Job& job) {
  const int64_t samples = job.data.test.Count();
  return {samples, std::min(job.schedule.GlobalBatch(), samples), job.spec.rank, job.spec.world,
          std::nullopt};
}

void RequireSupport(const Job& job) {
  const Spec& spec = job.spec;
  const std::string precision = spec.test.double_precision ? "double" : spec.precision;
  const auto refusal = model::Refusal(
      job.model, {spec.engine, spec.task, spec.device, precision, spec.world, spec.tuned});
  if (refusal) throw Failure("unsupported", refusal->what(), "");
}

}  // namespace trainbench::worker
