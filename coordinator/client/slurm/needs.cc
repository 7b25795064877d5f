#include "coordinator/client/slurm/needs.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "common/base/error.h"
#include "common/catalog/catalog.h"
#include "common/catalog/datasets/known.h"
#include "common/model/memory.h"
#include "common/protocol/data_command.h"
#include "common/protocol/json.h"
#include "common/protocol/run_spec.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/lowered_models.h"
#include "coordinator/scheduler/ranks_per_gpu.h"
#include "coordinator/scheduler/settings.h"
#include "trainbench/v1/events.pb.h"

namespace trainbench::slurm {
namespace {

// Slow hardware is assumed: a limit that is too long only costs some time in the queue.
constexpr double kCoreFlops = 10e9;
constexpr double kMostUsefulCores = 16;
constexpr double kGpuFlops = 3e12;
constexpr double kStorageBytesPerSecond = 25e6;
constexpr double kLeastStepSeconds = 2e-3;
constexpr double kWarmUpSteps = 10;
constexpr double kSecondsAroundRun = 20;
constexpr double kSecondsAroundJob = 300;
constexpr double kUnknownRunSeconds = 120;
// A default length adapts. These allow for a steady workload, and for a script with cycles of 3 s.
constexpr double kDefaultRunSeconds = 6;
constexpr double kDefaultScriptSeconds = 120;
// The search takes up to 15 trials, in each of which cuDNN times its kernels on a full GPU.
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

double EpochSamples(const v1::DataRequest& data) {
  const auto& sets = datasets::KnownSets();
  const auto known = std::ranges::find(sets, data.source(), &datasets::KnownSet::name);
  if (known == sets.end()) return data.limit() > 0 ? data.limit() : kUnknownSamples;
  return std::min(known->train + known->test, data.limit() > 0 ? 2 * data.limit() : UINT64_MAX);
}

// A token takes a byte of text, and at least two of a .bin file.
double TokensAtMost(const std::filesystem::path& source) {
  namespace fs = std::filesystem;
  std::error_code unreadable;
  const auto in_file = [&](const fs::path& file) {
    if (!fs::is_regular_file(file, unreadable)) return 0.0;
    return fs::file_size(file, unreadable) / (file.extension() == ".bin" ? 2.0 : 1.0);
  };
  double tokens = in_file(source);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(
           source, fs::directory_options::skip_permission_denied, unreadable))
    tokens += in_file(entry);
  return tokens;
}

// A setting that names no device runs on both kinds.
bool MayUseCpu(const v1::RunSpec& spec) { return !OnGpu(spec); }
bool MayUseGpu(const v1::RunSpec& spec) { return DeviceOf(spec) != run::Device::kCpu; }

// One run's work on one rank.
struct RunWork {
  bool on_cpu = false;
  bool on_gpu = false;
  uint32_t threads = 0;
  uint32_t ranks_per_node = 1;
  double seconds = 0;
  double steps = 0;
  double flops_per_step = 0;
  // The first run's search for the largest batch is slow on a GPU, and for a script anywhere.
  bool searches_on_gpu = false;
  bool searches_always = false;

