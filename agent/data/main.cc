// `trainbench data`, and the agent's way to decode a data set.

#include <CLI/CLI.hpp>
#include <clocale>
#include <iostream>

#include "agent/data/commands.h"
#include "common/base/error.h"
#include "common/base/table.h"

namespace trainbench::data {
namespace {

constexpr int kMostSide = 8192;

// Options that every command takes, before or after its name.
void AddCommonOptions(CLI::App& app, Options& options) {
  app.add_option(
         "--cache", options.cache,
         "Where downloads and decoded data go (default: TRAINBENCH_CACHE, or the XDG cache)")
      ->type_name("DIR");
  app.add_option("--format", options.format, "table (default), json, csv or markdown");
  app.add_option("--home")->group("");  // Like every trainbench command; data does not live there.
}

CLI::App& AddCommand(CLI::App& app, Options& options, const char* name, void (*run)(const Options&),
                     const char* summary, const std::string& examples) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer("EXAMPLES:\n" + examples)->callback([&options, run] { run(options); });
  AddCommonOptions(command, options);
  return command;
}

void AddMirror(CLI::App& command, Options& options) {
  command
      .add_option("--mirror", options.request.mirror,
                  "Download only from URL/NAME/FILE or URL/FILE (default: TRAINBENCH_MIRROR)")
      ->type_name("URL");
}

void AddDecodingOptions(CLI::App& command, Options& options) {
  Request& request = options.request;
  command.add_option("data", request.source, "A data set's name, or a folder, file or archive")
      ->required();
  auto* workload = command
                       .add_option("--for", options.workload,
                                   "Convert to the shape that this workload or description takes")
                       ->type_name("WORKLOAD");
  command.add_option("--set", options.settings, "A parameter of that workload")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->needs(workload);
  const CLI::Range side(1, kMostSide);
  auto* channels =
      command.add_option("--channels", options.shape.channels, "1 for grey, 3 for RGB")
          ->check(CLI::IsMember({1, 3}));
  auto* height =
      command.add_option("--height", options.shape.height, "Resize to this height")->check(side);
  auto* width =
      command.add_option("--width", options.shape.width, "Resize to this width")->check(side);
  channels->needs(height)->excludes(workload);
  height->needs(width);
  width->needs(channels);
  command.add_option("--limit", request.recipe.limit, "Keep so many samples of each split")
      ->check(CLI::Range(0.0, 1e19).description(""));
  command.add_option("--seed", request.recipe.seed, "Chooses them; give the run's seed");
  command.add_flag("--skip-bad", request.recipe.skip_bad,
                   "Leave out images that cannot be read or have no label");
  command
      .add_option("--layout", options.layout,
                  "Say how to read files that are ambiguous, with commas between: classes, parts, "
                  "prefix, suffix, table=FILE, file=COLUMN, label=COLUMN, split=COLUMN, test=NAME, "
                  "ignore=NAME, bits=N")
      ->type_name("SPEC");
  command
      .add_option("--threads", request.threads, "Decode on so many threads (default: all allowed)")
      ->check(CLI::Range(1, 1024));
  AddMirror(command, options);
}

void AddCommands(CLI::App& app, Options& options) {
  AddCommand(app, options, "list", RunList, "List the data sets by name, and what the cache holds",
             "  trainbench data list");

  CLI::App& fetch =
      AddCommand(app, options, "fetch", RunFetch, "Download data sets without decoding them",
                 "  trainbench data fetch mnist cifar10\n"
                 "  trainbench data fetch beans --mirror https://mirror.example/datasets");
  fetch.add_option("names", options.names, "As `trainbench data list` shows them")->required();
  fetch.add_flag("--force", options.force, "Download even if this machine has a copy elsewhere");
  AddMirror(fetch, options);

  CLI::App& prepare = AddCommand(
      app, options, "prepare", RunPrepare, "Decode a data set into the cache ahead of a run",
      "  trainbench data prepare cifar10 --for cnn-cifar\n"
      "  trainbench data prepare ~/photos --for resnet50 --set image=128");
  AddDecodingOptions(prepare, options);
  prepare.add_flag("--check", options.request.only_check,
                   "Check layout and space, and decode nothing");
  prepare.add_flag("--events", options.events)->group("");

  AddDecodingOptions(
      AddCommand(app, options, "show", RunShow,
                 "Print how a data set is understood: its splits, classes, shape and fingerprint",
                 "  trainbench data show fashion-mnist\n"
                 "  trainbench data show dogs --layout table=labels.csv,label=breed\n"
                 "  trainbench data show photos.zip --for cnn-224 --format json"),
      options);

  CLI::App& clean = AddCommand(app, options, "clean", RunClean, "Free the space of decoded data",
                               "  trainbench data clean\n"
                               "  trainbench data clean cifar10 --downloads");
  clean.add_option("data", options.request.source, "Only this data set (default: all)");
  clean.add_flag("--downloads", options.downloads, "Remove downloaded files too");
}

int Main(int argc, char** argv) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // Otherwise libarchive gives up on names beyond ASCII.
  CLI::App app("Download, decode and inspect data sets.", "trainbench data");
  app.get_formatter()->enable_footer_formatting(false);
  Options options;
  AddCommonOptions(app, options);
  app.require_subcommand(1);
  AddCommands(app, options);
  app.footer(
      "EXAMPLES:\n  trainbench data fetch cifar10\n  trainbench data prepare cifar10 --for "
      "cnn-cifar\n  trainbench data show ~/photos");
  try {
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app.exit(error);
      if (app.get_subcommands().empty() && app.remaining_size() > 0) {
        throw UnknownNameError("command", app.remaining()[0],
                               {"list", "fetch", "prepare", "show", "clean"});
      }
      throw InputError(error.what(), "see `trainbench data --help`");
    }
  } catch (const std::exception& error) {
    std::cerr << "trainbench: " << EscapeForTerminal(error.what()) << '\n';
    return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
  }
  return 0;
}

}  // namespace
}  // namespace trainbench::data

int main(int argc, char** argv) { return trainbench::data::Main(argc, argv); }
