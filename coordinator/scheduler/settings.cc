#include "coordinator/scheduler/settings.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/catalog/datasets/known.h"
#include "common/model/engine_limits.h"
#include "common/model/layout.h"
#include "common/protocol/run_spec.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/lowered_models.h"
#include "coordinator/scheduler/scripts.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::scheduler {
namespace {

constexpr uint32_t kDefaultRepeat = 3;
constexpr double kDefaultSeconds = 3;
constexpr uint32_t kDefaultEpochBound = 50;

std::string OneOf(const char* kind, const std::string& value,
                  const std::vector<std::string>& known) {
  if (std::ranges::count(known, value) > 0) return value;
  // Other tools' words for the same, which spelling would correct to something else.
  using enum run::Precision;
  const std::map<std::string, Words> synonyms = {
      {Name(run::Device::kCuda), {"gpu", "gpus", "nvidia", "cuda:0"}},
      {Name(kFp16), {"half", "float16", "f16", "16"}},
      {Name(kBf16), {"bfloat16"}},
      {Name(kFp32), {"float", "float32", "f32", "32"}},
      {Name(run::Engine::kPyTorch), {"torch"}},
      {Name(run::Engine::kTensorFlow), {"tf", "keras"}},
      {Name(run::Shard::kZero3), {"fsdp", "fsdp2", "full_shard"}},
      {Name(run::Shard::kNone), {"ddp"}},
      {Name(run::Task::kTrain), {"training"}},
      {Name(run::Task::kInfer), {"inference", "eval"}}};
  for (const auto& [meant, words] : synonyms) {
    if (std::ranges::count(words, value) > 0 && std::ranges::count(known, meant) > 0)
      throw InputError(Concat("unknown ", kind, " '", value, "'"), "did you mean '" + meant + "'?");
  }
  throw UnknownNameError(kind, value, known);
}

uint32_t Within(const char* option, uint64_t value, uint64_t least, uint64_t most) {
  if (value < least || value > most) {
    throw InputError(Concat("--", option, " cannot be ", value),
                     Concat("give a number from ", least, " to ", most));
  }
  return value;
}

v1::Length CheckedLength(v1::Length length) {
  length.clear_adapts();
  if (length.until_accuracy() != 0) {
    if (!(length.until_accuracy() > 0 && length.until_accuracy() <= 1)) {
      throw InputError(Concat("--until-accuracy cannot be ", length.until_accuracy()),
                       "give a fraction, such as 0.88");
    }
    if (length.epochs() == 0) length.set_epochs(kDefaultEpochBound);
  }
  if ((length.seconds() != 0) + (length.steps() != 0) + (length.epochs() != 0) != 1) {
    throw InputError(
        "a run needs exactly one length",
        "give --seconds, --steps, --epochs, or --until-accuracy with --epochs as bound");
  }
  if (!(length.seconds() >= 0 && length.seconds() <= 1e7)) {
    throw InputError(Concat("--seconds cannot be ", length.seconds()), "give up to 10000000");
  }
  return length;
}

catalog::Description DescriptionOf(const v1::CampaignRequest& request, const std::string& name) {
  return {name, request.descriptions().at(name)};
}

catalog::Settings ParametersOf(const v1::CampaignRequest& request, const std::string& workload) {
  if (request.scripts().contains(workload)) return ScriptParameters(request.scripts().at(workload));
  return IsBuiltIn(workload) ? BuiltInParameters(workload)
                             : catalog::Parameters(DescriptionOf(request, workload));
}

// A misspelt key would otherwise apply to no workload, unnoticed.
void CheckKeys(const v1::CampaignRequest& request, const v1::Sweep& sweep) {
  std::set<std::string> known;
  for (const std::string& workload : sweep.workloads()) {
    for (const auto& [key, unused] : ParametersOf(request, workload)) known.insert(Lowercase(key));
  }
  for (const auto& [key, unused] : sweep.settings()) {
    OneOf("--set parameter", key, {known.begin(), known.end()});
  }
}

void CheckData(const std::string& source, const model::Model& model) {
  if (source == "synthetic") return;
  if (!source.starts_with('/')) {
    std::vector<std::string> names = datasets::Names();
    names.emplace_back("synthetic");
    OneOf("data set", source, names);
  }
  if (model::IsTokens(model.data.kind)) {
    catalog::WantedLength(model);
    if (source.starts_with('/')) return;
    throw InputError("this workload reads tokens or text, and " + source + " holds images",
                     "give --data the path of a text file or of .bin files");
  }
  if (model.data.kind != model::DataKind::kSparse) {
    catalog::WantedImage(model);
  } else if (!source.starts_with('/')) {
    throw InputError("this workload reads sparse samples, and " + source + " holds images",
                     "give --data the path of files in the extreme-classification text format");
  }
}

void SetBatch(Setting& setting, const v1::Batch& batch) {
  setting.fixed_batch = batch.has_global();
  if (setting.spec.has_script()) return SetScriptBatch(setting.spec, batch);
  const uint64_t parts = PartsOfStep(setting.spec);
  v1::ModelWork& work = *setting.spec.mutable_model();
  work.set_max_batch(batch.max());
  if (batch.has_global()) {
    if (batch.global() < parts && MicroBatchCount(setting.spec) > 1) {
      throw InputError(Concat("--global-batch ", batch.global(), " cannot fill the ", parts,
                              " micro-batches of all ranks"),
                       "raise it, or lower --accumulate");
    }
    work.set_global_batch(Within("global-batch", batch.global(), parts, INT32_MAX));
  } else if (!batch.max()) {
    work.set_global_batch(Within("batch", batch.per_rank(), 1, INT32_MAX / parts) * parts);
  }
}

// Refuses what the engine cannot do. Without --device, an engine that cannot do the work on a GPU
// takes only the CPUs.
void FitEngine(Setting& setting, const model::Model& model) {
  v1::RunSpec& spec = setting.spec;
  run::Configuration wanted = ConfigurationOf(spec);
  const auto require = [&](const run::Configuration& configuration) {
    const auto refusal = model::Refusal(model, configuration);
    if (!refusal) return;
    const std::string engine = RunsInPython(spec) ? spec.engine() + " cannot run " : "";
    throw InputError(engine + spec.workload() + ": " + refusal->what(), "");
  };
  require(wanted);
  if (const auto refusal = model::RefusalOfRanks(wanted, spec.nodes())) {
    // Only GPUs can still give a node more ranks, and the planner judges those.
    if (!setting.per_gpu || !IsGpu(wanted.device.value_or(run::Device::kCuda)))
      throw InputError(*refusal);
    spec.set_device(Name(run::Device::kCuda));
  }
  wanted.device = wanted.device.value_or(run::Device::kCuda);
  if (model::Refusal(model, wanted)) {
    spec.set_device(Name(run::Device::kCpu));
  } else if (setting.per_gpu && IsGpu(wanted.device)) {
    wanted.ranks *= 2;  // Any node may turn out to have several GPUs.
    require(wanted);
  }
  if (!RunsInPython(spec)) spec.clear_python();
  if (spec.length().until_accuracy() != 0 &&
      (!HasAccuracy(model) || wanted.task != run::Task::kTrain)) {
    throw InputError(Concat(spec.workload(), " with --task ", Name(wanted.task),
                            " has no accuracy that could rise"),
                     "give --epochs instead of --until-accuracy");
  }
}

// One list of a sweep.
struct Dimension {
  size_t size = 0;
  std::function<void(Setting&, int index)> apply;
};

// The settings of one workload in one sweep are all combinations of the dimensions, of which the
// last varies fastest.
class Grid {
 public:
  Grid(const v1::CampaignRequest& request, const v1::Sweep& sweep, const std::string& workload)
      : request_(request), sweep_(sweep) {
    v1::RunSpec& spec = base_.spec;
    spec.set_workload(workload);
    spec.set_probe(sweep.probe());
    spec.set_nodes(1);
    spec.set_ranks_per_node(1);
    spec.mutable_length()->set_seconds(kDefaultSeconds);
    if (request.scripts().contains(workload)) {
      work_ = Work::kScript;
      *spec.mutable_script() = request.scripts().at(workload);
      CheckPlaceholders(workload, request, sweep);
    } else if (IsBuiltIn(workload)) {
      work_ = WorkOfBuiltIn(workload);
    }
    spec.mutable_length()->set_adapts(work_ == Work::kModel || work_ == Work::kScript);
    // Batches and selectors depend on the number of ranks, and this order numbers the cases.
    static const auto kNesting =
        SweepOptions({"set", "nodes", "ranks-per-node", "on", "device", "threads", "smt", "engine",
                      "seconds", "seed", "data", "limit", "task", "precision", "shard",
                      "tensor-parallel", "accumulate", "batch"});
    for (const RunOption* option : kNesting) {
      CheckValues(*option, sweep);
      if (Takes(*option)) Add(*option);
    }
  }

