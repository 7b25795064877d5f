#include "coordinator/client/request/scripts.h"

#include <iostream>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/table.h"
#include "common/base/text.h"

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

}  // namespace

bool IsScript(const std::string& target) {
  return Lowercase(fs::path(target).extension().string()) == ".py";
}

std::string AddScript(const fs::path& file, const std::vector<std::string>& arguments,
                      v1::CampaignRequest& request) {
  std::error_code ignored;
  const fs::path real = fs::canonical(file, ignored);
  const auto text = fs::is_regular_file(real, ignored) ? ReadFile(real) : std::nullopt;
  if (!text) throw InputError("cannot read the script " + file.string(), "check the path");
  v1::ScriptWork script;
  script.set_path(PlainPath(real));
  script.set_directory(PlainPath(fs::current_path()));
  script.set_content_hash(Sha256().Add(*text).Hex());
  for (const std::string& argument : arguments) {
    if (argument != ValidUtf8(argument)) {
      throw InputError("the argument " + ValidUtf8(argument) + " is not UTF-8", "retype it");
    }
    script.add_arguments(argument);
  }

  auto& known = *request.mutable_scripts();
  const std::string plain = PlainPath(file.filename()), words = " " + Join(arguments, " ");
  std::string name;
  for (const std::string& choice : {plain, plain + words, script.path() + words}) {
    name = std::string(Trim(choice));
    if (!known.contains(name)) break;
    const v1::ScriptWork& other = known.at(name);
    if (other.path() == script.path() && std::ranges::equal(other.arguments(), arguments)) {
      return name;
    }
  }
  if (text->find("trainbench") == std::string::npos) {
    std::cerr
        << "warning: " << EscapeForTerminal(plain)
        << " does not mention trainbench; only a loop over trainbench.steps(loader) is timed\n";
  }
  RecordCommit(real, script);
  known[name] = script;
  return name;
}

std::string ResolvePython(const std::string& text, const fs::path& folder) {
  if (text.empty()) throw InputError("--python cannot be empty", "give an interpreter's path");
  fs::path path = folder / text;
  if (text.starts_with("~/")) path = Environment("HOME").value_or("~") + text.substr(1);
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
