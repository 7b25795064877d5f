#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "common/base/error.h"
#include "common/base/exit.h"
#include "common/base/files.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/request/pasted_command.h"
#include "coordinator/client/request/run_options.h"
#include "coordinator/client/slurm/slurm.h"

namespace trainbench::cli {
namespace {

// The data program has the decoders, and so the whole of `trainbench data`.
int ExecuteDataProgram(char** argv) {
  std::string program = SiblingProgram("trainbench-data");
  std::vector<char*> words = {program.data()};
  // A mirror may hold a password, and anyone can read arguments.
  constexpr std::string_view kJoined = "--mirror=";
  for (char** word = argv + 2; *word != nullptr; ++word) {
    const std::string_view text = *word;
    const char* mirror = text.starts_with(kJoined) ? *word + kJoined.size()
                         : text == "--mirror"      ? word[1]
                                                   : nullptr;
    if (mirror == nullptr || !HoldsSecret(mirror)) {
      words.push_back(*word);
      continue;
    }
    setenv("TRAINBENCH_MIRROR", mirror, 1);
    if (mirror == word[1]) ++word;
  }
  words.push_back(nullptr);
  execv(program.c_str(), words.data());
  std::cerr << "trainbench: " << SystemError("start " + program, "install it").what() << '\n';
  return 1;
}

void Declare(Options app, Invocation& invocation) {
  invocation.TakePlace(app);
  DeclareRunCommands(app, invocation);
  DeclareReadCommands(app, invocation);
  DeclareCompare(app, invocation);
  DeclareExplain(app, invocation);
  DeclareRecommend(app, invocation);
  DeclarePlan(app, invocation);
  DeclareReport(app, invocation);
  DeclareCheck(app, invocation);
  DeclareHealth(app, invocation);
  DeclareTransferCommands(app, invocation);
  DeclareCatalogCommands(app, invocation);
  DeclareSlurmCommands(app, invocation);
  DeclareDoctor(app, invocation);
  DeclareInstallationCommands(app, invocation);
  app.Command("data", "Fetch, prepare, show and clean data sets", [] {
    throw InputError("`data` must be the first word", "put the options after it");
  });
  app.Examples({"trainbench run cnn-mnist --data fashion-mnist --epochs 1 --threads 1,2",
                "trainbench compare", "trainbench run --help"});
}

int Execute(const Invocation& invocation) {
  slurm::Slurm(invocation.place).CatchUp();
  const int status = invocation.action();
  if (!std::cout.flush()) throw SystemError("write the output");
  return status;
}

}  // namespace
}  // namespace trainbench::cli

int main(int argc, char** argv) {
  using namespace trainbench::cli;
  std::string help = "--help";
  if (argc > 1 && std::string_view(argv[1]) == "help") {
    std::rotate(argv + 1, argv + 2, argv + argc);
    argv[argc - 1] = help.data();
  }
  if (argc > 1 && std::string_view(argv[1]) == "data") return ExecuteDataProgram(argv);
  if (argc > 3 && std::string_view(argv[1]) == "--complete" &&
      std::string_view(argv[3]) == "data") {
    std::rotate(argv + 1, argv + 3, argv + 4);
    return ExecuteDataProgram(argv);
  }
  Invocation invocation;
  trainbench::Words typed = WithSwitchValues({argv + 1, argv + argc});
  for (int i = 1; i < argc; ++i) argv[i] = typed[i - 1].data();
  invocation.typed = typed;
  // The parser must not see a script's arguments. They follow the targets, from "--" on.
  trainbench::Words for_script;
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  const auto submits = [](std::string_view word) { return word == "run" || word == "submit"; };
  if (dashes != argv + argc && std::any_of(argv, dashes, submits)) {
    for_script.assign(dashes, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  trainbench::ExitAtOnce(trainbench::RunProgram(
      "trainbench", "Benchmarks neural-network training across machines.", argc, argv,
      [&](auto app) {
        RefusePastedCommand(typed);
        Declare(app, invocation);
      },
      [&] {
        invocation.words.insert(invocation.words.end(), for_script.begin(), for_script.end());
        return Execute(invocation);
      }));
}
