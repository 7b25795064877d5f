#include "common/base/program.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "common/base/ranges.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/base/version.h"

namespace trainbench {
namespace {

CLI::App& ChosenCommand(CLI::App& app) {
  const auto chosen = app.get_subcommands();
  return chosen.empty() ? app : ChosenCommand(*chosen.front());
}

std::vector<std::string> CommandNames(const CLI::App& app) {
  return Mapped(app.get_subcommands({}), &CLI::App::get_name);
}

std::string AdviceOn(std::string option, const Words& names, const Words& words) {
  // Other tools' names for the same, which spelling would correct to something else.
  const std::map<std::string, std::string> synonyms = {{"--batch-size", "--batch"},
                                                       {"--batchsize", "--batch"},
                                                       {"--bs", "--batch"},
                                                       {"--gpus", "--ranks-per-node"},
                                                       {"--num-gpus", "--ranks-per-node"},
                                                       {"--gpus-per-node", "--ranks-per-node"},
                                                       {"--nproc-per-node", "--ranks-per-node"},
                                                       {"--nnodes", "--nodes"},
                                                       {"--num-threads", "--threads"},
                                                       {"--cores", "--threads"},
                                                       {"--dtype", "--precision"},
                                                       {"--dataset", "--data"},
                                                       {"--partition", "--slurm"},
                                                       {"--iterations", "--steps"}};
  std::ranges::replace(option, '_', '-');
  const auto has = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  const auto meant = synonyms.contains(option) && has(synonyms.at(option)) ? synonyms.at(option)
                                                                           : Nearest(option, names);
  const std::string guess = meant ? "did you mean '" + *meant + "'?" : "";
  if (!has("--set")) return meant ? guess : "see --help";
  const auto script = std::ranges::find_if(words, [](auto& word) {
    return word.ends_with(".py") || word == "-m" || word == "--module";
  });
  if (script != words.end()) {
    const std::string target = script->ends_with(".py") ? *script : "-m MODULE";
    return "a script's own options go after `--`, as in `" + target + " -- " + option + " ...`" +
           (meant ? "; or " + guess : "");
  }
  if (option == "--lr" || option == "--learning-rate") {
    return "the learning rate is part of the workload: copy it with `trainbench show NAME --format "
           "yaml`, or if it is a parameter there, give --set lr=VALUE";
  }
  return meant ? guess : "see --help; a workload's own parameters take --set KEY=VALUE";
}

// CLI11 says only that a word was not expected; this also finds the nearest one that is.
void RefuseUnknownWords(CLI::App& app, const Words& words) {
  const std::vector<std::string> extras = app.remaining(/*recurse=*/true);
  const auto extra = std::ranges::find_if(extras, [](const auto& word) { return word != "--"; });
  if (extra == extras.end()) return;
  const CLI::App& command = ChosenCommand(app);
  if (!extra->starts_with('-')) {
    if (CommandNames(command).empty())
      throw InputError("unexpected '" + *extra + "'", "see --help");
    throw UnknownNameError("command", *extra, CommandNames(command));
  }
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  const std::string word = extra->substr(0, extra->find('='));
  throw InputError("unknown option '" + word + "'", AdviceOn(word, names, words));
}

std::map<const CLI::Option*, Words>& Suggestions() {
  static std::map<const CLI::Option*, Words> suggestions;
  return suggestions;
}

Words Completions(const CLI::App* command, Words words, const std::string& current) {
  std::erase(words, "=");  // bash makes three words of --format=json.
  for (const std::string& word : words) {
    if (const CLI::App* inner = command->get_subcommand_no_throw(word)) command = inner;
  }
  Words names, arguments = CommandNames(*command);
  for (const CLI::Option* option : command->get_options()) {
    if (option->get_group().empty()) continue;  // It is hidden.
    if (option->get_positional())
      std::ranges::copy(Suggestions()[option], std::back_inserter(arguments));
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
    if (!words.empty() && words.back().starts_with('-') && option->check_name(words.back()) &&
        option->get_expected_min() > 0)
      return Suggestions()[option];
  }
  std::ranges::sort(names);
  return current.starts_with('-') ? names : arguments;
}

}  // namespace

void Options::Suggest(const std::string& name, std::vector<std::string> values) {
  Suggestions()[app_->get_option(name)] = std::move(values);
}

bool Options::Complete(int argc, char** argv) const {
  if (argc < 3 || std::string_view(argv[1]) != "--complete") return false;
  for (const std::string& word : Completions(app_, {argv + 3, argv + argc}, argv[2])) {
    if (word.starts_with(argv[2])) std::cout << word << '\n';
  }
  return true;
}

Options Options::Command(const std::string& name, const std::string& summary,
                         std::function<void()> action) {
  const Options command = Group(name, summary);
  command.app_->final_callback(std::move(action));
  return command;
}

Options Options::Group(const std::string& name, const std::string& summary) {
  return Options(*app_->require_subcommand(0, 1)->add_subcommand(name, summary)->footer(""));
}

void Options::Examples(const std::vector<std::string>& lines) {
  app_->footer("EXAMPLES:\n  " + Join(lines, "\n  "));
}

void Options::Text(const std::string& name, const std::string& type, std::string& value,
                   const std::string& help, bool required) {
  app_->add_option(name, value, help)->type_name(type)->required(required);
}

void Options::List(const std::string& name, const std::string& type,
                   std::vector<std::string>& values, const std::string& help, bool required) {
  CLI::Option* option = app_->add_option(name, values, help)->type_name(type)->required(required);
  if (name.starts_with('-')) option->allow_extra_args(false);
}

void Options::Seconds(const std::string& name, double& value, const std::string& help) {
  app_->add_option(name, value, help)
      ->type_name("TIME")
      ->transform([name](const std::string& text) { return TextOf(ParseSeconds(name, text)); })
      ->check(CLI::Range(1e-3, 1e9).description(""))
      ->capture_default_str();
}

void Options::Flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

int RunProgram(const std::string& name, const std::string& summary, int argc, char** argv,
               const std::function<void(Options)>& declare, const std::function<int()>& run) {
  const auto fail = [&](const std::string& message, int status) {
    std::cerr << name << ": " << EscapeForTerminal(message, /*multiline=*/true) << '\n';
    return status;
  };
  CLI::App app(summary, name);
  app.set_version_flag("--version", kVersion);
  app.get_formatter()->enable_footer_formatting(false);
  try {
    declare(Options(app));
    if (Options(app).Complete(argc, argv)) return 0;
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app.exit(help);
    } catch (const CLI::ParseError& error) {
      RefuseUnknownWords(app, Words(argv, argv + argc));
      return fail(Concat(error.what(), "; see --help"), 2);
    }
    if (!CommandNames(ChosenCommand(app)).empty()) {
      std::cerr << app.help();
      return 2;
    }
    return run();
  } catch (const InputError& error) {
    return fail(error.what(), 2);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}

void Log(const std::string& message) {
  static spdlog::logger logger = [] {
    spdlog::logger made("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  logger.log(spdlog::level::info, EscapeForTerminal(message));
}

}  // namespace trainbench
