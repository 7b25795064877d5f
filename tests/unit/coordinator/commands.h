#pragma once

#include <gmock/gmock.h>
#include <wordexp.h>

#include <filesystem>

#include "coordinator/client/request/modules.h"
#include "coordinator/client/request/run_options.h"

namespace trainbench::cli {

// Reads a printed command as a shell and the program would.
inline std::pair<Words, Choices> Parse(const std::string& command) {
  wordexp_t parsed;
  const std::string here = "cd " + ShellWord(std::filesystem::current_path()) + " && ";
  EXPECT_EQ(command.starts_with(here), command.find(" -m ") != std::string::npos) << command;
  const size_t start = command.starts_with(here) ? here.size() : 0;
  EXPECT_EQ(wordexp(command.c_str() + start, &parsed, WRDE_NOCMD), 0) << command;
  const Words words(parsed.we_wordv + 2, parsed.we_wordv + parsed.we_wordc);
  wordfree(&parsed);
  Words targets;
  Choices choices;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      choices["arguments"].assign(word + 1, words.end());
      break;
    }
    if (!word->starts_with("--")) {
      targets.push_back(*word == "-m" ? ModuleTarget(*++word) : *word);
      continue;
    }
    const std::string name = word->substr(2);
    const bool is_flag = name != "like" && scheduler::FindOption(name)->type == nullptr;
    choices[name].push_back(is_flag ? "true" : *++word);
  }
  return {targets, choices};
}

}  // namespace trainbench::cli
