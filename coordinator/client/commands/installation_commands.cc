// The commands build-worker and acceptance do their work in the Python that has the site's PyTorch.
#include <unistd.h>

#include <map>
#include <memory>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "coordinator/client/commands/commands.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  std::string python;
  std::string output;
  std::string jobs;
  std::string device;
  Words stages;
  double timeout_s = 1800;
};

// An environment's folder stands for its interpreter.
std::string Interpreter(const std::string& option) {
  std::string python = option;
  if (python.empty()) python = Split(Environment("TRAINBENCH_PYTHONS").value_or(""), ':')[0];
  if (python.empty()) python = "python3";
  if (fs::is_directory(python)) python += "/bin/python";
  constexpr double kPatienceSeconds = 120;
  const char* probe = "import sys; print(sys.version_info >= (3, 10))";
  std::string cause = python + " is not Python 3.10 or later";
  try {
    if (Trim(Capture({{python, "-c", probe}}, kPatienceSeconds).out).ends_with("True"))
      return python;
  } catch (const Error&) {
    cause = "cannot start " + python;
  }
  throw InputError(cause, "give --python an interpreter that has PyTorch");
}

// `program` is a file of the source directory. Options without a value are left out.
int BecomePython(const Arguments& arguments, const std::string& program,
                 const std::map<std::string, std::string>& options) {
  if (!fs::exists(SourceDirectory() / program)) {
    throw InputError("this installation has no source in " + SourceDirectory().string(),
                     "use the portable archive, or what `./tasks install` makes");
  }
  Words words = {Interpreter(arguments.python), "-B", SourceDirectory() / program,
                 "--programs=" + SiblingProgram("").parent_path().string()};
  for (const auto& [name, value] : options) {
    if (!value.empty()) words.push_back(name + "=" + value);
  }
  words.insert(words.end(), arguments.stages.begin(), arguments.stages.end());
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  throw SystemError("start " + words[0]);
}

void TakePython(Options command, Arguments& arguments) {
  command.Text("--python", "PATH", arguments.python,
               "An interpreter or environment with PyTorch 2.10 or later (default: the first of "
               "TRAINBENCH_PYTHONS, or python3)");
}

}  // namespace

void DeclareInstallationCommands(Options app, Invocation& invocation) {
  const auto it = std::make_shared<Arguments>();
  // These commands take no home, so Invocation::Command does not fit.
  const auto declare = [&](const char* name, const char* summary, const std::function<int()>& run) {
    return app.Command(name, summary, [&invocation, run] { invocation.action = run; });
  };

  Options build =
      declare("build-worker", "Build the worker against the PyTorch that is installed here", [it] {
        return BecomePython(*it, "deploy/build_worker.py",
                            {{"--output", it->output}, {"--jobs", it->jobs}});
      });
  TakePython(build, *it);
  build.Text("-o,--output", "FILE", it->output,
             "Where the worker goes (default: where agents look for it)");
  build.Text("--jobs", "N", it->jobs, "Compilers to run at once (default: by cores and memory)");
  build.Examples({"trainbench build-worker --python ~/envs/torch/bin/python"});

  Options accept =
      declare("acceptance", "Run the acceptance tests on a GPU node; they need no network", [it] {
        return BecomePython(*it, "tests/acceptance/run.py",
                            {{"--output", it->output},
                             {"--jobs", it->jobs},
                             {"--device", it->device},
                             {"--timeout", Concat(it->timeout_s)}});
      });
  accept.List("stage", "STAGE", it->stages,
              "build, node, tests, workloads, ranks, batch-max, python, benchmark or main-job "
              "(default: all)");
  TakePython(accept, *it);
  accept.Text("-o,--output", "DIR", it->output,
              "For verdicts, logs, figures and the worker (default: trainbench-acceptance)");
  accept.Text("--device", "KIND", it->device,
              "cuda (default), or cpu to accept a node without a GPU");
  accept.Text("--jobs", "N", it->jobs, "Tests to run at once (default: by cores and memory)");
  accept.Seconds("--timeout", it->timeout_s, "Time after which a stage is stopped, and fails");
  accept.Examples({"trainbench acceptance --python ~/envs/torch/bin/python",
                   "trainbench acceptance ranks batch-max -o results"});
}

}  // namespace trainbench::cli