  double Size() const {
    double size = 1;
    for (const Dimension& dimension : dimensions_) size *= dimension.size;
    return size;
  }

  std::vector<Setting> Expand() const {
    std::vector<Setting> settings = {base_};
    for (const auto& [size, apply] : dimensions_) {
      std::vector<Setting> crossed;
      for (const Setting& setting : settings) {
        for (size_t i = 0; i < size; ++i) apply(crossed.emplace_back(setting), i);
      }
      settings = std::move(crossed);
    }
    if (work_ == Work::kModel) {
      FitModels(settings);
    } else if (work_ != Work::kScript) {
      MakeBuiltIns(settings, sweep_);
    } else if (std::ranges::any_of(sweep_.lengths(), &v1::Length::until_accuracy)) {
      throw InputError("--until-accuracy is not for scripts, whose warm-up already trains them",
                       "give --seconds, --steps or --epochs");
    }
    return settings;
  }

 private:
  bool Takes(const RunOption& option) const {
    return option.works.Contains(work_) &&
           (work_ != Work::kScript || option.placeholder == Placeholder::kNone ||
            HasPlaceholder(base_.spec.script(), option));
  }

  std::string DefaultOf(const RunOption& option) const {
    // Also a layout that divides nothing runs in PyTorch, so that it compares with the others.
    const bool lays_out = !sweep_.shards().empty() || !sweep_.tensor_parallels().empty();
    if (option.column.axis == Axis::kEngine && lays_out) return Name(run::Engine::kPyTorch);
    // --like would otherwise take it for a layout that was asked for.
    return option.column.axis == Axis::kShard ? "" : option.default_value;
  }

