#include "agent/daemon/python.h"

#include <unistd.h>
#include <wordexp.h>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/protocol/json.h"
#include "common/protocol/run_spec.h"
#include "common/protocol/traces.h"

namespace trainbench::agent {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMostScriptBytes = 8 << 20;

Words ShellWords(const std::string& command) {
  wordexp_t split{};
  if (wordexp(command.c_str(), &split, WRDE_NOCMD) != 0) {
    throw InputError("--launcher is no plain command",
                     "close its quotes, and quote any of |&;<>(){}");
  }
  Words words(split.we_wordv, split.we_wordv + split.we_wordc);
  wordfree(&split);
  return words;
}

// Returns the launcher's words, the interpreter, and one of the programs in agent/python.
Words PythonCommand(const PythonSettings& python, const std::string& interpreter,
                    const char* program) {
  Words words = ShellWords(python.launcher);
  words.push_back(interpreter);
  words.push_back((SiblingProgram("../share/trainbench/python") / program).lexically_normal());
  return words;
}

// Ranks change their directory, so a path must be absolute. A bare name is left for PATH.
std::string Absolute(const std::string& interpreter) {
  if (interpreter.find('/') == std::string::npos) return interpreter;
  return fs::absolute(interpreter).lexically_normal();
}

std::optional<v1::Hello> ProbeInterpreter(const PythonSettings& python,
                                          const std::string& interpreter, bool named) {
  constexpr double kTimeoutSeconds = 60;
  std::string problem;
  try {
    const Captured run =
        Capture({PythonCommand(python, interpreter, "trainbench_probe.py")}, kTimeoutSeconds);
    v1::Hello answer;
    // A container may print a banner first.
    if (run.exit.Good() && JsonToMessage(Split(Trim(run.out), '\n').back(), answer)) return answer;
    problem = Concat(interpreter, " ", run.exit.Describe(), ": ", Trim(run.error.substr(0, 500)));
  } catch (const Error& error) {
    problem = error.what();
  }
  if (named) Log(problem);
  return std::nullopt;
}

bool MayUse(const PythonSettings& python, const std::string& interpreter) {
  if (std::ranges::count(python.interpreters, interpreter) > 0) return true;
  if (std::ranges::count(python.allowed_interpreters, interpreter) > 0) return true;
  // In a virtual environment the interpreter itself is a link to the outside.
  std::error_code error;
  const fs::path folder = fs::canonical(fs::path(interpreter).parent_path(), error);
  return !error && interpreter.starts_with('/') && LiesUnder(folder, python.script_directories);
}

// It goes on sys.path, so that any code in it may run. The launcher then makes sure that the
// module's name leads to the file that was admitted.
void AdmitDirectory(const PythonSettings& python, v1::ScriptWork& script) {
  std::error_code error;
  const fs::path real = fs::canonical(script.directory(), error);
  if (error) {
    throw Error("cannot find " + script.directory() + ": " + error.message(),
                "submit from a folder that every node has");
  }
  if (!LiesUnder(real, python.script_directories)) {
    throw Error("this agent may not run modules from " + real.string(),
                "start it with --allow-scripts and that folder, or submit from one that it allows");
  }
  script.set_directory(ValidUtf8(real.string()));
}

void AdmitScript(const PythonSettings& python, v1::ScriptWork& script) {
  std::error_code error;
  const fs::path real = fs::canonical(script.path(), error);
  if (error) {
    throw Error("cannot find " + script.path() + ": " + error.message(),
                "every node needs the script at that path");
  }
  if (!LiesUnder(real, python.script_directories)) {
    throw Error("this agent may not run " + real.string(),
                "start it with --allow-scripts and a folder that really holds the file");
  }
  const bool fits = fs::is_regular_file(real) && fs::file_size(real) <= kMostScriptBytes;
  const auto text = fits ? ReadFile(real) : std::nullopt;
  if (!text) {
    throw Error("cannot read " + real.string(),
                "it must be a readable file of up to " + FormatBytes(kMostScriptBytes));
  }
  if (Sha256().Add(*text).Hex() != script.content_hash()) {
    throw Error(script.path() + " has changed since it was submitted", "submit it again");
  }
  script.set_path(ValidUtf8(real.string()));
  if (!script.module().empty()) AdmitDirectory(python, script);
}

void MakeCanonical(const std::string& option, Words& folders) {
  for (std::string& folder : folders) {
    std::error_code ignored;
    if (!fs::is_directory(folder, ignored)) {
      throw InputError(Concat(option, " cannot be '", folder, "'"), "give a folder that exists");
    }
    folder = fs::canonical(folder);
  }
}

}  // namespace

