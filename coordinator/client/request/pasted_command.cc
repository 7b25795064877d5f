#include "coordinator/client/request/pasted_command.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "common/base/error.h"
#include "coordinator/client/request/scripts.h"
#include "coordinator/scheduler/option_table.h"

namespace trainbench::cli {
namespace {

using Word = Words::const_iterator;

bool IsAmong(const std::string& word, const Words& words) {
  return std::ranges::count(words, word) > 0;
}

bool IsPython(const std::string& word) {
  const std::string program = std::filesystem::path(word).filename();
  return program.starts_with("python") &&
         program.find_first_not_of("0123456789.", std::strlen("python")) == std::string::npos;
}

bool StartsScripts(const std::string& word) {
  return IsPython(word) ||
         IsAmong(std::filesystem::path(word).filename(), {"torchrun", "accelerate", "deepspeed"});
}

std::string NameOf(const std::string& option) { return option.substr(0, option.find('=')); }

const scheduler::RunOption* RunOptionOf(const std::string& word) {
  return word.starts_with("--") ? scheduler::FindOption(NameOf(word).substr(2)) : nullptr;
}

// Returns the word after the option of ours at `word`, and after its value.
Word After(Word word, Word end) {
  const scheduler::RunOption* option = RunOptionOf(*word);
  const bool is_flag = option != nullptr ? option->type == nullptr
                                         : IsAmong(*word, {"--dry-run", "--no-data-check"});
  return is_flag || *word != NameOf(*word) || word + 1 == end ? word + 1 : word + 2;
}

// Returns the script, or the -m before its module.
Word FindScript(Word word, Word end) {
  const Words launchers = {"torch.distributed.run", "torch.distributed.launch"};
  for (; word != end; ++word) {
    const bool names_module = IsAmong(*word, {"-m", "--module"}) && word + 1 != end;
    if (IsScript(*word) || (names_module && !IsAmong(word[1], launchers))) break;
  }
  return word;
}

// Returns our options for what the words from the program to the script say.
Words Translated(Word program, Word script) {
  Words options;
  if (IsPython(*program) && !IsAmong(*program, {"python", "python3"}))
    options = {"--python", *program};
  for (auto word = program + 1; word < script; ++word) {
    std::string name = NameOf(*word);
    const std::string value = name == *word ? word[1] : word->substr(name.size() + 1);
    std::ranges::replace(name, '_', '-');
    if (IsAmong(name, {"--nproc-per-node", "--num-processes", "--num-gpus"}))
      options.insert(options.end(), {"--ranks-per-node", ParseNumber<int>(value) ? value : "all"});
    if (IsAmong(name, {"--nnodes", "--num-nodes"}))
      options.insert(options.end(), {"--nodes", Split(value, ':').back()});
  }
  return options;
}

// Puts `--` before the script's own words. Scripts also have an --epochs or a --seed, so such
// options are taken for ours only if all words are.
Words WithDashes(Word word, Word end) {
  if (std::find(word, end, "--") != end) return {word, end};
  const Words only_ours = {"--slurm", "--sbatch", "--dry-run", "--home", "--connect"};
  Words ours, rest;
  bool has_own = false;
  while (word != end) {
    const bool is_ours = IsAmong(NameOf(*word), only_ours);
    const bool is_known = is_ours || RunOptionOf(*word) != nullptr;
    const auto next = is_known ? After(word, end) : word + 1;
    has_own |= !is_known;
    std::copy(std::exchange(word, next), next, std::back_inserter(is_ours ? ours : rest));
  }
  if (has_own) ours.emplace_back("--");
  ours.insert(ours.end(), rest.begin(), rest.end());
  return ours;
}

}  // namespace

void RefusePastedCommand(const Words& words) {
  const auto end = words.end();
  auto program = words.begin();
  const auto skip_options = [&] {
    while (program != end && program->starts_with("--") && *program != "--")
      program = After(program, end);
  };
  skip_options();
  if (program == end || !IsAmong(*program, {"run", "submit"})) return;
  ++program;
  skip_options();
  Words right(words.begin(), program);
  const bool after_dashes = program != end && *program == "--";
  if (after_dashes) ++program;
  if (program == end || !StartsScripts(*program)) return;

  const auto script = FindScript(program + 1, end);
  const std::string cause = "'" + *program + "' is no workload";
  if (script == end) throw InputError(cause, "name a .py file, or a module with -m");
  const auto rest = script + (IsScript(*script) ? 1 : 2);
  const auto add = [&](const Words& more) { right.insert(right.end(), more.begin(), more.end()); };
  add({script, rest});
  add(Translated(program, script));
  if (after_dashes && rest != end) right.emplace_back("--");
  add(after_dashes ? Words(rest, end) : WithDashes(rest, end));
  std::ranges::transform(right, right.begin(), ShellWord);
  throw InputError(cause, "trainbench starts Python and the ranks itself, so run: trainbench " +
                              Join(right, " "));
}

}  // namespace trainbench::cli
