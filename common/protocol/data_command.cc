#include "common/protocol/data_command.h"

#include "common/base/text.h"
#include "common/catalog/catalog.h"

namespace trainbench {

std::optional<Command> DataCommand(const v1::RunSpec& run, const std::filesystem::path& cache) {
  const v1::DataRequest& data = run.model().data();
  if (!run.has_model() || data.source() == "synthetic") return std::nullopt;

  Command command{
      {SiblingProgram("trainbench-data"), "prepare", data.source(), "--events", "--cache", cache}};
  std::vector<std::string>& arguments = command.arguments;
  const model::Model model = catalog::Lower({run.workload(), run.model().description()},
                                            {run.settings().begin(), run.settings().end()});
  if (model::IsTokens(model.data.kind)) {
    arguments.push_back(Concat("--length=", catalog::WantedLength(model)));
  } else if (model.data.kind != model::DataKind::kSparse) {
    const catalog::ImageShape shape = catalog::WantedImage(model);
    arguments.insert(arguments.end(),
                     {Concat("--channels=", shape.channels), Concat("--height=", shape.height),
                      Concat("--width=", shape.width)});
  }
  if (data.limit() != 0) {
    arguments.push_back(Concat("--limit=", data.limit()));
    arguments.push_back(Concat("--seed=", run.seed()));
  }
  if (data.skip_bad()) arguments.emplace_back("--skip-bad");
  if (!data.layout().empty()) arguments.push_back("--layout=" + data.layout());
  // It may hold a password, and anyone can read arguments.
  if (!data.mirror().empty()) command.environment["TRAINBENCH_MIRROR"] = data.mirror();
  return command;
}

}  // namespace trainbench