  double Seconds(uint32_t job_cores, uint32_t gpus) const {
    const auto at = [&](double flops) {
      return kSecondsAroundRun + seconds + steps * (kLeastStepSeconds + flops_per_step / flops);
    };
    const double cores = std::min({1.0 * job_cores / ranks_per_node, kMostUsefulCores,
                                   threads > 0 ? threads : kMostUsefulCores});
    return (on_cpu ? at(kCoreFlops * cores) : 0) + (on_gpu && gpus > 0 ? at(kGpuFlops) : 0);
  }
};

RunWork WorkOf(const v1::RunSpec& spec, scheduler::LoweredModels& models) {
  const v1::Length& length = spec.length();
  RunWork run_work{MayUseCpu(spec), MayUseGpu(spec), spec.threads(), spec.ranks_per_node(),
                   length.seconds()};
  if (length.adapts())
    run_work.seconds = spec.has_script() ? kDefaultScriptSeconds : kDefaultRunSeconds;
  if (!spec.has_model()) {
    run_work.searches_always = spec.script().max_batch();
    if (!spec.has_ceiling()) run_work.seconds += kUnknownRunSeconds;
    // Each step of storage writes a checkpoint and reads it back, and the last is never cut short.
    run_work.seconds +=
        2.0 * spec.ceiling().bytes() * std::max<double>(1, length.steps()) / kStorageBytesPerSecond;
    return run_work;
  }
  const v1::ModelWork& work = spec.model();
  const double batch = std::max(1U, work.global_batch());
  if (work.max_batch()) run_work.seconds += kUnknownRunSeconds;
  run_work.searches_on_gpu = work.max_batch() && run_work.on_gpu;
  double epoch_samples = EpochSamples(work.data());
  const model::Data& reads = models.Of(spec).data;
  if (length.epochs() > 0 && model::IsTokens(reads.kind) && work.data().limit() == 0) {
    const double tokens = work.data().source() == "synthetic" ? reads.train_samples * reads.shape[0]
                                                              : TokensAtMost(work.data().source());
    if (tokens > 0) epoch_samples = tokens / reads.shape[0];  // Only the nodes may see the files.
  }
  run_work.steps = kWarmUpSteps + length.steps() + length.epochs() * epoch_samples / batch;
  run_work.flops_per_step = (ConfigurationOf(spec).task == run::Task::kTrain ? 6.0 : 2.0) *
                            model::MacsPerSample(models.Of(spec), ConfigurationOf(spec).task) *
                            batch / (spec.nodes() * run_work.ranks_per_node);
  return run_work;
}

// Images are stored as bytes, and other samples as numbers of up to eight bytes.
double SampleBytes(const model::Data& data) {
  if (data.kind == model::DataKind::kSparse) return 16.0 * data.nonzeros;
  const bool images = data.kind == model::DataKind::kImages;
  const bool values =
      data.kind == model::DataKind::kNormalValues || data.kind == model::DataKind::kUniformValues;
  return 8 + (images ? 1.0 : values ? 4 : 16) * (model::Elements(data.shape) + data.source_tokens);
}

// The host memory that one rank needs, in bytes.
struct MemoryNeed {
  // The number 0 stands for one rank on each GPU.
  uint32_t ranks = 1;
  // Each is 0 for work that does not run on that device.
  double on_cpu = 0;
  double on_gpu = 0;
  // Nothing is known of a script, or of the size of the user's own data.
  bool unknown = false;

