// The commands export and import.
#include <filesystem>
#include <iostream>
#include <memory>

#include "coordinator/client/commands/commands.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::cli {

void DeclareTransferCommands(Options app, Invocation& invocation) {
  const auto file = std::make_shared<std::string>();
  const auto site = std::make_shared<std::string>();

  Options out = invocation.Command(
      app, "export", "Copy the database to a file, even while runs are in progress",
      [&invocation, file] {
        Client(invocation.place).Export(*file);
        Say("wrote " + *file + "; `trainbench import` adds its runs to another home");
        return 0;
      });
  out.Text("file,-o,--output", "FILE", *file, "A new SQLite file", /*required=*/true);
  out.Examples({"trainbench export backup.db"});

  Options in = invocation.Command(
      app, "import", "Add the finished runs of another database", [&invocation, file, site] {
        const std::string label =
            site->empty() ? std::filesystem::path(*file).stem().string() : *site;
        std::cout << Client(invocation.place).Import(*file, label) << '\n' << std::flush;
        Say("`trainbench compare --all` compares them with the others");
        return 0;
      });
  in.Text("file", "FILE", *file, "A file written by `trainbench export`", /*required=*/true);
  in.Text("--site", "LABEL", *site,
          "Where those runs were measured (default: the file's name, less its suffix)");
  in.Examples({"trainbench import lab2.db", "trainbench import backup.db --site cluster"});
}

}  // namespace trainbench::cli
