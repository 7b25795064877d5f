#include "coordinator/client/request/modules.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/process.h"
#include "common/base/text.h"

namespace trainbench::cli {
namespace {

constexpr std::string_view kPrefix = "-m ";

// The chosen one may exist only on the nodes, and any other finds what lies in the directory.
Words Interpreters(const std::string& python) {
  Words all = Split(Environment("TRAINBENCH_PYTHONS").value_or(""), ':');
  all.insert(all.begin(), python);
  all.emplace_back("python3");
  std::erase(all, "");
  return all;
}

}  // namespace

std::string ModuleTarget(const std::string& name) {
  if (name.ends_with(".py") || name.find('/') != std::string::npos) {
    throw InputError("-m takes a module's name, and " + ValidUtf8(name) + " is a path",
                     "give it without -m, or with dots and no .py, as in -m project.train");
  }
  if (name != ValidUtf8(name) || name.starts_with('-') ||
      name.find_first_of(" \t\n,:") != std::string::npos ||
      std::ranges::count(Split(name, '.'), "") > 0) {
    throw InputError("-m cannot be '" + ValidUtf8(name) + "'",
                     "give the full name of one module, as in -m project.train");
  }
  return Concat(kPrefix, name);
}

std::optional<std::string> ModuleOf(const std::string& target) {
  if (!target.starts_with(kPrefix)) return std::nullopt;
  return target.substr(kPrefix.size());
}

std::filesystem::path FindModule(const std::string& name, const std::string& python,
                                 const std::filesystem::path& directory) {
  constexpr double kTimeoutSeconds = 60;
  constexpr int kNotFound = 3;
  const std::string finder = SiblingProgram("../share/trainbench/python/trainbench_find.py");
  Words problems;
  for (const std::string& interpreter : Interpreters(python)) {
    Captured search;
    try {
      search = Capture({{interpreter, finder, directory, name}}, kTimeoutSeconds);
    } catch (const Error& error) {
      problems.emplace_back(error.what());
      continue;
    }
    // A wrapper may print a banner first.
    std::string answer = Split(Trim(search.out), '\n').back();
    if (search.exit.Good()) return answer;
    if (search.exit.code == kNotFound) {
      problems.push_back(Concat(interpreter, ' ', answer));
      throw InputError(Join(problems, "; "),
                       "name a module that `python -m` can run from here, or give the --python "
                       "that has it installed");
    }
    problems.push_back(Concat(interpreter, ' ', search.exit.Describe(), ": ",
                              Split(Trim(search.error), '\n').back()));
  }
  throw InputError("cannot look for the module " + name + ": " + Join(problems, "; "),
                   "give a --python that works on this machine");
}

}  // namespace trainbench::cli
