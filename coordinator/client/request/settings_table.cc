#include "coordinator/client/request/settings_table.h"

#include <algorithm>

#include "coordinator/client/analysis/tables.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/scheduler/option_table.h"
#include "coordinator/store/store.h"

namespace trainbench::cli {
namespace {

using analysis::TextOrNull;
using scheduler::Axis;
using scheduler::Form;

Cell ValueOf(const scheduler::RunOption& option, const scheduler::Setting& setting) {
  const v1::RunSpec& spec = setting.spec;
  if (option.form == Form::kParameters)
    return TextOrNull(analysis::ParametersText({spec.settings().begin(), spec.settings().end()}));
  if (option.form == Form::kSelector)
    return TextOrNull(std::string(Trim((setting.each ? "each " : "") + setting.on)));
  if (option.form == Form::kLength) return store::LengthText(spec.length());
  if (option.form == Form::kBatch) {
    const uint32_t batch = spec.model().global_batch() + spec.script().global_batch();
    if (spec.model().max_batch() || spec.script().max_batch()) return "max";
    return batch == 0 ? Cell() : Cell(batch);
  }
  if (option.column.axis == Axis::kRanks)
    return setting.per_gpu ? Cell("all") : Cell(RankCount(spec));
  const std::string value = Join(scheduler::FieldValues(spec, option.spec_field), "");
  if (option.form == Form::kSwitch) return value.empty() ? "off" : "on";
  if (!value.empty()) return option.form == Form::kCount ? Cell(std::stoll(value)) : Cell(value);
  if (option.column.axis == Axis::kDevice) return "all";
  if (option.form != Form::kCount) return {};
  return option.least == 0 ? Cell(0) : TextOrNull(Join(option.choices, ""));
}

}  // namespace

Table SettingsTable(const std::vector<scheduler::Setting>& settings,
                    const v1::CampaignRequest& request) {
  Table table{{"workload"}};
  for (const scheduler::Setting& setting : settings)
    table.rows.push_back({setting.spec.workload()});
  // Programs read the columns in this order, so later options follow "repeat".
  for (const scheduler::RunOption* option : scheduler::SweepOptions(
           {"set", "data", "limit", "task", "on", "device", "engine", "tuning", "precision",
            "threads", "smt", "nodes", "ranks-per-node", "batch", "seconds", "seed"})) {
    const Form form = option->form;
    if (!option->IsList()) continue;  // Only lists make rows differ.
    const auto is_on = [&](const auto& setting) { return ValueOf(*option, setting) == Cell("on"); };
    const bool unused = form == Form::kSwitch && std::ranges::none_of(settings, is_on);
    const bool resolved =
        form == Form::kBatch || form == Form::kLength || option->column.axis == Axis::kRanks;
    table.columns.emplace_back(resolved ? option->column.name : option->name);
    for (size_t i = 0; i < settings.size(); ++i)
      table.rows[i].push_back(unused ? Cell() : ValueOf(*option, settings[i]));
    if (option->column.axis != Axis::kSeed) continue;
    table.columns.emplace_back("repeat");
    for (Row& row : table.rows)
      row.push_back(request.auto_repeat() ? Cell("auto") : Cell(request.repeat()));
  }
  return table;
}

}  // namespace trainbench::cli
