#include "coordinator/scheduler/scripts.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/protocol/secrets.h"

namespace trainbench::scheduler {
namespace {

std::set<std::string> Placeholders(const v1::ScriptWork& script) {
  std::set<std::string> names;
  for (const std::string& argument : script.arguments()) {
    for (const std::string& name : PlaceholdersIn(argument)) names.insert(name);
  }
  return names;
}

}  // namespace

std::map<std::string, std::string> ScriptParameters(const v1::ScriptWork& script) {
  std::map<std::string, std::string> parameters;
  for (const std::string& name : Placeholders(script)) {
    const RunOption* option = FindOption(name);
    if (option == nullptr || option->placeholder == Placeholder::kNone) parameters[name] = "";
  }
  for (const char* own : {"global_batch", "device", "threads", "rank", "ranks"})
    parameters.erase(own);
  return parameters;
}

bool HasPlaceholder(const v1::ScriptWork& script, const RunOption& option) {
  const std::set<std::string> names = Placeholders(script);
  return names.contains(option.name) ||
         (option.form == Form::kBatch && names.contains("global_batch"));
}

void CheckPlaceholders(const std::string& name, const v1::CampaignRequest& request,
                       const v1::Sweep& sweep) {
  const bool only_scripts = std::ranges::all_of(
      sweep.workloads(), [&](auto& workload) { return request.scripts().contains(workload); });
  for (const RunOption* option : SweepOptions()) {
    const bool given = FieldSize(sweep, option->sweep_field) > 0;
    if (only_scripts && given && option->IsList() && !option->works.Contains(Work::kScript)) {
      throw InputError(name + " chooses its own data, task, tuning and engine",
                       "leave those options out; the script's own go after `--`");
    }
    if (option->placeholder == Placeholder::kNone) continue;
    const bool placed = HasPlaceholder(request.scripts().at(name), *option);
    if (given && !placed && only_scripts) {
      throw InputError(Concat("--", option->name, " would not reach ", name),
                       Concat("pass it on among the script's arguments, as in `-- --", option->name,
                              " {", option->name, "}`"));
    }
    if (placed && !given && option->placeholder == Placeholder::kRequired) {
      throw InputError(Concat("the arguments of ", name, " ask for a ", option->name),
                       Concat("give --", option->name));
    }
  }
}

void SetScriptBatch(v1::RunSpec& spec, const v1::Batch& batch) {
  const uint64_t ranks = RankCount(spec);
  const uint64_t global = batch.has_global() ? batch.global() : batch.per_rank() * ranks;
  if (global < ranks || global > INT32_MAX) {
    throw InputError(Concat("that is no batch for ", spec.workload(), " on ", ranks, " rank(s)"),
                     "give a number with at least one sample for each; `max` is not for scripts");
  }
  if (global % ranks != 0 && Placeholders(spec.script()).contains("batch")) {
    throw InputError(Concat("--global-batch ", global, " does not divide among ", ranks, " ranks"),
                     "give a multiple, or use {global_batch} in place of {batch}");
  }
  spec.mutable_script()->set_global_batch(global);
}

}  // namespace trainbench::scheduler