  // An empty list leaves the default.
  template <typename Values, typename Apply>
  void Cross(const Values& values, const Apply& apply) {
    if (values.empty()) return;
    dimensions_.push_back({static_cast<size_t>(values.size()),
                           [=](Setting& setting, int index) { apply(setting, values[index]); }});
  }

  void Add(const RunOption& option) {
    if (option.form == Form::kParameters) {
      for (const auto& [key, unused] : ParametersOf(request_, base_.spec.workload())) {
        // A sweep's keys are in lower case, and a spec's are spelt as the placeholders are.
        const auto list = sweep_.settings().find(Lowercase(key));
        if (list == sweep_.settings().end()) continue;
        Cross(list->second.values(), [key](Setting& setting, const std::string& value) {
          (*setting.spec.mutable_settings())[key] = value;
        });
      }
    } else if (option.form == Form::kSelector) {
      Words selectors = FieldValues(sweep_, option.sweep_field);
      base_.each = std::erase(selectors, "each") > 0;
      Cross(selectors, [](Setting& setting, const std::string& selector) {
        CheckSelector(selector, setting.spec.nodes());
        setting.on = selector;
      });
    } else if (option.form == Form::kLength) {
      Cross(sweep_.lengths(), [](Setting& setting, const v1::Length& length) {
        *setting.spec.mutable_length() = CheckedLength(length);
      });
    } else if (option.form == Form::kBatch) {
      Cross(sweep_.batches(), SetBatch);
    } else {
      if (option.form == Form::kChoice || option.form == Form::kData)
        AddFieldValue(base_.spec, option.spec_field, DefaultOf(option));
      Cross(FieldValues(sweep_, option.sweep_field),
            [&option](Setting& setting, const std::string& value) {
              AddFieldValue(setting.spec, option.spec_field, value);
              if (setting.spec.ranks_per_node() > 0) return;
              setting.per_gpu = true;
              setting.spec.set_ranks_per_node(1);
            });
    }
  }

