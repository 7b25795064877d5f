// The commands list and show.
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/catalog/targets.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/layer_table.h"
#include "coordinator/client/request/memory_table.h"
#include "coordinator/client/request/run_options.h"
#include "coordinator/client/studies/studies.h"
#include "coordinator/scheduler/builtins.h"

namespace trainbench::cli {
namespace {

using analysis::ParametersText;

// Tables separate the thousands of a double.
Cell Amount(const Invocation& invocation, int64_t count) {
  return invocation.ForMachines() ? Cell(count) : Cell(static_cast<double>(count));
}

int List(const Invocation& invocation) {
  Table table{{"workload", "param_count", "macs_per_sample", "batch", "summary"}};
  for (const std::string& name : catalog::BundledNames()) {
    const model::Model model = catalog::Lower(catalog::Bundled(name), {});
    table.rows.push_back({name, Amount(invocation, model::ParameterCount(model)),
                          Amount(invocation, model::MacsPerSample(model, run::Task::kTrain)),
                          model.batch, model.summary});
  }
  for (const scheduler::BuiltIn& built_in : scheduler::BuiltIns()) {
    table.rows.push_back({built_in.name, {}, {}, {}, built_in.summary});
  }
  for (const std::string& name : studies::Names()) {
    table.rows.push_back(
        {name, {}, {}, {}, "A study: " + studies::Read(name).Find("summary")->Text()});
  }
  invocation.Print(table);
  return 0;
}

// A description holds only its defaults.
std::string SettingsNote(const catalog::Settings& settings) {
  if (settings.empty()) return "";
  std::string note = "\n# The settings are not written into this file. Run it with";
  for (const auto& [key, value] : settings)
    note += " --set " + EscapeForTerminal(ShellWord(key + '=' + value));
  return note + '\n';
}

// The backward pass costs twice the forward one, and a multiply-add is two FLOPs.
void PrintTokenFlops(const model::Model& model) {
  const auto for_each_token = [&](int64_t macs) {
    const int64_t flops = 6 * macs / model.data.shape[0];
    return FormatNumber(flops);
  };
  std::cout << for_each_token(model::UnmaskedMacsPerSample(model, run::Task::kTrain))
            << " FLOPs to train on each token at length " << model.data.shape[0] << ", or "
            << for_each_token(model::MacsPerSample(model, run::Task::kTrain))
            << " with attention counted in full\n";
}

void PrintParameters(catalog::Settings defaults, const catalog::Settings& settings) {
  if (defaults.empty()) return;
  if (defaults.contains("optimizer")) {
    // An optimizer refuses the parameters of the others.
    const std::string optimizer =
        (settings.contains("optimizer") ? settings : defaults).at("optimizer");
    if (optimizer.starts_with("adam")) defaults.erase("momentum");
    if (optimizer != "adamw") defaults.erase("weight_decay");
  }
  std::cout << "Parameters for --set: " << EscapeForTerminal(ParametersText(defaults)) << '\n';
  if (defaults.contains("cut"))
    std::cout << "cut=N keeps only the first N of any repeated blocks, and cut=0 keeps all.\n";
}

// Returns the request of `run` with these options, whose defaults here are the usual alternatives.
v1::CampaignRequest RequestForMemory(const catalog::Description& description,
                                     const model::Model& model, Choices choices) {
  std::erase_if(choices, [](const auto& entry) { return entry.second.empty(); });
  choices["workload"] = {"shown"};
  if (model.data.kind != model::DataKind::kSparse)
    choices.try_emplace("precision", Words{"fp32,bf16"});
  choices.try_emplace("recompute", Words{"off,on"});
  v1::CampaignRequest request;
  request.set_id("shown");
  *request.add_sweeps() = SweepOf(choices);
  (*request.mutable_descriptions())["shown"] = description.yaml;
  return scheduler::Completed(request);
}

int Show(const Invocation& invocation, const std::string& target, const Choices& choices) {
  if (studies::IsStudy(target))
    throw InputError(target + " is a study",
                     "see its cases with `trainbench run " + target + " --dry-run`");
  Table table{{"network", "name", "layer", "shape", "param_count", "macs"}};
  const bool as_source = invocation.format == "yaml" || invocation.format == "model";
  if (scheduler::IsBuiltIn(target)) {
    const bool for_machines = !as_source && invocation.ForMachines();
    if (for_machines) invocation.Print(table);
    const std::string parameters = ParametersText(scheduler::BuiltInParameters(target));
    (for_machines ? std::cerr : std::cout)
        << target << " has no layers." << (parameters.empty() ? "" : " Parameters for --set: ")
        << parameters << '\n';
    return 0;
  }
  const catalog::Description description = catalog::FindDescription(target);
  const v1::Sweep sweep = SweepOf({{"set", choices.at("set")}});
  catalog::Settings settings;
  for (const auto& [key, list] : sweep.settings()) {
    if (list.values_size() != 1) throw InputError("show takes one value for " + key, "choose one");
    settings[key] = list.values(0);
  }
  const model::Model model = catalog::Lower(description, settings);
  if (as_source) {
    std::cout << (invocation.format == "yaml" ? description.yaml + SettingsNote(settings)
                                              : model::ToJson(model) + '\n');
    return 0;
  }
  const v1::CampaignRequest request = RequestForMemory(description, model, choices);
  const std::vector<scheduler::Setting> variants = scheduler::ExpandSweeps(request);
  for (const model::LayerRow& row :
       invocation.ForMachines() ? model::LayerRows(model) : FoldedLayerRows(model)) {
    table.rows.push_back({model.networks.size() > 1 ? row.network : Cell(), row.name, row.type,
                          model::ShapeText(row.shape), Amount(invocation, row.parameters),
                          Amount(invocation, row.macs)});
  }
  if (invocation.ForMachines()) return invocation.Print(table), 0;
  std::cout << EscapeForTerminal(target + ": " + model.summary) << "\n\n";
  invocation.Print(table);
  std::cout << '\n'
            << FormatNumber(model::ParameterCount(model)) << " parameters, "
            << FormatNumber(model::MacsPerSample(model, run::Task::kTrain))
            << " forward multiply-adds for each sample, batch " << model.batch << '\n';
  if (model::IsTokens(model.data.kind)) PrintTokenFlops(model);
  PrintParameters(catalog::Parameters(description), settings);
  WriteMemoryTable(std::cout, variants, request, invocation.Format());
  return 0;
}

}  // namespace

void DeclareCatalogCommands(Options app, Invocation& invocation) {
  invocation
      .TableCommand(app, "list", "List the workloads", [&invocation] { return List(invocation); })
      .Examples({"trainbench list"});

  const auto target = std::make_shared<std::string>();
  const auto choices = std::make_shared<Choices>();
  const auto as_yaml = std::make_shared<bool>();
  Options show = invocation.Command(app, "show", "Print a workload's layers, counts and memory",
                                    [&invocation, target, choices, as_yaml] {
                                      if (*as_yaml) invocation.format = "yaml";
                                      return Show(invocation, *target, *choices);
                                    });
  show.Text("workload", "NAME|FILE", *target,
            "A workload, a description of your own, a config.json or its folder, or hf:OWNER/NAME",
            true);
  show.List("--set", "KEY=VALUE", (*choices)["set"],
            "A parameter of the workload; may be repeated");
  for (const char* name : {"batch", "precision", "tuning", "accumulate", "recompute", "device",
                           "nodes", "ranks-per-node", "shard", "tensor-parallel"}) {
    const scheduler::RunOption& option = *scheduler::FindOption(name);
    show.List(Concat("--", name), option.type, (*choices)[name],
              "Estimate the memory with this option of `run`");
    show.Suggest(Concat("--", name), option.choices);
  }
  show.Text("--format", "FORMAT", invocation.format,
            "table (default), json, csv or markdown; yaml for the description; model for the "
            "operator list");
  show.Flag("--yaml", *as_yaml, "The same as --format yaml");
  show.Suggest("workload", catalog::BundledNames());
  show.Suggest("--format", {"table", "json", "csv", "markdown", "yaml", "model"});
  show.Examples({"trainbench show resnet18 --set stem=cifar",
                 "trainbench show hf:Qwen/Qwen3-0.6B --set length=4096",
                 "trainbench show cnn-mnist --yaml > my-model.yaml"});
}

}  // namespace trainbench::cli
