// export and import.
#include <iostream>
#include <memory>

#include "coordinator/cli/commands.h"

namespace trainbench::cli {

void DeclareTransferCommands(Options app, Invocation& invocation) {
  const auto file = std::make_shared<std::string>();
  const auto site = std::make_shared<std::string>();

  Options out = invocation.Command(app, "export", "Copy the database, also while runs go on",
                                   [&invocation, file] {
                                     Client(invocation.place).Export(*file);
                                     return 0;
                                   });
  out.Text("file,-o,--output", "FILE", *file, "A new SQLite file", /*required=*/true);
  out.Examples({"trainbench export backup.db"});

  Options in = invocation.Command(
      app, "import", "Add the ended runs of another database", [&invocation, file, site] {
        std::cout << Client(invocation.place).Import(*file, *site) << '\n';
        return 0;
      });
  in.Text("file", "FILE", *file, "Written by `trainbench export`", /*required=*/true);
  in.Text("--site", "LABEL", *site, "Where those runs were measured", /*required=*/true);
  in.Examples({"trainbench import cluster.db --site cluster"});
}

}  // namespace trainbench::cli
