#include "coordinator/client/slurm/needs.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iostream>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/catalog/catalog.h"
#include "common/catalog/datasets/known.h"
#include "common/protocol/run_spec.h"
#include "common/protocol/secrets.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::cli {
namespace {

// Slow hardware is assumed: a limit that is too long only costs some time in the queue.
constexpr double kCoreFlops = 10e9;
constexpr double kMostUsefulCores = 16;
constexpr double kGpuFlops = 3e12;
constexpr double kLeastStepSeconds = 2e-3;
constexpr double kWarmUpSteps = 10;
constexpr double kSecondsAroundRun = 20;
constexpr double kSecondsAroundJob = 300;
constexpr double kUnknownRunSeconds = 120;
// Up to 15 trials, in each of which cuDNN times its kernels on a full GPU.
constexpr double kBatchSearchSeconds = 15 * 90;
constexpr uint64_t kUnknownSamples = 60'000;

// The agent and the coordinator share the job's memory with the ranks.
constexpr double kDaemonBytes = 256 << 20;
constexpr double kProgramBytes = 512 << 20;
constexpr double kPythonBytes = 1536 << 20;
// The memory ceiling shrinks its arrays where it has less.
constexpr double kCeilingBytes = 4096e6;
// The estimate is rough, and allocators keep some of what is freed.
constexpr double kMemoryMargin = 1.5;

// Lowering is slow, and most settings of a campaign share their model.
class Models {
 public:
  explicit Models(const v1::CampaignRequest& request) : request_(request) {}

  const model::Model& Of(const v1::RunSpec& spec) {
    const catalog::Settings settings(spec.settings().begin(), spec.settings().end());
    const std::string& name = spec.workload();
    const auto [entry, is_new] = lowered_.try_emplace({name, settings});
    if (is_new) entry->second = catalog::Lower({name, request_.descriptions().at(name)}, settings);
    return entry->second;
  }

 private:
  const v1::CampaignRequest& request_;
  std::map<std::pair<std::string, catalog::Settings>, model::Model> lowered_;
};

double EpochSamples(const v1::DataRequest& data) {
  const auto& sets = datasets::KnownSets();
  const auto known = std::ranges::find(sets, data.source(), &datasets::KnownSet::name);
  if (known == sets.end()) return data.limit() > 0 ? data.limit() : kUnknownSamples;
  return std::min(known->train + known->test, data.limit() > 0 ? 2 * data.limit() : UINT64_MAX);
}

// One run's work on one rank.
struct Effort {
  std::string device;
  uint32_t threads = 0;
  uint32_t ranks_per_node = 1;
  double seconds = 0;
  double steps = 0;
  double flops_per_step = 0;
  bool searches = false;  // For its batch on a GPU, which only the first run does.

  double Seconds(uint32_t job_cores, uint32_t gpus) const {
    const auto at = [&](double flops) {
      return kSecondsAroundRun + seconds + steps * (kLeastStepSeconds + flops_per_step / flops);
    };
    const double cores = std::min({1.0 * job_cores / ranks_per_node, kMostUsefulCores,
                                   threads > 0 ? threads : kMostUsefulCores});
    return (device != "cuda" ? at(kCoreFlops * cores) : 0) +
           (device != "cpu" && gpus > 0 ? at(kGpuFlops) : 0);
  }
};

Effort EffortOf(const v1::RunSpec& spec, Models& models) {
  const v1::Length& length = spec.length();
  Effort effort{spec.device(), spec.threads(), spec.ranks_per_node(), length.seconds()};
  if (!spec.has_model()) {
    if (!spec.has_ceiling()) effort.seconds += kUnknownRunSeconds;
    return effort;
  }
  const v1::ModelWork& work = spec.model();
  const double batch = std::max(1U, work.global_batch());
  if (work.max_batch()) effort.seconds += kUnknownRunSeconds;
  effort.searches = work.max_batch() && spec.device() != "cpu";
  effort.steps =
      kWarmUpSteps + length.steps() + length.epochs() * EpochSamples(work.data()) / batch;
  effort.flops_per_step = (work.task() == "train" ? 6.0 : 2.0) *
                          model::MacsPerSample(models.Of(spec), work.task()) * batch /
                          (spec.nodes() * effort.ranks_per_node);
  return effort;
}

// A sample as it is stored: images in bytes, and the rest in numbers of up to eight.
double SampleBytes(const model::Data& data) {
  if (data.kind == model::DataKind::kSparse) return 16.0 * data.nonzeros;
  const bool images = data.kind == model::DataKind::kImages;
  const bool values =
      data.kind == model::DataKind::kNormalValues || data.kind == model::DataKind::kUniformValues;
  return 8 + (images ? 1.0 : values ? 4 : 16) * (model::Elements(data.shape) + data.source_tokens);
}

// The host memory that one rank needs, in bytes.
struct Appetite {
  // With 0, one on each GPU.
  uint32_t ranks = 1;
  // It is 0 for work that does not run on that device.
  double on_cpu = 0;
  double on_gpu = 0;
  // Nothing is known of a script, or of the size of the user's own data.
  bool unknown = false;

