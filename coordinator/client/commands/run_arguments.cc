#include "coordinator/client/commands/run_arguments.h"

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/catalog/datasets/known.h"
#include "common/protocol/connection.h"

namespace trainbench::cli {

void RunArguments::Declare(Options command, const std::map<std::string, std::string>& changed) {
  for (const scheduler::RunOption& option : scheduler::RunOptions()) {
    const std::string flag = Concat("--", option.name);
    std::string help = option.help;
    if (option.form == scheduler::Form::kChoice && option.type == std::string_view("NAME"))
      help += ": " + Join(option.choices, ", ");
    if (*option.default_value != '\0') help += Concat(" (default: ", option.default_value, ")");
    if (changed.contains(option.name)) help = changed.at(option.name);
    if (help.empty()) continue;
    if (option.type == nullptr) {
      command.Flag(flag, flags[option.name], help);
    } else {
      command.List(flag, option.type, values[option.name], help);
      command.Suggest(flag,
                      option.form == scheduler::Form::kData ? datasets::Names() : option.choices);
    }
  }
  slurm.Declare(command);
}

Choices RunArguments::Given() const {
  Choices given = values;
  std::erase_if(given, [](const auto& entry) { return entry.second.empty(); });
  for (const auto& [name, on] : flags) {
    if (on) given[name] = {"true"};
  }
  return given;
}

void CheckLocalData(const Invocation& invocation, const v1::CampaignRequest& request) {
  if (!invocation.place.connect.empty() ||
      std::filesystem::exists(ConnectionFile(HomeDirectory(invocation.place.home)))) {
    return;
  }
  for (const v1::Sweep& sweep : request.sweeps()) {
    for (const std::string& source : sweep.data()) {
      std::error_code ignored;
      if (source.starts_with('/') && !std::filesystem::exists(source, ignored)) {
        throw InputError("there is no data at " + source,
                         "check the path, or see `trainbench data list` for names");
      }
    }
  }
}

}  // namespace trainbench::cli