  void FitModels(std::vector<Setting>& settings) const {
    LoweredModels models(request_);
    for (Setting& setting : settings) {
      const model::Model& model = models.Of(setting.spec);
      CheckData(setting.spec.model().data().source(), model);
      v1::Batch own;
      own.set_per_rank(model.batch);
      if (sweep_.batches().empty()) SetBatch(setting, own);
      FitEngine(setting, model);
    }
  }

  const v1::CampaignRequest& request_;
  const v1::Sweep& sweep_;
  Work work_ = Work::kModel;
  Setting base_;
  std::vector<Dimension> dimensions_;
};

}  // namespace

void CheckValues(const RunOption& option, const v1::Sweep& sweep) {
  if (option.form != Form::kChoice && option.form != Form::kCount) return;
  for (const std::string& value : FieldValues(sweep, option.sweep_field)) {
    if (option.form == Form::kChoice) {
      OneOf(option.name, value, option.choices);
    } else if (value != "0" || option.choices.empty()) {
      Within(option.name, std::stoull(value), option.least, option.most);
    }
  }
}

v1::CampaignRequest Completed(v1::CampaignRequest request) {
  const std::string& id = request.id();
  if (id.size() < 4 || id.size() > 64 ||
      !std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0; })) {
    throw InputError("'" + id + "' is no campaign id", "draw 4 to 64 letters and digits");
  }
  if (request.name().size() > 200) throw InputError("the name is too long", "use up to 200 bytes");
  request.set_repeat(request.repeat() == 0 ? kDefaultRepeat
                                           : Within("repeat", request.repeat(), 1, 10'000));
  if (request.auto_repeat()) request.set_repeat(analysis::kMostRounds);
  const auto lacks_workload = [](const v1::Sweep& sweep) { return sweep.workloads().empty(); };
  if ((request.sweeps().empty() && !request.has_plan() && !request.has_check()) ||
      std::ranges::any_of(request.sweeps(), lacks_workload)) {
    throw InputError("no workload is named", "see `trainbench list`");
  }
  std::vector<std::string> known = catalog::BundledNames();
  for (const BuiltIn& built_in : BuiltIns()) known.push_back(built_in.name);
  for (const v1::Sweep& sweep : request.sweeps()) {
    for (const std::string& workload : sweep.workloads()) {
      if (request.scripts().contains(workload)) continue;
      if (request.descriptions().contains(workload) || IsBuiltIn(workload)) continue;
      const std::string yaml = catalog::Bundled(OneOf("workload", workload, known)).yaml;
      (*request.mutable_descriptions())[workload] = yaml;
    }
  }
  return request;
}

std::vector<Setting> ExpandSweeps(const v1::CampaignRequest& request) {
  // Lowering a model is the slow part, so the size is checked first.
  std::vector<Grid> grids;
  double count = 0;
  for (const v1::Sweep& sweep : request.sweeps()) {
    CheckKeys(request, sweep);
    CheckScriptOptions(request, sweep);
    for (const std::string& workload : sweep.workloads()) {
      count += grids.emplace_back(request, sweep, workload).Size();
      if (count > kMostCases) {
        throw InputError(Concat("the campaign has more than ", kMostCases, " cases"),
                         "shorten its lists, or split it");
      }
    }
  }
  std::vector<Setting> all;
  for (const Grid& grid : grids) std::ranges::move(grid.Expand(), std::back_inserter(all));
  return all;
}

}  // namespace trainbench::scheduler