  double OnNode(uint32_t gpus) const {
    // A GPU's share of the memory is what its users get, but a few cores' share means nothing.
    if (unknown && gpus == 0) return HUGE_VAL;
    return std::max(std::max(1U, ranks) * on_cpu,
                    (ranks == 0 || gpus == 0 ? gpus : ranks) * on_gpu);
  }
};

Appetite AppetiteOf(const scheduler::Setting& setting, Models& models) {
  v1::RunSpec spec = setting.spec;
  Appetite appetite{.ranks = setting.per_gpu ? 0 : spec.ranks_per_node(),
                    .on_cpu = kProgramBytes,
                    .on_gpu = kProgramBytes,
                    .unknown = spec.has_script()};
  if (spec.has_ceiling()) appetite.on_cpu = kCeilingBytes;
  if (spec.has_collective()) {
    spec.set_device("cpu");
    scheduler::ChooseMessageSizes(spec);
    for (const uint64_t bytes : spec.collective().message_bytes()) {
      appetite.on_cpu = std::max(appetite.on_cpu, kProgramBytes + 4.0 * bytes);
    }
  }
  if (spec.has_model()) {
    const v1::ModelWork& work = spec.model();
    const model::Model& model = models.Of(spec);
    const v1::DataRequest& data = work.data();
    const bool synthetic = data.source() == "synthetic", in_python = EngineTraitsOf(spec).in_python;
    const uint32_t world = scheduler::RankCount(spec);
    const int64_t batch = (work.global_batch() + world - 1) / world;
    const double drawn =
        data.limit() > 0 ? 2 * data.limit() : model.data.train_samples + model.data.test_samples;
    const double samples = synthetic ? drawn + work.global_batch() : EpochSamples(data);
    // Engines read data anew in each epoch if it takes more than a quarter of the memory.
    const double stored = (synthetic && !in_python ? 1 : 4) * samples * SampleBytes(model.data);
    const double base = stored + (in_python ? kPythonBytes : 0);
    const double buckets = world > 1 ? 4.0 * model::ParameterCount(model) : 0;
    const double step =
        buckets + model::EstimateMemory(model, batch, work.task(), spec.precision());
    appetite.on_cpu = work.max_batch() ? HUGE_VAL : base + kMemoryMargin * step;
    appetite.on_gpu += base + 8 * batch * SampleBytes(model.data);
    appetite.unknown = data.source().starts_with('/') && data.limit() == 0;
  }
  if (setting.spec.device() == "cuda") appetite.on_cpu = 0;
  if (setting.spec.device() == "cpu") appetite.on_gpu = 0;
  return appetite;
}

void Fetch(const std::string& name, const std::string& mirror, const std::string& cache) {
  Command command{.arguments = {SiblingProgram("trainbench-data"), "fetch", name, "--cache", cache},
                  .descriptors = {{STDERR_FILENO, STDERR_FILENO}},
                  .parent_death_signal = SIGTERM};
  if (!mirror.empty())
    command.environment["TRAINBENCH_MIRROR"] = mirror;  // It may hold a password.
  if (!Reap(Spawn(command)).Good())
    throw InputError("nothing was queued, for lack of " + name,
                     "fetch it with `trainbench data fetch`, or give --mirror");
}

void CheckSource(const std::string& source, const Words& options) {
  constexpr double kPatienceSeconds = 60;  // A login node is not for more.
  Command command{{SiblingProgram("trainbench-data"), "prepare", source, "--check"}};
  std::ranges::copy(options, std::back_inserter(command.arguments));
  const Captured check = Capture(command, kPatienceSeconds);
  if (check.exit.signal == SIGKILL) {
    std::cerr << "warning: " << EscapeForTerminal(source) << " is too large to check from here\n";
  } else if (!check.exit.Good()) {
    const std::string last = Split(Trim(check.error), '\n').back();
    throw InputError(last.substr(last.find(' ') + 1), "");  // Without the program's name.
  }
}

}  // namespace

