#include "coordinator/scheduler/python.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/model/names.h"
#include "common/protocol/run_spec.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::scheduler {
namespace {

std::set<std::string> Placeholders(const v1::ScriptWork& script) {
  const auto in_name = [](unsigned char c) {
    return std::islower(c) != 0 || std::isdigit(c) != 0 || c == '_';
  };
  std::set<std::string> names;
  for (const std::string& argument : script.arguments()) {
    const std::vector<std::string> parts = Split(argument, '{');
    for (size_t i = 1; i < parts.size(); ++i) {
      const auto end = std::ranges::find_if_not(parts[i], in_name);
      if (end != parts[i].end() && *end == '}') names.emplace(parts[i].begin(), end);
    }
  }
  names.erase("");
  return names;
}

// An option reaches a script only through its placeholder, and we have no default for it.
void CheckPlaceholders(const std::string& name, const std::set<std::string>& used,
                       const v1::Sweep& sweep, bool only_scripts) {
  const struct {
    const char* option;
    bool given;
    bool placed;
    bool needs_value;
  } options[] = {
      {"batch", !sweep.batches().empty(), used.contains("batch") || used.contains("global_batch"),
       true},
      {"precision", !sweep.precisions().empty(), used.contains("precision"), true},
      {"seed", !sweep.seeds().empty(), used.contains("seed"), false},
  };
  for (const auto& [option, given, placed, needs_value] : options) {
    if (given && !placed && only_scripts) {
      throw InputError(Concat("--", option, " would not reach ", name),
                       Concat("pass it on among the script's arguments, as in `-- --", option, " {",
                              option, "}`"));
    }
    if (placed && !given && needs_value) {
      throw InputError(Concat("the arguments of ", name, " ask for a ", option),
                       Concat("give --", option));
    }
  }
  if (only_scripts && !(sweep.data().empty() && sweep.limits().empty() && sweep.tasks().empty() &&
                        sweep.tunings().empty() && sweep.engines().empty())) {
    throw InputError(name + " chooses its own data, task, tuning and engine",
                     "leave those options out; the script's own go after `--`");
  }
}

uint32_t GlobalBatch(const v1::Batch& batch, const v1::RunSpec& spec, bool per_rank) {
  const uint64_t ranks = RankCount(spec);
  const uint64_t global = batch.has_global() ? batch.global() : batch.per_rank() * ranks;
  if (global < ranks || global > INT32_MAX) {
    throw InputError(Concat("that is no batch for ", spec.workload(), " on ", ranks, " rank(s)"),
                     "give a number with at least one sample for each; `max` is not for scripts");
  }
  if (per_rank && global % ranks != 0) {
    throw InputError(Concat("--global-batch ", global, " does not divide among ", ranks, " ranks"),
                     "give a multiple, or use {global_batch} in place of {batch}");
  }
  return global;
}

// What the runners in agent/python cannot build, if anything.
std::string Unsupported(const model::Model& model) {
  if (model.objective == model::Objective::kAdversarial) return "adversarial training";
  if (model.data.source_tokens > 0) return "translation";
  if (model.data.kind == model::DataKind::kSparse) return "sparse data";
  for (const model::Parameter& parameter : model.networks.front().parameters) {
    if (parameter.sparsity > 0) return "pruned layers";
  }
  const std::set<std::string> built = {
      "input",      "dense",      "conv",      "max_pool",    "avg_pool",  "adaptive_avg_pool",
      "batch_norm", "layer_norm", "dropout",   "activation",  "embedding", "recurrent",
      "add",        "reshape",    "transpose", "concatenate", "select"};
  for (const model::Operator& op : model.networks.front().operators) {
    const std::string type = model::Name(op.operation);
    if (!built.contains(type)) return "layers of the kind " + type;
  }
  return "";
}

}  // namespace

std::map<std::string, std::string> ScriptParameters(const v1::ScriptWork& script) {
  std::map<std::string, std::string> parameters;
  for (const std::string& name : Placeholders(script)) parameters[name] = "";
  for (const char* own :
       {"batch", "global_batch", "precision", "seed", "device", "threads", "rank", "ranks"}) {
    parameters.erase(own);
  }
  return parameters;
}

void MakeScripts(std::vector<Setting>& settings, const v1::Sweep& sweep,
                 const v1::CampaignRequest& request) {
  const std::string name = settings.front().spec.workload();
  const v1::ScriptWork& script = request.scripts().at(name);
  const std::set<std::string> used = Placeholders(script);
  CheckPlaceholders(name, used, sweep, std::ranges::all_of(sweep.workloads(), [&](auto& workload) {
                      return request.scripts().contains(workload);
                    }));
  const bool batched = used.contains("batch") || used.contains("global_batch");
  const int batches = batched ? sweep.batches_size() : 1;
  const int precisions = used.contains("precision") ? sweep.precisions_size() : 1;
  std::vector<Setting> crossed;
  for (Setting& setting : settings) {
    v1::RunSpec& spec = setting.spec;
    if (spec.length().until_accuracy() != 0) {
      throw InputError("--until-accuracy is not for scripts, whose warm-up already trains them",
                       "give --seconds, --steps or --epochs");
    }
    *spec.mutable_script() = script;
    spec.set_python(sweep.python());
    spec.clear_engine();
    spec.clear_tuning();
    spec.clear_precision();
    spec.clear_no_graph();
    if (!used.contains("seed")) spec.clear_seed();
    for (int64_t i = 0; i < int64_t{batches} * precisions && crossed.size() <= kMostCases; ++i) {
      if (used.contains("precision")) spec.set_precision(sweep.precisions(i / batches));
      if (batched) {
        setting.fixed_batch = sweep.batches(i % batches).has_global();
        spec.mutable_script()->set_global_batch(
            GlobalBatch(sweep.batches(i % batches), spec, used.contains("batch")));
      }
      crossed.push_back(setting);
    }
  }
  settings = std::move(crossed);
}

void MakeFrameworkRuns(std::vector<Setting>& settings, const v1::Sweep& sweep,
                       const model::Model& model) {
  for (Setting& setting : settings) {
    v1::RunSpec& spec = setting.spec;
    if (spec.device() == "tpu" && spec.engine() != "jax") {
      throw InputError("the engine " + spec.engine() + " cannot use a TPU", "give --engine jax");
    }
    if (!RunsInPython(spec)) continue;
    std::string lacking = Unsupported(model);
    if (spec.model().max_batch()) lacking = "--batch max";
    if (spec.precision() == "fp16") lacking = "--precision fp16";
    if (spec.engine() == "jax" && (RankCount(spec) > 1 || setting.per_gpu))
      lacking = "several ranks";
    if (!lacking.empty()) {
      throw InputError(Concat("the engine ", spec.engine(), " cannot run ", spec.workload(),
                              ": it does not support ", lacking),
                       "use --engine libtorch");
    }
    spec.set_python(sweep.python());
  }
}

}  // namespace trainbench::scheduler