  double OnNode(uint32_t gpus) const {
    // Work of unknown size gets a GPU's share of the memory, and without GPUs all of it.
    if (unknown && gpus == 0) return HUGE_VAL;
    return std::max(std::max(1U, ranks) * on_cpu,
                    (ranks == 0 || gpus == 0 ? gpus : ranks) * on_gpu);
  }
};

MemoryNeed MemoryNeedOf(const scheduler::Setting& setting, scheduler::LoweredModels& models) {
  v1::RunSpec spec = setting.spec;
  MemoryNeed memory{.ranks = setting.per_gpu ? 0 : spec.ranks_per_node(),
                    .on_cpu = kProgramBytes,
                    .on_gpu = kProgramBytes,
                    .unknown = spec.has_script()};
  // A rank of storage needs only room for the pages that it has not yet flushed.
  if (spec.has_ceiling())
    memory.on_cpu = spec.ceiling().bytes() > 0 ? 3 * kProgramBytes : kCeilingBytes;
  if (spec.has_collective()) {
    spec.set_device(Name(run::Device::kCpu));
    scheduler::ChooseMessageSizes(spec);
    for (const uint64_t bytes : spec.collective().message_bytes()) {
      memory.on_cpu = std::max(memory.on_cpu, kProgramBytes + 4.0 * bytes);
    }
  }
  if (spec.has_model()) {
    const v1::ModelWork& work = spec.model();
    const model::Model& model = models.Of(spec);
    const v1::DataRequest& data = work.data();
    const bool synthetic = data.source() == "synthetic", in_python = RunsInPython(spec);
    const uint32_t world = DataParallelCount(spec);
    const int64_t batch = (work.global_batch() + world - 1) / world;
    const double drawn =
        data.limit() > 0 ? 2 * data.limit() : model.data.train_samples + model.data.test_samples;
    const double samples = synthetic ? drawn + work.global_batch() : EpochSamples(data);
    // Engines read data anew in each epoch if it takes more than a quarter of the memory.
    // Files of tokens are always read so.
    const bool in_place = !synthetic && model::IsTokens(model.data.kind);
    const double stored =
        in_place ? 0 : (synthetic && !in_python ? 1 : 4) * samples * SampleBytes(model.data);
    const double base = stored + (in_python ? kPythonBytes : 0);
    run::Configuration on_cpu = ConfigurationOf(spec);
    on_cpu.device = run::Device::kCpu;
    const double step =
        model::EstimateMemory(model, scheduler::MicroBatch(spec), on_cpu, spec.nodes()).peak;
    memory.on_cpu = work.max_batch() ? HUGE_VAL : base + kMemoryMargin * step;
    memory.on_gpu += base + 8 * batch * SampleBytes(model.data);
    // The initial weights pass through the host one at a time, and for Python are copied once.
    memory.on_gpu += (in_python ? 2 : 1) * model::LargestWeightBytes(model);
    memory.unknown = data.source().starts_with('/') && data.limit() == 0 && !in_place;
  }
  if (!MayUseCpu(setting.spec)) memory.on_cpu = 0;
  if (!MayUseGpu(setting.spec)) memory.on_gpu = 0;
  return memory;
}

// `prepare` has the program, and the mirror in its environment.
void FetchDataSet(const Command& prepare, const std::string& name, const std::string& cache) {
  const Command fetch{.arguments = {prepare.arguments[0], "fetch", name, "--cache", cache},
                      .environment = prepare.environment,
                      .descriptors = {{STDERR_FILENO, STDERR_FILENO}},
                      .parent_death_signal = SIGTERM};
  if (Reap(Spawn(fetch)).Good()) return;
  throw InputError("nothing was queued, because " + name + " is not available",
                   "fetch it with `trainbench data fetch`, or give --mirror");
}

// `spec` must hold its description.
void CheckSource(Command prepare, const v1::RunSpec& spec) {
  const std::string& source = spec.model().data().source();
  constexpr double kLoginNodeSeconds = 60;
  prepare.arguments.emplace_back("--check");
  const Captured check = Capture(prepare, kLoginNodeSeconds);
  if (check.exit.signal == SIGKILL)
    return cli::Say("warning: " + source + " is too large to check from here");
  for (const std::string& line : Split(check.out, '\n')) {
    v1::DataEvent event;
    if (!JsonToMessage(line, event)) continue;
    if (event.has_failure()) throw InputError(event.failure().detail(), "");
    if (const v1::PreparedData& data = event.prepared();
        data.tokens()) {  // The vocabulary must do.
      catalog::Lower({spec.workload(), spec.model().description()},
                     {spec.settings().begin(), spec.settings().end()},
                     {{source, {data.shape(0)}, data.classes(), true}});
    }
  }
  if (check.exit.Good()) return;
  throw InputError(Concat("trainbench-data ", check.exit.Describe(), ": ", Trim(check.error)), "");
}

}  // namespace

