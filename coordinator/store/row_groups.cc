#include "coordinator/store/row_groups.h"

#include <cmath>

namespace trainbench::store {

using scheduler::Axis, scheduler::SettingColumn, scheduler::SettingColumns;

CaseList Measured(const CaseList& cases) {
  return Where(cases, [](const CaseRow& row) { return row.samples_per_s > 0; });
}

const CaseRow& Fastest(const CaseList& cases) {
  return *std::ranges::max(cases, {}, &CaseRow::samples_per_s);
}

analysis::LogSample SampleOf(const CaseRow& row) {
  return {row.runs, std::log(row.samples_per_s.value()), row.log_deviation.value_or(0)};
}

analysis::Estimate RateRatio(const CaseRow& row, const CaseRow& other) {
  return Ratio(SampleOf(row), SampleOf(other));
}

const Cell& SettingOf(const CaseRow& row, Axis axis) {
  const std::vector<SettingColumn>& columns = SettingColumns();
  return row.settings.at(std::ranges::find(columns, axis, &SettingColumn::axis) - columns.begin());
}

Row SettingsExcept(const CaseRow& row, Axes free, const Row& more) {
  Row key;
  key.reserve(row.settings.size() + more.size());
  for (size_t i = 0; i < row.settings.size(); ++i) {
    if (!free.Contains(SettingColumns()[i].axis)) key.push_back(row.settings[i]);
  }
  key.insert(key.end(), more.begin(), more.end());
  return key;
}

std::vector<CaseList> AlikeBut(const CaseList& cases, Axes free) {
  const auto kind = [&](const CaseRow& row) {
    return SettingsExcept(
        row, free,
        {free.Contains(Axis::kPrecision) ? Text() : row.precision, row.site, row.cluster,
         row.partition, row.hardware, row.driver_version, row.framework_version,
         // A script's settings do not say which code it ran.
         row.work == Work::kScript ? row.work_hash : Text()});
  };
  const auto settings = [](const CaseRow& row) { return std::tie(row.settings, row.precision); };
  std::vector<CaseList> groups;
  for (const CaseList& group : GroupBy(cases, kind)) {
    const bool distinct = GroupBy(group, settings).size() == group.size();
    const auto place = [&](const CaseRow& row) {
      return distinct ? Row() : Row{row.campaign_id, row.node};
    };
    std::ranges::move(GroupBy(group, place), std::back_inserter(groups));
  }
  return groups;
}

}  // namespace trainbench::store