void DeclarePythonOptions(Options options, PythonSettings& python) {
  options.List("--allow-scripts", "DIR", python.script_directories,
               "Let submitters run the scripts under this folder; may be repeated");
  options.List("--allow-traces", "DIR", python.trace_directories,
               "Let submitters save traces under this folder; may be repeated");
  options.List("--python", "PATH", python.interpreters,
               "For scripts and frameworks; may be repeated, and the first that has a framework "
               "runs it (default: TRAINBENCH_PYTHONS, or python3)");
  options.List("--allow-python", "PATH", python.allowed_interpreters,
               "A further interpreter that runs may name; may be repeated");
  options.Text("--launcher", "COMMAND", python.launcher,
               "A command to put before the interpreter, such as 'apptainer exec --nv image.sif'");
}

v1::Hello FindPython(PythonSettings& python) {
  v1::Hello found;
  ShellWords(python.launcher);
  MakeCanonical("--allow-scripts", python.script_directories);
  MakeCanonical("--allow-traces", python.trace_directories);
  for (const std::string& folder : python.script_directories)
    found.add_script_directories(ValidUtf8(folder));
  Words& interpreters = python.interpreters;
  if (interpreters.empty())
    interpreters = Split(Environment("TRAINBENCH_PYTHONS").value_or(""), ':');
  std::erase(interpreters, "");
  const bool named = !interpreters.empty() || !python.launcher.empty();
  if (interpreters.empty()) interpreters = {"python3"};
  for (std::string& path : python.allowed_interpreters) path = Absolute(path);
  for (std::string& interpreter : interpreters) {
    interpreter = Absolute(interpreter);
    const auto answer = ProbeInterpreter(python, interpreter, named);
    if (!answer) continue;
    for (const auto& [name, version] : answer->frameworks()) {
      if (!python.interpreter_of.emplace(name, interpreter).second) continue;
      (*found.mutable_frameworks())[name] = version;
      // Only JAX reports a device of its own, the TPU.
      if (name == Name(run::Engine::kJax)) found.mutable_worker()->MergeFrom(answer->worker());
    }
  }
  return found;
}

void AdmitPython(const PythonSettings& python, v1::RunSpec& run) {
  if (run.has_script()) AdmitScript(python, *run.mutable_script());
  if (run.python().empty()) {
    const std::string wanted = run.has_script() ? "python" : run.engine();
    if (!python.interpreter_of.contains(wanted)) {
      throw Error("this agent has no " + wanted, "start it with a --python that has");
    }
    run.set_python(ValidUtf8(python.interpreter_of.at(wanted)));
  } else if (!MayUse(python, run.python())) {
    throw Error("this agent may not run the interpreter " + run.python(),
                "start it with --allow-python and that path");
  }
}

void AdmitTrace(const PythonSettings& python, v1::ScriptWork& script) {
  const fs::path asked = script.trace();
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(asked.parent_path(), error);
  if (error || !asked.is_absolute() || script.trace().find('\0') != std::string::npos ||
      !LiesUnder(folder, python.trace_directories)) {
    throw Error("this agent may not save a trace at " + script.trace(),
                "start it with --allow-traces and a folder that really holds that path");
  }
  const fs::path file = folder / asked.filename();
  CheckTraceFile(file);
  // An earlier trace must not pass for this run's.
  if (access(folder.c_str(), W_OK) != 0 || (unlink(file.c_str()) != 0 && errno != ENOENT))
    throw SystemError("write " + file.string(), "give --trace another path");
  script.set_trace(ValidUtf8(file.string()));
}

void UsePython(const Context& context, const v1::RunSpec& run, const Words& gpus,
               Command& command) {
  command.arguments = PythonCommand(context.config.python, run.python(), "trainbench_launch.py");
  if (!run.has_script()) {
    command.arguments.insert(command.arguments.begin(), SiblingProgram("trainbench-inputs"));
  }
  if (!OnGpu(run)) return;
  // As under torchrun, each rank sees the GPUs of all, and picks its own by LOCAL_RANK.
  command.environment["CUDA_VISIBLE_DEVICES"] = Join(gpus, ",");
}

}  // namespace trainbench::agent
