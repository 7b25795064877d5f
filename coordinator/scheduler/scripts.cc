#include "coordinator/scheduler/scripts.h"

#include <algorithm>
#include <set>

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

// Each way has one spelling, since it is part of the work's hash.
bool IsWayToCount(const std::string& text) {
  const bool is_dimension = text.starts_with("dim");
  const std::string digits = text.substr(is_dimension ? 3 : 0);
  const auto number = ParseNumber<int32_t>(digits);
  return text == "loader" ||
         (number && *number >= (is_dimension ? 0 : 1) && Concat(*number) == digits);
}

// Keys of --set are the same in any case, and a campaign file's lose theirs.
void CheckSpellings(const v1::ScriptWork& script, const v1::Sweep& sweep) {
  std::map<std::string, std::string> spellings;
  for (const auto& [name, unused] : ScriptParameters(script)) {
    const auto [other, is_new] = spellings.emplace(Lowercase(name), name);
    if (is_new || !sweep.settings().contains(other->first)) continue;
    throw InputError(Concat("--set cannot tell {", other->second, "} from {", name, "}"),
                     "give them names that differ in more than capitals");
  }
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
  CheckSpellings(request.scripts().at(name), sweep);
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

InputError NeedsScript(const RunOption& option) {
  return {Concat("--", option.name, " is for scripts, and none is named"),
          "name a .py file or a module with -m, or leave it out"};
}

void CheckScriptOptions(const v1::CampaignRequest& request, const v1::Sweep& sweep) {
  const bool has_script = std::ranges::any_of(
      sweep.workloads(), [&](auto& workload) { return request.scripts().contains(workload); });
  for (const RunOption* option : SweepOptions()) {
    if (!has_script && option->OnlyForScripts() && FieldSize(sweep, option->sweep_field) > 0)
      throw NeedsScript(*option);
  }
  if (!sweep.count_samples().empty() && !IsWayToCount(sweep.count_samples())) {
    throw InputError("--count-samples cannot be '" + sweep.count_samples() + "'",
                     "give the dimension of the model's input that counts samples, as in dim0 or "
                     "dim1, or loader, or the number of samples in each step of a rank");
  }
}

std::string TraceOfCase(const std::string& trace, size_t number) {
  return std::string(trace).insert(std::min(trace.rfind(".json"), trace.size()),
                                   Concat("-c", number));
}

void SetScriptBatch(v1::RunSpec& spec, const v1::Batch& batch) {
  if (batch.max()) return spec.mutable_script()->set_max_batch(true);
  const uint64_t ranks = RankCount(spec);
  const uint64_t global = batch.has_global() ? batch.global() : batch.per_rank() * ranks;
  if (global < ranks || global > INT32_MAX) {
    throw InputError(Concat("that is no batch for ", spec.workload(), " on ", ranks, " rank(s)"),
                     "give a number with at least one sample for each, or `max`");
  }
  if (global % ranks != 0 && Placeholders(spec.script()).contains("batch")) {
    throw InputError(Concat("--global-batch ", global, " does not divide among ", ranks, " ranks"),
                     "give a multiple, or use {global_batch} in place of {batch}");
  }
  spec.mutable_script()->set_global_batch(global);
}

}  // namespace trainbench::scheduler