Needs NeedsOf(const v1::CampaignRequest& request, double work_factor) {
  Needs needs{.node_counts = {}, .only_gpus = true, .all_cores = false};
  scheduler::LoweredModels models(request);
  std::vector<RunWork> works;
  std::vector<MemoryNeed> memories;
  for (const scheduler::Setting& setting : scheduler::ExpandSweeps(request)) {
    const v1::RunSpec& spec = setting.spec;
    const uint32_t ranks = spec.ranks_per_node();
    needs.node_counts.insert(spec.nodes());
    if (MayUseGpu(spec)) needs.gpus = std::max(needs.gpus, setting.per_gpu ? kAll : ranks);
    if (MayUseCpu(spec)) needs.only_gpus = false;
    if (spec.threads() == 0) needs.all_cores = true;
    uint32_t& most = spec.smt() ? needs.hardware_threads : needs.cores;
    most = std::max(most, spec.threads() * ranks);
    needs.longest_run_s = std::max(needs.longest_run_s, spec.length().seconds());
    works.push_back(WorkOf(spec, models));
    memories.push_back(MemoryNeedOf(setting, models));
  }
  needs.memory_mib = [memories = std::move(memories)](uint32_t gpus) {
    double bytes = 0;
    for (const MemoryNeed& memory : memories) bytes = std::max(bytes, memory.OnNode(gpus));
    return (kDaemonBytes + bytes) / 0x1p20;
  };
  const double rounds = work_factor * request.repeat();
  needs.seconds = [works = std::move(works), rounds](uint32_t cores, uint32_t gpus) {
    double seconds = kSecondsAroundJob;
    for (const RunWork& run_work : works) {
      seconds += rounds * run_work.Seconds(cores, gpus);
      if (run_work.searches_always || (run_work.searches_on_gpu && gpus > 0))
        seconds += kBatchSearchSeconds;
    }
    return seconds;
  };
  return needs;
}

void CheckLayouts(const v1::CampaignRequest& request, const std::vector<JobShape>& jobs) {
  for (const scheduler::Setting& setting : scheduler::ExpandSweeps(request)) {
    if (!setting.per_gpu || !MayUseGpu(setting.spec) || !setting.on.empty()) continue;
    for (const JobShape& job : jobs) {
      if (job.gpus == 0 || setting.spec.nodes() > job.nodes) continue;
      if (const auto refusal = scheduler::RefusalOnGpus(setting, job.gpus)) {
        throw InputError(Concat("a node of ", job.Label(), " has ", Counted(job.gpus, "GPU"),
                                ", and ", refusal->what()),
                         "");
      }
    }
  }
}

void CheckData(const v1::CampaignRequest& request, const std::filesystem::path& cache) {
  std::set<std::string> seen;
  std::set<Words> checked;
  scheduler::LoweredModels models(request);
  for (const scheduler::Setting& setting : scheduler::ExpandSweeps(request)) {
    if (!setting.spec.has_model()) continue;
    v1::RunSpec spec = setting.spec;
    const v1::DataRequest& data = setting.spec.model().data();
    // DataCommand lowers the model, which is too slow to do for every setting.
    std::string key = Concat(spec.workload(), ' ', spec.seed(), ' ', MessageKey(data));
    for (const auto& [name, value] : spec.settings()) key += Concat(' ', name, '=', value);
    if (!seen.insert(key).second) continue;
    const bool named = !data.source().starts_with('/');
    if (named && data.source() != "synthetic") spec = Secrets(request.secrets()).Revealed(spec);
    spec.mutable_model()->set_description(request.descriptions().at(spec.workload()));
    const auto prepare = DataCommand(spec, cache);
    if (!prepare) continue;
    Words check = prepare->arguments;
    const model::Data& reads = models.Of(spec).data;
    if (model::IsTokens(reads.kind)) check.push_back(Concat(reads.classes));
    if (!checked.insert(check).second) continue;
    if (named) FetchDataSet(*prepare, data.source(), cache);
    CheckSource(*prepare, spec);
  }
}

}  // namespace trainbench::slurm
