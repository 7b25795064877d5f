#include "coordinator/client/analysis/feasibility.h"

#include <utility>

#include "common/catalog/catalog.h"
#include "common/model/engine_limits.h"
#include "common/model/layout.h"
#include "common/model/memory.h"

namespace trainbench::analysis {

Feasibility::Feasibility(const CaseList& cases, std::vector<store::DescriptionRow> descriptions)
    : descriptions_(std::move(descriptions)) {
  for (const CaseRow* row : Where(cases, RunsModel)) {
    const Variant variant(*row);
    for (const bool anywhere : {false, true}) {
      run_.insert(variant.Hash(anywhere));
      if (row->reason != Reason::kOutOfMemory) continue;
      const size_t key = variant.With(Axis::kBatch, {}).Hash(anywhere);
      int64_t& least = least_too_large_.try_emplace(key, INT64_MAX).first->second;
      least = std::min(least, variant.Number(Axis::kBatch));
    }
  }
}

bool Feasibility::IsNew(const Variant& variant) const {
  return !run_.contains(variant.Hash(variant.IsPlacedAnew()));
}

bool Feasibility::CanRun(const Variant& variant, const Capacity& capacity) {
  const CaseRow& row = variant.Origin();
  const run::Configuration configuration = variant.Configuration();
  // Each micro-batch needs a sample, and each rank of a script an equal share.
  if (const int64_t batch = variant.Number(Axis::kBatch); batch > 0) {
    if (batch < variant.Parts() || batch > INT32_MAX) return false;
    if (row.work == Work::kScript && batch % variant.Parts() != 0) return false;
  }
  if (row.work == Work::kModel) {
    if (!row.engine) return false;  // It is one of a later release.
    if (model::RefusalOfRanks(configuration, variant.Nodes())) return false;
    const model::Model* model = ModelOf(row);
    // A step takes no more samples than the data has.
    const int64_t samples = variant.Number(Axis::kLimit);
    if (samples > 0 &&
        variant.Number(Axis::kBatch) > std::max(samples, row.global_batch.value_or(0)))
      return false;
    if (model ? model::Refusal(*model, configuration) : run::Refusal(configuration)) return false;
  }
  return Fits(variant, capacity);
}

bool Feasibility::Fits(const Variant& variant, const Capacity& capacity) {
  const CaseRow& row = variant.Origin();
  const auto too_large =
      least_too_large_.find(variant.With(Axis::kBatch, {}).Hash(variant.IsPlacedAnew()));
  if (too_large != least_too_large_.end() && variant.Number(Axis::kBatch) >= too_large->second)
    return false;
  const run::Configuration configuration = variant.Configuration();
  const bool on_gpu = run::IsGpu(configuration.device);
  const uint64_t room =
      on_gpu ? capacity.gpu_bytes : capacity.memory_bytes / variant.RanksPerNode();
  const int64_t batch = std::max<int64_t>(1, variant.MicroBatch());
  // The worker refuses a batch whose estimate leaves less than 15 %, and it also holds the data.
  constexpr double kMargin = 1.25;
  if (const model::Model* model = ModelOf(row))
    return kMargin * model::EstimateMemory(*model, batch, configuration, variant.Nodes()).peak <=
           room;
  // Of a script only the peak is known, which grows at most as the batch does.
  const std::optional<double> peak = on_gpu ? row.peak_device_bytes : row.peak_ram_bytes;
  const int64_t own_batch = GivenBatch(row).value_or(batch);
  return !peak || batch <= own_batch || *peak * batch / own_batch <= room;
}

const model::Model* Feasibility::ModelOf(const CaseRow& row) {
  const Row key = {row.campaign_id, row.workload, SettingOf(row, Axis::kParameters)};
  if (std::exchange(model_key_, key) != key) {
    model_.reset();
    for (const auto& [campaign_id, workload, yaml] : descriptions_) {
      if (campaign_id != row.campaign_id || workload != row.workload) continue;
      try {
        model_ = catalog::Lower({*workload, *yaml}, ParametersOf(row));
      } catch (const InputError&) {  // Another release wrote it, or a secret in it is masked.
        break;
      }
    }
  }
  return model_ ? &*model_ : nullptr;
}

}  // namespace trainbench::analysis
