// This program is `trainbench data`, and agents call it to decode a data set.

#include <CLI/CLI.hpp>
#include <clocale>
#include <iostream>

#include "agent/data/commands.h"
#include "common/base/error.h"
#include "common/base/program.h"
#include "common/base/table.h"
#include "common/catalog/catalog.h"
#include "common/catalog/datasets/known.h"

namespace trainbench::data {
namespace {

constexpr int kMostSide = 8192;

// Every command takes these options, before or after its name.
void AddCommonOptions(CLI::App& app, Arguments& arguments) {
  Options(app).Text(
      "--cache", "DIR", arguments.cache,
      "Where downloads and decoded data go (default: TRAINBENCH_CACHE, or the XDG cache)");
  app.add_option("--format", arguments.format, "table (default), json, csv or markdown");
  Options(app).Suggest("--format", {"table", "json", "csv", "markdown"});
  // Every trainbench command takes it, although data does not live there.
  app.add_option("--home")->group("");
}

CLI::App& AddCommand(CLI::App& app, Arguments& arguments, const char* name,
                     void (*run)(const Arguments&), const char* summary,
                     const std::string& examples) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer("EXAMPLES:\n" + examples)->callback([&arguments, run] { run(arguments); });
  AddCommonOptions(command, arguments);
  return command;
}

void AddMirror(CLI::App& command, Arguments& arguments) {
  Options(command).Text(
      "--mirror", "URL", arguments.request.mirror,
      "Download only from URL/NAME/FILE or URL/FILE (default: TRAINBENCH_MIRROR)");
}

void AddDecodingOptions(CLI::App& command, Arguments& arguments) {
  Request& request = arguments.request;
  command.add_option("data", request.source, "A data set's name, or a folder, file or archive")
      ->required();
  Options(command).Text("--for", "WORKLOAD", arguments.workload,
                        "Convert to the shape that this workload or description takes");
  Options(command).Suggest("data", datasets::Names());
  Options(command).Suggest("--for", catalog::BundledNames());
  Options(command).List("--set", "KEY=VALUE", arguments.settings, "A parameter of that workload");
  command.get_option("--set")->needs("--for");
  const CLI::Range side(1, kMostSide);
  auto* channels =
      command.add_option("--channels", arguments.shape.channels, "1 for grey, 3 for RGB")
          ->check(CLI::IsMember({1, 3}));
  auto* height =
      command.add_option("--height", arguments.shape.height, "Resize to this height")->check(side);
  auto* width =
      command.add_option("--width", arguments.shape.width, "Resize to this width")->check(side);
  channels->needs(height)->excludes("--for");
  height->needs(width);
  width->needs(channels);
  command
      .add_option("--length", request.recipe.length,
                  "Read tokens or text, in samples of this length")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->excludes("--for")
      ->excludes(channels);
  command.add_option("--limit", request.recipe.limit, "Keep this many samples of each split")
      ->check(CLI::Range(0.0, 1e19).description(""));
  command.add_option("--seed", request.recipe.seed,
                     "The seed that chooses those samples; give the same as to the run");
  command.add_flag("--skip-bad", request.recipe.skip_bad,
                   "Leave out images that cannot be read or have no label");
  Options(command).Text(
      "--layout", "SPEC", arguments.layout,
      "Say how to read files that are ambiguous, with commas between: classes, parts, "
      "prefix, suffix, table=FILE, file=COLUMN, label=COLUMN, split=COLUMN, test=NAME, "
      "ignore=NAME, bits=N");
  command
      .add_option("--threads", request.threads,
                  "Decode on this many threads (default: all allowed)")
      ->check(CLI::Range(1, 1024));
  AddMirror(command, arguments);
}

void AddCommands(CLI::App& app, Arguments& arguments) {
  AddCommand(app, arguments, "list", RunList,
             "List the data sets by name, and what the cache holds", "  trainbench data list");

  CLI::App& fetch =
      AddCommand(app, arguments, "fetch", RunFetch, "Download data sets without decoding them",
                 "  trainbench data fetch mnist cifar10\n"
                 "  trainbench data fetch beans --mirror https://mirror.example/datasets");
  fetch.add_option("names", arguments.names, "Names from `trainbench data list`")->required();
  Options(fetch).Suggest("names", datasets::Names());
  fetch.add_flag("--force", arguments.force, "Download even if this machine has a copy elsewhere");
  AddMirror(fetch, arguments);

  CLI::App& prepare = AddCommand(
      app, arguments, "prepare", RunPrepare, "Decode a data set into the cache ahead of a run",
      "  trainbench data prepare cifar10 --for cnn-cifar\n"
      "  trainbench data prepare ~/photos --for resnet50 --set image=128");
  AddDecodingOptions(prepare, arguments);
  prepare.add_flag("--check", arguments.request.only_check,
                   "Check layout and space, and decode nothing");
  prepare.add_flag("--events", arguments.events)->group("");

  AddDecodingOptions(
      AddCommand(app, arguments, "show", RunShow,
                 "Print how a data set is understood: its splits, classes, shape and fingerprint",
                 "  trainbench data show fashion-mnist\n"
                 "  trainbench data show dogs --layout table=labels.csv,label=breed\n"
                 "  trainbench data show fineweb10B --for gpt2\n"
                 "  trainbench data show photos.zip --for cnn-224 --format json"),
      arguments);

  CLI::App& clean = AddCommand(app, arguments, "clean", RunClean, "Free the space of decoded data",
                               "  trainbench data clean\n"
                               "  trainbench data clean cifar10 --downloads");
  clean.add_option("data", arguments.request.source, "Only this data set (default: all)");
  Options(clean).Suggest("data", datasets::Names());
  clean.add_flag("--downloads", arguments.downloads, "Remove downloaded files too");
}

int Main(int argc, char** argv) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // Otherwise libarchive gives up on names beyond ASCII.
  CLI::App app("Download, decode and inspect data sets.", "trainbench data");
  app.get_formatter()->enable_footer_formatting(false);
  Arguments arguments;
  AddCommonOptions(app, arguments);
  app.require_subcommand(1);
  AddCommands(app, arguments);
  app.footer(
      "EXAMPLES:\n  trainbench data fetch cifar10\n  trainbench data prepare cifar10 --for "
      "cnn-cifar\n  trainbench data show ~/photos");
  if (Options(app).Complete(argc, argv)) return 0;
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
