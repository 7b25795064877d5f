#include "coordinator/client/request/scripts.h"

#include <unistd.h>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/protocol/traces.h"
#include "coordinator/client/request/modules.h"
#include "coordinator/scheduler/builtins.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

std::string PlainPath(const fs::path& path) {
  std::string text = path.string();
  if (text != ValidUtf8(text) || text.find('\n') != std::string::npos) {
    throw InputError("the path " + ValidUtf8(text) + " is not one line of UTF-8", "rename it");
  }
  return text;
}

// Returns git's output, or nothing without git or outside a repository.
std::optional<std::string> Git(const fs::path& folder, std::vector<std::string> arguments) {
  constexpr double kTimeoutSeconds = 20;
  arguments.insert(arguments.begin(), {"git", "--no-optional-locks", "-C", folder});
  try {
    const Captured git = Capture({arguments}, kTimeoutSeconds);
    return git.exit.Good() ? std::optional<std::string>(Trim(git.out)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Other untracked files are mostly logs and checkpoints, so they do not count as changes.
void RecordCommit(const fs::path& file, v1::ScriptWork& script) {
  const fs::path folder = file.parent_path();
  const auto commit = Git(folder, {"rev-parse", "--verify", "HEAD"});
  if (!commit) return;
  script.set_git_commit(*commit);
  const auto changes = Git(folder, {"status", "--porcelain", "--untracked-files=no"});
  const auto tracked = Git(folder, {"--literal-pathspecs", "ls-files", "--", file.filename()});
  if (changes && tracked) script.set_git_dirty(!changes->empty() || tracked->empty());
}

fs::path RealFile(const fs::path& file) {
  std::error_code ignored;
  fs::path real = fs::canonical(file, ignored);
  if (!fs::is_regular_file(real, ignored) || access(real.c_str(), R_OK) != 0)
    throw InputError("cannot read the script " + file.string(), "check the path");
  return real;
}

void RecordFile(const fs::path& real, v1::ScriptWork& script) {
  script.set_path(PlainPath(real));
  script.set_content_hash(Sha256().Add(ReadFile(real).value_or("")).Hex());
  script.clear_git_commit();
  script.clear_git_dirty();
  RecordCommit(real, script);
}

fs::path UnderHomeOr(const fs::path& folder, const std::string& text) {
  if (text.starts_with("~/")) return Environment("HOME").value_or("~") + text.substr(1);
  return folder / text;
}

}  // namespace

bool IsScript(const std::string& target) {
  return ModuleOf(target) || Lowercase(fs::path(target).extension().string()) == ".py";
}

std::string AddScript(const std::string& target, const Choices& choices,
                      v1::CampaignRequest& request) {
  v1::ScriptWork script;
  script.set_directory(PlainPath(fs::current_path()));
  script.set_module(ModuleOf(target).value_or(""));
  for (const std::string& word :
       choices.contains("arguments") ? choices.at("arguments") : Words()) {
    if (word != ValidUtf8(word)) {
      throw InputError("the argument " + ValidUtf8(word) + " is not UTF-8", "retype it");
    }
    script.add_arguments(word);
  }
  const std::string& module = script.module();
  const std::string python = choices.contains("python") ? choices.at("python").back() : "";
  const fs::path real =
      RealFile(module.empty() ? fs::path(target) : FindModule(module, python, script.directory()));

  auto& known = *request.mutable_scripts();
  // A module may be called gan, as a bundled workload is.
  const bool is_taken =
      scheduler::IsBuiltIn(module) || std::ranges::count(catalog::BundledNames(), module) > 0;
  const std::string plain = module.empty() ? PlainPath(fs::path(target).filename())
                            : is_taken     ? target
                                           : module;
  const std::string words = " " + Join(script.arguments(), " ");
  const std::string whole = PlainPath(real) + (module.empty() ? "" : " " + target) + words;
  std::string name;
  for (const std::string& choice : {plain, plain + words, whole}) {
    name = std::string(Trim(choice));
    if (!known.contains(name)) break;
    const v1::ScriptWork& other = known.at(name);
    if (other.path() == real && other.module() == module &&
        std::ranges::equal(other.arguments(), script.arguments())) {
      return name;
    }
  }
  RecordFile(real, script);
  known[name] = script;
  return name;
}

void FindModuleAgain(const std::string& python, v1::ScriptWork& script) {
  if (script.module().empty()) return;
  const fs::path real = RealFile(FindModule(script.module(), python, script.directory()));
  if (real != script.path()) RecordFile(real, script);
}

const scheduler::RunOption* DropScriptOptions(Choices& choices) {
  const scheduler::RunOption* dropped = nullptr;
  for (const scheduler::RunOption& option : scheduler::RunOptions()) {
    if (option.OnlyForScripts() && choices.erase(option.name) > 0) dropped = &option;
  }
  return dropped;
}

std::string ResolveTrace(const std::string& text, const fs::path& folder) {
  if (text.empty()) throw InputError("--trace cannot be empty", "give a file such as trace.json");
  const fs::path file = fs::absolute(UnderHomeOr(folder, text));
  CheckTraceFile(file);
  return PlainPath(fs::canonical(file.parent_path()) / file.filename());
}

std::string ResolvePython(const std::string& text, const fs::path& folder) {
  if (text.empty()) throw InputError("--python cannot be empty", "give an interpreter's path");
  fs::path path = UnderHomeOr(folder, text);
  std::error_code ignored;
  if (fs::is_directory(path / "bin", ignored)) {
    path /= "bin/python";
  } else if (text.find('/') == std::string::npos) {
    return PlainPath(text);  // For the agent's PATH.
  }
  // A virtual environment's interpreter is a link, and is another one if that is followed.
  return PlainPath(fs::absolute(path).lexically_normal());
}

}  // namespace trainbench::cli
