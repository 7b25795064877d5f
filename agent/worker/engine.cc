#include "agent/worker/engine.h"

#include <algorithm>

namespace trainbench::worker {

std::vector<Share> MicroBatches(int64_t samples, int64_t count) {
  std::vector<Share> parts;
  for (int64_t first = 0; first < samples; first += parts.back().count, --count) {
    parts.push_back({first, (samples - first + count - 1) / count});
  }
  return parts;
}

Schedule TestSchedule(const Job& job) {
  const int64_t samples = job.data.test.Count();
  // Only a micro-batch is known to fit.
  const int64_t batch =
      std::max<int64_t>(job.schedule.GlobalBatch() / job.spec.accumulate, job.spec.world);
  return {samples, std::min(batch, samples), job.spec.rank, job.spec.world, std::nullopt};
}

int64_t SpareBytes(const Job& job, uint64_t total) {
  // Each process chooses its kernels and their workspaces anew, so no two need quite the same.
  const uint64_t margin = total / 20;
  // NCCL's buffers grow with the channels and peers that larger GPUs have.
  const uint64_t transport = job.spec.world > 1 ? total / 32 : 0;
  return margin + transport;
}

Array InitialValues(const Job& job, size_t network, size_t parameter) {
  const model::Parameter& wanted = job.model.networks[network].parameters[parameter];
  const size_t count = model::Elements(wanted.shape);
  NoteProgress();
  if (const auto given = job.spec.probe.Given("weights/" + wanted.name)) {
    if (given->shape == wanted.shape) return *given;
    throw Failure(Reason::kBadData, "the given " + wanted.name + " has the wrong shape", "");
  }
  Array array = Array::Allocate(Type::kFloat, wanted.shape);
  model::FillInitialValues(job.model, network, parameter, job.spec.seed,
                           {reinterpret_cast<float*>(array.values.get()), count});
  return array;
}

}  // namespace trainbench::worker
