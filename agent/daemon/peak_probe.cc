#include "agent/daemon/peak_probe.h"

#include <cmath>
#include <ctime>

#include "agent/daemon/diagnosis.h"
#include "agent/daemon/products.h"
#include "agent/daemon/rank_command.h"
#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "common/protocol/run_spec.h"

namespace trainbench::agent {
namespace {

using run::Precision;

// Others' load shows only in half a second, and a GPU takes longer to settle at its clock.
constexpr double kCpuSeconds = 0.7;
constexpr double kGpuSeconds = 1;
// Clocks and power limits change, and a busy node's clocks change sooner.
constexpr int64_t kKeptSeconds = 24 * 3600;
constexpr int64_t kKeptIfDisturbedSeconds = 600;
constexpr const char* kAnyAgent = "any";

v1::WorkerSpec SpecOf(run::Device device, const telemetry::Placement& place,
                      const std::string& type) {
  const bool on_gpu = run::IsGpu(device);
  v1::WorkerSpec spec;
  v1::RunSpec& run = *spec.mutable_run();
  run.mutable_ceiling()->set_kind("peak");
  run.set_workload("peak");
  run.set_engine(Name(run::Engine::kLibTorch));
  run.set_tuning(Name(run::Tuning::kTuned));
  run.set_device(Name(device));
  run.set_precision(type);
  run.set_threads(on_gpu ? 1 : place.cpus.size());
  run.set_nodes(1);
  run.set_ranks_per_node(1);
  run.mutable_length()->set_seconds(on_gpu ? kGpuSeconds : kCpuSeconds);
  return spec;
}

// Returns why no worker can measure it, or nothing.
std::string Obstacle(const v1::Hello& hello, const v1::RunSpec& run) {
  if (Environment("TRAINBENCH_MEASURE_PEAK") == "0") return "TRAINBENCH_MEASURE_PEAK is 0";
  if (!FromName<Precision>(run.precision())) return "the worker has no " + run.precision();
  if (std::ranges::count(hello.worker().engines(), run.engine()) == 0 ||
      std::ranges::count(hello.worker().devices(), run.device()) == 0) {
    return "the agent has no worker with LibTorch for this device; see `trainbench doctor`";
  }
  return "";
}

// The name changes with anything on which the peak depends.
std::string FileName(const Context& context, const v1::WorkerSpec& spec,
                     const telemetry::Placement& place) {
  const v1::Hello& hello = context.hello;
  const v1::Node& node = hello.node();
  Words facts = {node.host(),
                 node.cpu_model(),
                 node.driver_version(),
                 OnGpu(spec.run()) ? place.gpu_uuid : Join(place.cpus, ","),
                 spec.run().precision(),
                 hello.version(),
                 hello.worker().framework_version(),
                 context.config.worker};
  const Command command = RankCommand(context, spec, {place});
  for (const auto& [name, value] : StoredEnvironment(node, spec, command))
    facts.push_back(Concat(name, '=', value));
  return Sha256().Add(Join(facts, "\n")).Hex().substr(0, 32);
}

}  // namespace

v1::Peak NotMeasured(const std::string& why) {
  return UnknownPeak("the device's peak was not measured: " + why);
}

PeakProbe::PeakProbe(const Context& context, run::Device device, telemetry::Placement place,
                     const std::string& type, std::function<void()> ended)
    : context_(context) {
  const v1::WorkerSpec spec = SpecOf(device, place, type);
  if (const std::string why = Obstacle(context.hello, spec.run()); !why.empty()) {
    result_ = NotMeasured(why);
    return;
  }
  file_ = context.config.home / "peaks" / FileName(context, spec, place);
  if (Recall()) return;
  try {
    worker_ = std::make_unique<Rank>(context, spec, std::vector{std::move(place)}, -1, 0,
                                     std::bind_front(&PeakProbe::OnEvent, this),
                                     [this, ended = std::move(ended)] {
                                       busy_ = false;
                                       ended();
                                     });
  } catch (const Error& error) {
    result_ = NotMeasured(ValidUtf8(error.what()));
    return;
  }
  busy_ = true;
}

void PeakProbe::Stop(const std::string& why) {
  if (!busy_) return;
  if (result_.source().empty()) result_ = NotMeasured(why);
  worker_->Stop(MakeFailure(Reason::kStopped, why));
}

void PeakProbe::OnEvent(const v1::RunEvent& event) {
  if (event.worker().metric().name() == "ceiling")
    rate_ = std::round(event.worker().metric().value());
  if (!event.has_rank_ended()) return;
  const v1::RankEnded& ended = event.rank_ended();
  if (!ended.has_finished()) {
    result_ = NotMeasured(ended.failure().detail());
  } else if (!std::isnormal(rate_) || rate_ < 0) {
    result_ = NotMeasured("the worker reported no rate");
  } else {
    result_ = KnownPeak(rate_, kMeasured);
    const v1::Usage& usage = ended.usage();
    Remember(/*disturbed=*/!usage.has_other_load() ||
             !WarningOnLoad(usage, context_.hello, /*has_own_cpus=*/true).empty());
  }
}

// The file holds the rate, the time at which it expires, and the agent that may use it.
bool PeakProbe::Recall() {
  const Words kept = Split(ReadFile(file_).value_or(""), ' ');
  if (kept.size() != 3 || ParseNumber<int64_t>(kept[1]) < std::time(nullptr)) return false;
  if (kept[2] != kAnyAgent && kept[2] != context_.hello.incarnation()) return false;
  const double rate = ParseNumber<int64_t>(kept[0]).value_or(0);
  if (rate > 0) result_ = KnownPeak(rate, kMeasured);
  return rate > 0;
}

void PeakProbe::Remember(bool disturbed) const {
  const int64_t expiry = std::time(nullptr) + (disturbed ? kKeptIfDisturbedSeconds : kKeptSeconds);
  try {
    std::filesystem::create_directories(file_.parent_path());
    WriteFileAtomically(file_, Concat(std::llround(rate_), ' ', expiry, ' ',
                                      disturbed ? context_.hello.incarnation() : kAnyAgent));
  } catch (const std::exception& error) {
    Log(error.what());  // The next run measures it again.
  }
}

}  // namespace trainbench::agent