slurm::Needs NeedsOf(const v1::CampaignRequest& request, double work_factor) {
  slurm::Needs needs{.node_counts = {}, .only_gpus = true, .all_cores = false};
  Models models(request);
  std::vector<Effort> efforts;
  std::vector<Appetite> appetites;
  for (const scheduler::Setting& setting : scheduler::ExpandSweeps(request)) {
    const v1::RunSpec& spec = setting.spec;
    const uint32_t ranks = spec.ranks_per_node();
    needs.node_counts.insert(spec.nodes());
    if (spec.device() != "cpu")
      needs.gpus = std::max(needs.gpus, setting.per_gpu ? slurm::kAll : ranks);
    if (spec.device() != "cuda") needs.only_gpus = false;
    if (spec.threads() == 0) needs.all_cores = true;
    uint32_t& most = spec.smt() ? needs.hardware_threads : needs.cores;
    most = std::max(most, spec.threads() * ranks);
    needs.longest_run_s = std::max(needs.longest_run_s, spec.length().seconds());
    efforts.push_back(EffortOf(spec, models));
    appetites.push_back(AppetiteOf(setting, models));
  }
  needs.memory_mib = [appetites = std::move(appetites)](uint32_t gpus) {
    double bytes = 0;
    for (const Appetite& appetite : appetites) bytes = std::max(bytes, appetite.OnNode(gpus));
    return (kDaemonBytes + bytes) / 0x1p20;
  };
  const double rounds = work_factor * request.repeat();
  needs.seconds = [efforts = std::move(efforts), rounds](uint32_t cores, uint32_t gpus) {
    double seconds = kSecondsAroundJob;
    for (const Effort& effort : efforts) {
      seconds += rounds * effort.Seconds(cores, gpus);
      if (effort.searches && gpus > 0) seconds += kBatchSearchSeconds;
    }
    return seconds;
  };
  return needs;
}

void CheckData(const v1::CampaignRequest& request, const std::filesystem::path& cache) {
  Models models(request);
  std::set<std::pair<std::string, Words>> checked;
  for (const scheduler::Setting& setting : scheduler::ExpandSweeps(request)) {
    const v1::DataRequest& data = setting.spec.model().data();
    if (!setting.spec.has_model() || data.source() == "synthetic") continue;
    Words options = {"--cache=" + cache.string()};
    if (models.Of(setting.spec).data.kind != model::DataKind::kSparse) {
      const catalog::ImageShape shape = catalog::WantedImage(models.Of(setting.spec));
      options.insert(options.end(),
                     {Concat("--channels=", shape.channels), Concat("--height=", shape.height),
                      Concat("--width=", shape.width)});
    }
    if (data.limit() > 0) {
      options.push_back(Concat("--limit=", data.limit()));
      options.push_back(Concat("--seed=", setting.spec.seed()));
    }
    if (data.skip_bad()) options.emplace_back("--skip-bad");
    if (!data.layout().empty()) options.push_back("--layout=" + data.layout());
    if (!checked.emplace(data.source(), options).second) continue;
    if (!data.source().starts_with('/')) {
      const v1::RunSpec revealed = Secrets(request.secrets()).Revealed(setting.spec);
      Fetch(data.source(), revealed.model().data().mirror(), cache);
    }
    CheckSource(data.source(), options);
  }
}

}  // namespace trainbench::cli
