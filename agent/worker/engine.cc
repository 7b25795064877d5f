#include "agent/worker/engine.h"

#include <algorithm>

#include "common/model/engine_limits.h"

namespace trainbench::worker {

Schedule TestSchedule(const Job& job) {
  const int64_t samples = job.data.test.Count();
  return {samples, std::min(job.schedule.GlobalBatch(), samples), job.spec.rank, job.spec.world,
          std::nullopt};
}

int64_t SpareBytes(const Job& job, uint64_t total) {
  // Each process chooses its kernels and their workspaces anew, so no two need quite the same.
  const uint64_t margin = total / 20;
  // NCCL's buffers grow with the channels and peers that larger GPUs have.
  const uint64_t transport = job.spec.world > 1 ? total / 32 : 0;
  return margin + transport;
}

void RequireSupport(const Job& job) {
  const Spec& spec = job.spec;
  const auto refusal =
      model::Refusal(job.model, {.engine = *FromName<run::Engine>(spec.engine),
                                 .task = *FromName<run::Task>(spec.task),
                                 .device = FromName<run::Device>(spec.device),
                                 .precision = *FromName<run::Precision>(spec.precision),
                                 .tuning = spec.tuned ? run::Tuning::kTuned : run::Tuning::kStock,
                                 .ranks = spec.world});
  if (refusal) throw Failure("unsupported", refusal->what(), "");
}

}  // namespace trainbench::worker
