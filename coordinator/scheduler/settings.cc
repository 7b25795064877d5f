#include "coordinator/scheduler/settings.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/catalog/datasets/names.h"
#include "common/model/engine_limits.h"
#include "common/protocol/run_spec.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/python.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::scheduler {
namespace {

using Settings = std::vector<Setting>;

constexpr uint32_t kDefaultRepeat = 3;
constexpr double kDefaultSeconds = 3;
constexpr uint32_t kDefaultEpochBound = 50;

InputError TooManyCases() {
  return {Concat("the campaign has more than ", kMostCases, " cases"),
          "shorten its lists, or split it"};
}

// Replaces each setting by one for each value. No value leaves the default.
template <typename Values, typename Apply>
void Cross(Settings& settings, const Values& values, Apply apply) {
  if (values.empty()) return;
  if (settings.size() * values.size() > kMostCases) throw TooManyCases();
  Settings crossed;
  for (const Setting& setting : settings) {
    for (const auto& value : values) apply(crossed.emplace_back(setting), value);
  }
  settings = std::move(crossed);
}

std::string OneOf(const char* kind, const std::string& value,
                  const std::vector<std::string>& known) {
  if (std::ranges::count(known, value) > 0) return value;
  // Other tools' words for the same, which spelling would correct to something else.
  const std::map<std::string, std::string> synonyms = {
      {"gpu", "cuda"},       {"gpus", "cuda"},       {"nvidia", "cuda"},   {"cuda:0", "cuda"},
      {"half", "fp16"},      {"float16", "fp16"},    {"f16", "fp16"},      {"16", "fp16"},
      {"bfloat16", "bf16"},  {"float", "fp32"},      {"float32", "fp32"},  {"f32", "fp32"},
      {"32", "fp32"},        {"torch", "pytorch"},   {"tf", "tensorflow"}, {"keras", "tensorflow"},
      {"training", "train"}, {"inference", "infer"}, {"eval", "infer"}};
  if (synonyms.contains(value) && std::ranges::count(known, synonyms.at(value)) > 0) {
    throw InputError(Concat("unknown ", kind, " '", value, "'"),
                     "did you mean '" + synonyms.at(value) + "'?");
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
    for (const auto& [key, unused] : ParametersOf(request, workload)) known.insert(key);
  }
  for (const auto& [key, unused] : sweep.settings()) {
    OneOf("--set parameter", key, {known.begin(), known.end()});
  }
}

// The workload with each combination of its --set values.
Settings Variants(const v1::CampaignRequest& request, const v1::Sweep& sweep,
                  const std::string& workload) {
  Settings variants(1);
  v1::RunSpec& spec = variants[0].spec;
  spec.set_workload(workload);
  spec.set_engine("libtorch");
  spec.set_precision("fp32");
  spec.set_tuning("tuned");
  spec.set_nodes(1);
  spec.set_ranks_per_node(1);
  spec.set_no_graph(sweep.no_graph());
  spec.mutable_length()->set_seconds(kDefaultSeconds);
  for (const auto& [key, unused] : ParametersOf(request, workload)) {
    if (!sweep.settings().contains(key)) continue;
    Cross(variants, sweep.settings().at(key).values(),
          [&](Setting& s, const std::string& value) { (*s.spec.mutable_settings())[key] = value; });
  }
  return variants;
}

void CrossPlaces(Settings& settings, const v1::Sweep& sweep) {
  std::vector<std::string> selectors(sweep.on().begin(), sweep.on().end());
  const bool each = std::erase(selectors, "each") > 0;
  for (Setting& setting : settings) setting.each = each;
  Cross(settings, sweep.nodes(),
        [](Setting& s, uint32_t n) { s.spec.set_nodes(Within("nodes", n, 1, 4096)); });
  Cross(settings, sweep.ranks_per_node(), [](Setting& s, uint32_t n) {
    s.per_gpu = n == 0;
    s.spec.set_ranks_per_node(s.per_gpu ? 1 : Within("ranks-per-node", n, 1, 256));
  });
  Cross(settings, selectors, [](Setting& s, const std::string& selector) {
    CheckSelector(selector, s.spec.nodes());
    s.on = selector;
  });
  Cross(settings, sweep.devices(), [](Setting& s, const std::string& device) {
    s.spec.set_device(OneOf("device", device, {"cpu", "cuda", "tpu"}));
  });
  Cross(settings, sweep.threads(), [](Setting& s, uint32_t n) {
    s.spec.set_threads(n == 0 ? 0 : Within("threads", n, 1, 4096));
  });
  Cross(settings, sweep.smt(), [](Setting& s, bool smt) { s.spec.set_smt(smt); });
}

void CrossWays(Settings& settings, const v1::Sweep& sweep) {
  Cross(settings, sweep.engines(), [](Setting& s, const std::string& engine) {
    s.spec.set_engine(
        OneOf("engine", engine, {"libtorch", "native", "slide", "pytorch", "tensorflow", "jax"}));
  });
  Cross(settings, sweep.lengths(), [](Setting& s, const v1::Length& length) {
    *s.spec.mutable_length() = CheckedLength(length);
  });
  Cross(settings, sweep.seeds(),
        [](Setting& s, uint64_t seed) { s.spec.set_seed(Within("seed", seed, 0, UINT32_MAX)); });
}

void CrossPrecisions(Settings& settings, const v1::Sweep& sweep) {
  Cross(settings, sweep.precisions(), [](Setting& s, const std::string& precision) {
    s.spec.set_precision(OneOf("precision", precision, {"fp32", "ieee", "tf32", "bf16", "fp16"}));
  });
}

void CheckData(const std::string& source, const model::Model& model) {
  if (source == "synthetic") return;
  if (!source.starts_with('/')) {
    std::vector<std::string> names = datasets::Names();
    names.emplace_back("synthetic");
    OneOf("data set", source, names);
  }
  if (model.data.kind != model::DataKind::kSparse) {
    catalog::WantedImage(model);
  } else if (!source.starts_with('/')) {
    throw InputError("this workload reads sparse samples, and " + source + " holds images",
                     "give --data the path of files in the extreme-classification text format");
  }
}

void SetBatch(Setting& setting, const v1::Batch& batch) {
  const uint64_t ranks = RankCount(setting.spec);
  v1::ModelWork& work = *setting.spec.mutable_model();
  work.set_max_batch(batch.max());
  setting.fixed_batch = batch.has_global();
  if (batch.has_global()) {
    work.set_global_batch(Within("global-batch", batch.global(), ranks, INT32_MAX));
  } else if (!batch.max()) {
    work.set_global_batch(Within("batch", batch.per_rank(), 1, INT32_MAX / ranks) * ranks);
  }
}

// Without --device, an engine that cannot do the work on a GPU takes only the CPUs.
void FitEngine(v1::RunSpec& spec, const model::Model& model) {
  run::Configuration way = ConfigurationOf(spec);
  if (const auto refusal = model::Refusal(model, way)) {
    throw InputError(spec.workload() + ": " + refusal->what(), "");
  }
  way.device = run::Device::kCuda;
  if (model::Refusal(model, way)) spec.set_device("cpu");
}

// `settings` are of one variant, with their places and ways.
void CrossModel(Settings& settings, const v1::Sweep& sweep, const model::Model& model) {
  for (Setting& setting : settings) {
    v1::ModelWork& work = *setting.spec.mutable_model();
    work.set_task("train");
    work.mutable_data()->set_source("synthetic");
    work.mutable_data()->set_skip_bad(sweep.skip_bad());
    work.mutable_data()->set_mirror(sweep.mirror());
    work.mutable_data()->set_layout(sweep.layout());
    v1::Batch own;
    own.set_per_rank(model.batch);
    SetBatch(setting, own);
  }
  Cross(settings, sweep.data(), [&](Setting& s, const std::string& source) {
    CheckData(source, model);
    s.spec.mutable_model()->mutable_data()->set_source(source);
  });
  Cross(settings, sweep.limits(), [](Setting& s, uint64_t limit) {
    s.spec.mutable_model()->mutable_data()->set_limit(Within("limit", limit, 1, UINT32_MAX));
  });
  Cross(settings, sweep.tasks(), [](Setting& s, const std::string& task) {
    s.spec.mutable_model()->set_task(OneOf("task", task, {"train", "infer"}));
  });
  CrossPrecisions(settings, sweep);
  Cross(settings, sweep.batches(), SetBatch);
  Cross(settings, sweep.tunings(), [](Setting& s, const std::string& tuning) {
    s.spec.set_tuning(OneOf("tuning", tuning, {"stock", "tuned"}));
  });
  MakeFrameworkRuns(settings, sweep, model);
  for (Setting& setting : settings) {
    FitEngine(setting.spec, model);
    const v1::RunSpec& spec = setting.spec;
    if (spec.length().until_accuracy() == 0) continue;
    if (!model::HasAccuracy(model) || spec.model().task() != "train") {
      throw InputError(Concat(spec.workload(), " with --task ", spec.model().task(),
                              " has no accuracy that could rise"),
                       "give --epochs instead of --until-accuracy");
    }
  }
}

}  // namespace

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
  if (request.sweeps().empty() || std::ranges::any_of(request.sweeps(), lacks_workload)) {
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

Settings ExpandSweeps(const v1::CampaignRequest& request) {
  // Lowering a model is the slow part, so the size is checked first.
  std::vector<std::pair<const v1::Sweep*, Settings>> variants;
  size_t count = 0;
  for (const v1::Sweep& sweep : request.sweeps()) {
    CheckKeys(request, sweep);
    for (const std::string& workload : sweep.workloads()) {
      for (const Setting& variant : Variants(request, sweep, workload)) {
        Settings& settings = variants.emplace_back(&sweep, Settings{variant}).second;
        CrossPlaces(settings, sweep);
        CrossWays(settings, sweep);
        count += settings.size();
        if (count > kMostCases) throw TooManyCases();
      }
    }
  }
  Settings all;
  for (auto& [sweep, settings] : variants) {
    const v1::RunSpec first = settings.front().spec;
    if (request.scripts().contains(first.workload())) {
      MakeScripts(settings, *sweep, request);
    } else if (IsBuiltIn(first.workload())) {
      MakeBuiltIns(settings, *sweep);
      if (first.workload() == "matmul") CrossPrecisions(settings, *sweep);
    } else {
      CrossModel(settings, *sweep,
                 catalog::Lower(DescriptionOf(request, first.workload()),
                                {first.settings().begin(), first.settings().end()}));
    }
    if (all.size() + settings.size() > kMostCases) throw TooManyCases();
    std::ranges::move(settings, std::back_inserter(all));
  }
  return all;
}

}  // namespace trainbench::scheduler
