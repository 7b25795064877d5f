#include "coordinator/client/analysis/variant.h"

#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using scheduler::SettingColumn, scheduler::SettingColumns;

size_t PlaceOf(Axis axis) {
  const std::vector<SettingColumn>& columns = SettingColumns();
  return std::ranges::find(columns, axis, &SettingColumn::axis) - columns.begin();
}

}  // namespace

Variant::Variant(const CaseRow& row) : origin_(&row), settings_(row.settings) {
  if (row.work == Work::kScript) {
    settings_[PlaceOf(Axis::kBatch)] = CellOf(row.given_global_batch);
    settings_[PlaceOf(Axis::kParameters)] = ParametersText(ParametersOf(row));
  }
  if (*row.asked_batch == "max") settings_[PlaceOf(Axis::kBatch)] = row.asked_batch;
}

Variant Variant::With(Axis axis, Cell value) const {
  Variant changed = *this;
  changed.settings_.at(PlaceOf(axis)) = std::move(value);
  return changed;
}

int64_t Variant::Number(Axis axis) const {
  return static_cast<int64_t>(NumberOf(settings_.at(PlaceOf(axis))).value_or(0));
}

run::Configuration Variant::Configuration() const {
  run::Configuration it;
  for (size_t i = 0; i < settings_.size(); ++i) {
    const Cell& value = settings_[i];
    const auto take = [&](auto& field) {
      if (value != Cell()) store::Assign(value, field);
    };
    const Axis axis = SettingColumns()[i].axis;
    if (axis == Axis::kEngine) take(it.engine);
    if (axis == Axis::kTask) take(it.task);
    if (axis == Axis::kDevice) take(it.device);
    if (axis == Axis::kPrecision) take(it.precision);
    if (axis == Axis::kTuning) take(it.tuning);
    if (axis == Axis::kRanks) take(it.ranks);
    if (axis == Axis::kBatch) it.max_batch = value == "max";
    if (axis == Axis::kAccumulate) take(it.accumulate);
    if (axis == Axis::kRecompute) take(it.recompute);
    if (axis == Axis::kShard) take(it.shard);
    if (axis == Axis::kTensorParallel) take(it.tensor_parallel);
  }
  return it;
}

int64_t Variant::Parts() const {
  const run::Configuration it = Configuration();
  return std::max<int64_t>(1, it.ranks / it.tensor_parallel * it.accumulate);
}

bool Variant::IsPlacedAnew() const {
  return Configuration().device != origin_->device ||
         RanksPerNode() != origin_->ranks / origin_->node_count;
}

size_t Variant::Hash(bool anywhere) const {
  std::string text = anywhere ? "" : *origin_->hardware;
  for (size_t i = 0; i < settings_.size(); ++i) {
    const Axis axis = SettingColumns()[i].axis;
    if (axis == Axis::kLength || axis == Axis::kSeed) continue;
    if (anywhere && (axis == Axis::kThreads || axis == Axis::kSmt)) continue;
    text += '\n' + TextOf(settings_[i]);
  }
  return std::hash<std::string>()(text);
}

}  // namespace trainbench::analysis
