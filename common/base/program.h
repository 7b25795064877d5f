#pragma once

#include <functional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace trainbench {

// A program's or a subcommand's options. It keeps CLI11's slow header in a single file.
class Options {
 public:
  explicit Options(CLI::App& app) : app_(&app) {}

  // `action` runs at the end of parsing if this command was chosen.
  Options Command(const std::string& name, const std::string& summary,
                  std::function<void()> action);
  // Declares a command that only holds further commands.
  Options Group(const std::string& name, const std::string& summary);
  void Examples(const std::vector<std::string>& lines);

  // `name` is "--name", or a bare word for a positional argument. `type` stands for the value in
  // the help. The variables must outlive the parsing.
  void Text(const std::string& name, const std::string& type, std::string& value,
            const std::string& help, bool required = false);
  void List(const std::string& name, const std::string& type, std::vector<std::string>& values,
            const std::string& help, bool required = false);
  // Takes a duration above 0; `value` holds the default.
  void Seconds(const std::string& name, double& value, const std::string& help);
  void Flag(const std::string& name, bool& value, const std::string& help);
  // Gives shell completion the values of an option or argument that is already declared.
  void Suggest(const std::string& name, std::vector<std::string> values);
  // Given the arguments `--complete CURRENT WORD...`, prints what can follow and returns true.
  bool Complete(int argc, char** argv) const;

 private:
  CLI::App* app_;
};

// Parses the arguments into what `declare` sets up, and returns the exit status of `run`. It
// prints any exception as one line, and then returns 2 for bad usage or input and otherwise 1.
int RunProgram(const std::string& name, const std::string& summary, int argc, char** argv,
               const std::function<void(Options)>& declare, const std::function<int()>& run);

// Writes a daemon's line, with the time, to standard error. Control characters are escaped.
void Log(const std::string& message);

}  // namespace trainbench
