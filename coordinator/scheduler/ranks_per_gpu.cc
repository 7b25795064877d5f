#include "coordinator/scheduler/ranks_per_gpu.h"

#include "common/model/layout.h"
#include "common/protocol/run_spec.h"

namespace trainbench::scheduler {

v1::RunSpec OnGpus(const Setting& setting, uint32_t gpus) {
  v1::RunSpec spec = setting.spec;
  if (!setting.per_gpu) return spec;
  spec.set_ranks_per_node(gpus);
  if (setting.fixed_batch) return spec;
  if (spec.has_script())
    spec.mutable_script()->set_global_batch(spec.script().global_batch() * gpus);
  if (spec.has_model()) {
    const uint32_t each = spec.model().global_batch() / DataParallelCount(setting.spec);
    spec.mutable_model()->set_global_batch(each * DataParallelCount(spec));
  }
  return spec;
}

std::optional<InputError> RefusalOnGpus(const Setting& setting, uint32_t gpus) {
  if (!setting.per_gpu || TensorParallelCount(setting.spec) == 1) return std::nullopt;
  return model::RefusalOfRanks(ConfigurationOf(OnGpus(setting, gpus)), setting.spec.nodes());
}

}  // namespace trainbench::scheduler
