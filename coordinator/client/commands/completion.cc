// Commands and options are read from --help, so that they cannot go out of date.
#include "coordinator/client/commands/completion.h"

#include <algorithm>
#include <cctype>
#include <iostream>
#include <map>

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/catalog/datasets/names.h"

namespace trainbench::cli {
namespace {

struct Help {
  Words commands;
  // With what stands for the value, or nothing for a flag.
  std::map<std::string, std::string> options;
};

Help ReadHelp(const Words& path) {
  Command command{{SiblingProgram("trainbench")}};
  std::ranges::copy(path, std::back_inserter(command.arguments));
  command.arguments.emplace_back("--help");
  Help help;
  std::string section;
  for (const std::string& line : Split(Capture(command, 5).out, '\n')) {
    constexpr size_t kDescriptionColumn = 20;
    const size_t indent = line.find_first_not_of(' ');
    if (indent == 0) section = line;
    if (indent == 0 || indent >= kDescriptionColumn) continue;
    if (section == "SUBCOMMANDS:") help.commands.push_back(Split(Trim(line), ' ')[0]);
    const size_t dashes = line.find("--");
    if (section != "OPTIONS:" || dashes == std::string::npos) continue;
    const Words parts = Split(line.substr(dashes) + ' ', ' ');
    help.options[parts[0]] = parts[1];
  }
  return help;
}

Words ValuesOf(const std::string& option, const std::string& type) {
  if (option == "--format") return {"table", "json", "csv", "markdown"};
  if (option == "--precision") return {"fp32", "ieee", "tf32", "bf16", "fp16"};
  if (option == "--data") return datasets::Names();
  if (option == "--for") return catalog::BundledNames();
  Words values = Split(type, '|');  // "cpu|cuda", "N|all".
  std::erase_if(values, [](const std::string& word) { return std::islower(word[0]) == 0; });
  return values;
}

Words Candidates(const Words& words, const std::string& current) {
  Words path;
  Help help = ReadHelp(path);
  for (const std::string& word : words) {
    if (std::ranges::count(help.commands, word) == 0) continue;
    path.push_back(word);
    help = ReadHelp(path);
  }
  const auto option = help.options.find(words.empty() ? "" : words.back());
  if (option != help.options.end() && !option->second.empty()) {
    return ValuesOf(option->first, option->second);
  }
  if (current.starts_with('-')) {
    Words names;
    for (const auto& [name, type] : help.options) names.push_back(name);
    return names;
  }
  if (!help.commands.empty() || path.empty()) return help.commands;
  if (path[0] == "data") return datasets::Names();
  const bool takes_workloads = path[0] == "run" || path[0] == "submit" || path[0] == "show";
  return takes_workloads ? catalog::BundledNames() : Words();
}

}  // namespace

void PrintCompletions(Words words, const std::string& current) {
  std::erase(words, "=");  // bash makes three words of --format=json.
  for (const std::string& candidate : Candidates(words, current)) {
    if (candidate.starts_with(current)) std::cout << candidate << '\n';
  }
}

}  // namespace trainbench::cli
