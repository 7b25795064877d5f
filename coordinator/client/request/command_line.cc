#include "coordinator/client/request/command_line.h"

#include <algorithm>

#include "common/protocol/secrets.h"
#include "coordinator/client/request/earlier_campaign.h"

namespace trainbench::cli {
namespace {

void AddOptions(const Choices& choices, Words& words) {
  for (const scheduler::RunOption& option : scheduler::RunOptions()) {
    if (option.once || !choices.contains(option.name)) continue;
    const Words& values = choices.at(option.name);
    // A value that has a comma of its own cannot stand in a list.
    const bool apart = option.form == scheduler::Form::kParameters ||
                       Join(values, "").find(',') != std::string::npos;
    for (const std::string& value : apart ? values : Words{Join(values, ",")}) {
      words.push_back(Concat("--", option.name));
      if (option.form != scheduler::Form::kFlag) words.push_back(value);
    }
  }
}

std::string CommandOf(const v1::CampaignRequest& request, const v1::Sweep& sweep) {
  Words words = {"trainbench", "run"}, arguments;
  std::string change_directory;
  for (const std::string& workload : sweep.workloads()) {
    if (!request.scripts().contains(workload)) {
      words.push_back(workload);
      continue;
    }
    const v1::ScriptWork& script = request.scripts().at(workload);
    arguments.assign(script.arguments().begin(), script.arguments().end());
    if (script.module().empty()) {
      words.push_back(script.path());
    } else {
      words.insert(words.end(), {"-m", script.module()});
      change_directory = "cd " + ShellWord(script.directory()) + " && ";
    }
  }
  Choices choices = ChoicesOf(sweep);
  choices["repeat"] = {request.auto_repeat() ? "auto" : Concat(request.repeat())};
  AddOptions(choices, words);
  if (!request.jobs().empty())
    words.insert(words.end(), {"--slurm", Join(PartitionsOf(request), ",")});
  for (const char* name : {kNodelistKey, "cpus", "mem", "time", "idle", "sbatch"}) {
    const auto option = request.slurm_options().find(name);
    if (option == request.slurm_options().end()) continue;
    for (const std::string& value : option->second.values())
      words.push_back(Concat("--", name, '=', value));
  }
  if (!arguments.empty()) words.emplace_back("--");
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::ranges::transform(words, words.begin(), ShellWord);
  return change_directory + Join(words, " ");
}

}  // namespace

std::string SettingText(const v1::Sweep& sweep) {
  Words words(sweep.workloads().begin(), sweep.workloads().end());
  AddOptions(ChoicesOf(sweep), words);
  return Secrets().Scrub(Join(words, " "));
}

Words CommandsOf(const v1::CampaignRequest& request) {
  if (!request.check().command().empty()) return {request.check().command()};
  if (request.has_plan()) return {request.plan().command()};
  if (!request.study().empty())
    return {"trainbench run " + request.study() + (request.quick() ? " --quick" : "") +
            "  # or, with any changes: trainbench run --like " + request.id()};
  Words commands;
  for (const v1::Sweep& sweep : request.sweeps()) commands.push_back(CommandOf(request, sweep));
  return commands;
}

}  // namespace trainbench::cli
