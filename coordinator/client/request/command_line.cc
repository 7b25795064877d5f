#include "coordinator/client/request/command_line.h"

#include <algorithm>
#include <map>

#include "common/base/table.h"
#include "coordinator/client/request/earlier_campaign.h"

namespace trainbench::cli {
namespace {

class CommandLine {
 public:
  void Word(const std::string& word) { text_ += " " + ShellWord(word); }

  // Values that `show` turns into nothing are left out, and so are repeats.
  template <typename Values, typename Show>
  void Option(const std::string& name, const Values& values, Show show) {
    Words words;
    for (const auto& value : values) {
      const std::string word = show(value);
      if (!word.empty() && std::ranges::count(words, word) == 0) words.push_back(word);
    }
    if (words.empty()) return;
    Word("--" + name);
    Word(Join(words, ","));
  }
  template <typename Values>
  void Option(const std::string& name, const Values& values) {
    Option(name, values, [](const auto& value) { return Concat(value); });
  }

  const std::string& Text() const { return text_; }

 private:
  std::string text_ = "trainbench run";
};

std::string UnlessZero(double value) {
  return value == 0                             ? ""
         : value == static_cast<int64_t>(value) ? Concat(static_cast<int64_t>(value))
                                                : TextOf(value);
}

std::string CommandOf(const v1::CampaignRequest& request, const v1::Sweep& sweep) {
  CommandLine line;
  Words arguments;
  for (const std::string& workload : sweep.workloads()) {
    const auto script = request.scripts().find(workload);
    line.Word(script == request.scripts().end() ? workload : script->second.path());
    if (script != request.scripts().end())
      arguments.assign(script->second.arguments().begin(), script->second.arguments().end());
  }
  for (const auto& [key, list] :
       std::map<std::string, v1::Values>(sweep.settings().begin(), sweep.settings().end())) {
    line.Option("set", Words{key + "=" + Join(list.values(), ",")});
  }
  const auto or_all = [](uint32_t count) { return count == 0 ? "all" : Concat(count); };
  line.Option("data", sweep.data());
  line.Option("layout", Words{sweep.layout()});
  line.Option("limit", sweep.limits());
  line.Option("task", sweep.tasks());
  line.Option("engine", sweep.engines());
  line.Option("python", Words{sweep.python()});
  line.Option("tuning", sweep.tunings());
  line.Option("precision", sweep.precisions());
  line.Option("device", sweep.devices());
  line.Option("on", sweep.on());
  line.Option("threads", sweep.threads(), or_all);
  line.Option("smt", sweep.smt(), [](bool on) { return std::string(on ? "on" : "off"); });
  line.Option("nodes", sweep.nodes());
  line.Option("ranks-per-node", sweep.ranks_per_node(), or_all);
  line.Option("batch", sweep.batches(),
              [](const v1::Batch& b) { return b.max() ? "max" : UnlessZero(b.per_rank()); });
  line.Option("global-batch", sweep.batches(),
              [](const v1::Batch& b) { return UnlessZero(b.global()); });
  line.Option("seconds", sweep.lengths(),
              [](const v1::Length& l) { return UnlessZero(l.seconds()); });
  line.Option("steps", sweep.lengths(), [](const v1::Length& l) { return UnlessZero(l.steps()); });
  line.Option("epochs", sweep.lengths(),
              [](const v1::Length& l) { return UnlessZero(l.epochs()); });
  line.Option("until-accuracy", sweep.lengths(),
              [](const v1::Length& l) { return UnlessZero(l.until_accuracy()); });
  line.Option("seed", sweep.seeds());
  if (sweep.skip_bad()) line.Word("--skip-bad");
  if (sweep.no_graph()) line.Word("--no-graph");
  line.Option("repeat", Words{request.auto_repeat() ? "auto" : Concat(request.repeat())});
  line.Option("slurm", PartitionsOf(request));
  for (const char* name : {"cpus", "mem", "time", "idle", "sbatch"}) {
    const auto option = request.slurm_options().find(name);
    if (option == request.slurm_options().end()) continue;
    for (const std::string& value : option->second.values())
      line.Word(Concat("--", name, '=', value));
  }
  if (!arguments.empty()) line.Word("--");
  for (const std::string& argument : arguments) line.Word(argument);
  return line.Text();
}

}  // namespace

Words CommandsOf(const v1::CampaignRequest& request) {
  if (!request.study().empty())
    return {"trainbench run " + request.study() + (request.quick() ? " --quick" : "") +
            "  # or, with any changes: trainbench run --like " + request.id()};
  Words commands;
  for (const v1::Sweep& sweep : request.sweeps()) commands.push_back(CommandOf(request, sweep));
  return commands;
}

}  // namespace trainbench::cli
