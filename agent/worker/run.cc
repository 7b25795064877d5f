#include "agent/worker/run.h"

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <thread>

#include "agent/worker/batch.h"
#include "agent/worker/storage/measure.h"
#include "agent/worker/timing/loops.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/model/engine_limits.h"
#include "common/model/layout.h"
#include "common/model/memory.h"

namespace trainbench::worker {
namespace {

// Adam's state for a dead unit decays into subnormal numbers, each of which costs some processors
// over a hundred cycles, so a run would slow down as it goes on. Later threads inherit the mode.
bool FlushSubnormals() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  return true;
#else
  return false;
#endif
}

std::vector<Fact> FactsOf(const Spec& spec, const std::string& framework_version) {
  const Length& length = spec.length;
  std::string work = Concat(Name(spec.task), " with a batch of ", spec.global_batch);
  if (spec.collective) {
    work = Concat(spec.collective->operation, " of ", Join(spec.collective->message_bytes, ","));
  }
  return {{"trainbench version", kVersion},
          {"framework version", framework_version},
          {"data", spec.data ? spec.data->fingerprint : "synthetic"},
          {"model", Concat(std::hex, Hash(std::as_bytes(std::span(spec.model))))},
          {"work", work},
          {"work hash", spec.work_hash},
          {"length", Concat(length.seconds, " s, ", length.steps, " steps, ", length.epochs,
                            " epochs, accuracy ", length.until_accuracy)},
          {"settings", Concat(Name(spec.device), ", ", spec.backend, ", ", Name(spec.precision),
                              ", ", Name(spec.tuning), ", seed ", spec.seed)}};
}

// Returns cuDNN's share of the multiply-adds, since its layers may use TF32 where others may not.
double CudnnShare(const model::Model& model, run::Engine engine) {
  if (engine == run::Engine::kNative) return 0;  // It has only cuBLAS.
  double own = 0, all = 0;
  for (const model::Network& network : model.networks) {
    for (const model::Operator& op : network.operators) {
      const int64_t macs = model::Macs(model.data, network, op);
      all += macs;
      // JAX builds recurrent layers from plain products.
      if (As<model::Conv>(op) || (As<model::Recurrent>(op) && engine != run::Engine::kJax))
        own += macs;
    }
  }
  return all > 0 ? own / all : 0;
}

ModelPlan PlanFor(const Job& job) {
  const Spec& spec = job.spec;
  ModelPlan plan{.schedule = job.schedule,
                 .length = spec.length,
                 .trains = spec.Trains(),
                 .has_accuracy = model::HasAccuracy(job.model),
                 .has_test = job.data.test.Count() > 0,
                 .exchanges = spec.Trains() && spec.rendezvous,
                 .queues = spec.OnGpu(),
                 .test_interval = job.model.test_interval};
  if (spec.length.until_accuracy > 0 && !(plan.has_accuracy && plan.has_test)) {
    throw Failure(Reason::kUnsupported,
                  "--until-accuracy needs training, a model that predicts labels, and a test split",
                  "use --epochs alone");
  }
  return plan;
}

}  // namespace

Finished Run::Execute(const std::string& spec_json, std::optional<int64_t> trial_batch) {
  start_s_ = MonotonicSeconds();
  events_.Phase("setup");
  spec_ = ParseSpec(spec_json);
  flushes_subnormals_ = spec_.Tuned() && !spec_.OnGpu() && FlushSubnormals();
  if (trial_batch) spec_.rendezvous.reset();
  framework_ = open_(spec_);
  if (trial_batch) {
    ExecuteTrial(*trial_batch);
    return {};
  }
  Finished finished = spec_.collective             ? ExecuteCollective()
                      : spec_.ceiling.empty()      ? ExecuteModel(spec_json)
                      : spec_.ceiling == "storage" ? ExecuteStorage(spec_json)
                                                   : ExecuteCeiling();
  LeaveGroup();
  finished.peak_ram_bytes = PeakRamBytes();
  return finished;
}

Finished Run::ExecuteModel(const std::string& spec_json) {
  model_ = model::FromJson(spec_.model);
  JoinGroup();
  const auto refusal = model::Refusal(model_, spec_.Configuration());
  if (refusal) throw Failure(Reason::kUnsupported, refusal->what(), "");
  // The search precedes Connect(), since a GPU in exclusive mode would then shut its trials out.
  const int64_t batch = spec_.max_batch ? SearchBatch(spec_json) : spec_.global_batch;
  Connect();
  const Job job = LoadJob(batch);
  const ModelPlan plan = PlanFor(job);
  engine_ = spec_.probe.Attach(framework_->Build(job), job);
  Started started{.global_batch = job.schedule.GlobalBatch()};
  framework_->Describe(started);
  for (const std::string& warning : engine_->Describe(started)) events_.Warn(warning);
  if (flushes_subnormals_) started.optimisations.emplace_back("subnormal numbers taken as zero");
  engine_->Wait();
  const double setup_s = MonotonicSeconds() - start_s_;
  ReportWork(job);

  Finished finished =
      MeasureModel({MonotonicSeconds, *group_, events_, spec_.rank}, *engine_, plan, started);
  finished.setup_s = setup_s;
  finished.peak_device_bytes = engine_->PeakDeviceBytes();
  const WeightsDigest weights = engine_->Digest();
  finished.weights_checksum = weights.checksum;
  WithDeadline([&] {
    RequireAgreement(*group_, {{"final weights", Concat(std::hex, weights.hash)}},
                     "one of them computes wrongly, or they run on unlike processors");
  });
  if (!std::isfinite(weights.checksum)) {
    throw Failure(Reason::kDiverged, "the last step left weights that are not finite",
                  "lower the learning rate, or use a wider --precision");
  }
  return finished;
}

Job Run::LoadOnly(const std::string& spec_json) {
  spec_ = ParseSpec(spec_json);
  model_ = model::FromJson(spec_.model);
  Job job = LoadJob(spec_.global_batch);
  PlanFor(job);  // It refuses an accuracy that cannot be tested.
  ReportWork(job);
  if (spec_.shard == run::Shard::kHsdp && spec_.nodes > 1 &&
      model::LayoutOf(spec_.Configuration(), spec_.nodes).shards == 1) {
    events_.Warn(
        "hsdp shards within a node, which has no ranks left for it, so this run only "
        "replicates; raise --ranks-per-node, or use --shard zero3");
  }
  events_.Send(Started{.global_batch = job.schedule.GlobalBatch()});
  return job;
}

Job Run::LoadJob(int64_t batch) {
  const int64_t samples = CountTrainingSamples(spec_, model_, batch);
  if (const int64_t parts = spec_.DataRanks() * spec_.accumulate;
      spec_.accumulate > 1 && samples < parts) {
    throw Failure(Reason::kUnsupported,
                  Concat(samples, " training samples cannot fill ", parts, " micro-batches"),
                  "use more data, or lower --accumulate");
  }
  if (batch > samples && samples >= spec_.DataRanks()) {
    events_.Warn(Concat("there are only ", samples, " training samples, so a step has ", samples,
                        " and not ", batch, "; use a smaller --batch or more data"));
  }
  batch = std::min(batch, samples);
  if (batch < spec_.DataRanks()) {
    throw Failure(Reason::kUnsupported,
                  Concat("a step of ", batch, " samples cannot occupy ", spec_.world, " ranks"),
                  "use a larger batch, more data or fewer ranks");
  }
  RequireHostMemory(spec_, model_, batch);
  data_ = LoadDataset(spec_, model_, batch);
  return {spec_, model_, data_, ScheduleFor(batch)};
}

void Run::ReportWork(const Job& job) {
  if (spec_.OnGpu())
    events_.Send(Metric{"cudnn_share", CudnnShare(model_, spec_.engine), "fraction"});
  events_.Send(Metric{"epoch_samples", static_cast<double>(job.data.train.Count()), "samples"});
  if (job.data.test.tokens) {  // They may be only a part of the test split.
    events_.Send(Metric{"test_samples", static_cast<double>(job.data.test.Count()), "samples"});
  }
  if (TraitsOf(spec_.engine).counts_flops) {  // Other engines touch few of the weights.
    events_.Send(Metric{"traffic_per_step",
                        model::EstimateTraffic(model_, job.schedule.ShareOf(0).count,
                                               spec_.Configuration(), spec_.nodes),
                        "B"});
  }
}

Finished Run::ExecuteCollective() {
  const CollectiveWork& work = *spec_.collective;
  if (!spec_.rendezvous) {
    throw Failure(Reason::kUnsupported, work.operation + " needs several ranks",
                  "raise --nodes or --ranks-per-node");
  }
  if (spec_.length.epochs > 0) {
    throw Failure(Reason::kUnsupported, work.operation + " has no epochs",
                  "use --seconds or --steps");
  }
  // This covers the buffer, the values that it is checked against, and the transport's own copy.
  const uint64_t needed = 4 * static_cast<uint64_t>(std::ranges::max(work.message_bytes));
  if (!spec_.OnGpu() && spec_.memory_limit_bytes > 0 && needed > spec_.memory_limit_bytes) {
    throw Failure(
        Reason::kOutOfMemory,
        Concat("the largest message would need about ", FormatBytes(needed),
               " of host memory, and ", FormatBytes(spec_.memory_limit_bytes), " are allowed"),
        "use smaller messages");
  }
  JoinGroup();
  Connect();
  CollectiveWork done = work;
  if (work.operation == "reducescatter" && spec_.backend == "gloo") {
    done.operation = "allreduce";
    events_.Warn(
        "Gloo has no reduce-scatter: it all-reduces the whole buffer and keeps a part, "
        "so these results are for an all-reduce");
  }
  Started started{.precision = Name(Precision::kFp32)};
  framework_->Describe(started);
  const double setup_s = MonotonicSeconds() - start_s_;
  Finished finished = MeasureCollective(
      {MonotonicSeconds, *group_, events_, spec_.rank},
      [&](int64_t elements) { return framework_->BuildCollective(work.operation, elements); }, done,
      spec_.length, spec_.world, started);
  finished.setup_s = setup_s;
  return finished;
}

Finished Run::ExecuteCeiling() {
  JoinGroup();
  Connect();
  const std::unique_ptr<Ceiling> ceiling = framework_->BuildCeiling(spec_.ceiling);
  Started started;
  framework_->Describe(started);
  for (const std::string& warning : ceiling->Describe(started)) events_.Warn(warning);
  const double setup_s = MonotonicSeconds() - start_s_;
  Finished finished = MeasureCeiling({MonotonicSeconds, *group_, events_, spec_.rank}, *ceiling,
                                     spec_.ceiling, spec_.length, started);
  finished.setup_s = setup_s;
  return finished;
}

Finished Run::ExecuteStorage(const std::string& spec_json) {
  const storage::Work work = storage::ParseWork(spec_json);
  JoinGroup();
  Connect();
  Started started;
  framework_->Describe(started);
  const double setup_s = MonotonicSeconds() - start_s_;
  Finished finished =
      storage::Measure({MonotonicSeconds, *group_, events_, spec_.rank}, spec_, work, started);
  finished.setup_s = setup_s;
  return finished;
}

void Run::JoinGroup() {
  if (!spec_.rendezvous) return;
  events_.Phase("rendezvous");
  Started library;
  framework_->Describe(library);
  WithDeadline([&] {
    group_ = &framework_->Join();
    RequireAgreement(*group_, FactsOf(spec_, library.framework_version),
                     "give every node the same installation and the same data");
  });
  std::vector<std::string> addresses;
  WithDeadline([&] { addresses = group_->Share(spec_.rendezvous->own_address); });
  for (size_t rank = 0; rank < addresses.size(); ++rank) {
    addresses_ += Concat(", rank ", rank, " at ", addresses[rank]);
  }
}

void Run::Connect() {
  if (!spec_.rendezvous) return;
  WithDeadline([&] { framework_->Connect(); });
  events_.Phase("setup");
}

void Run::LeaveGroup() {
  if (!spec_.rendezvous) return;
  engine_.reset();
  WithDeadline([&] {
    group_->Share("");  // No rank may close its links while another still reads from them.
    framework_->Leave();
  });
}

int64_t Run::SearchBatch(const std::string& spec_json) {
  const auto least = [&](int64_t value) {
    WithDeadline([&] {
      for (const std::string& other : group_->Share(Concat(value))) {
        value = std::min<int64_t>(value, std::stoll(other));
      }
    });
    return value;
  };
  if (spec_.rendezvous) events_.Phase("setup");
  const auto trial = [&](int64_t batch) { return TryInFreshProcess(spec_json, batch); };
  const int64_t batch = FindLargestGlobalBatch({spec_, model_, events_, trial, least});
  if (spec_.rendezvous) events_.Phase("rendezvous");
  return batch;
}

void Run::ExecuteTrial(int64_t global_batch) {
  model_ = model::FromJson(spec_.model);
  data_ = LoadDataset(spec_, model_, global_batch);
  engine_ = framework_->Build({spec_, model_, data_, ScheduleFor(global_batch), /*trial=*/true});
  engine_->Prepare(Exchange::kOff);
  engine_->Step();
  engine_->Step();  // By now the optimizer's state exists beside the activations.
  engine_->Evaluate();
  engine_->Wait();
}

Schedule Run::ScheduleFor(int64_t global_batch) const {
  Schedule schedule(data_.train.Count(), global_batch, spec_.rank / spec_.tensor_parallel,
                    spec_.DataRanks(), data_.shuffled ? std::optional(spec_.seed) : std::nullopt);
  if (data_.train.tokens) schedule.DrawOnDemand();
  return schedule;
}

Failure Run::Explain(const std::exception& error) const {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return *failure;
  if (dynamic_cast<const std::bad_alloc*>(&error)) {
    return {Reason::kOutOfMemory, "the host's memory ran out", "use a smaller --batch or model"};
  }
  if (!framework_) return {Reason::kWorkerError, error.what(), ""};
  Failure failure = framework_->Explain(error);
  return failure.echo ? PeerFailure(failure.reason == Reason::kTimeout, failure.what()) : failure;
}

Failure Run::PeerFailure(bool timed_out, const std::string& symptom) const {
  const Rendezvous& rendezvous = *spec_.rendezvous;
  const std::string places =
      Concat("store at ", rendezvous.store_host, ":", rendezvous.store_port,
             addresses_.empty() ? Concat(", rank ", spec_.rank, " at ", rendezvous.own_address)
                                : addresses_);
  if (!timed_out) {
    return {Reason::kPeerLost,
            Concat("rank ", spec_.rank, " lost another rank (", places, "): ", symptom),
            "see that rank's failure", /*is_echo=*/true};
  }
  return {Reason::kTimeout,
          Concat("rank ", spec_.rank, " waited ", rendezvous.timeout_s, " s for another rank (",
                 places, ")"),
          "check that these addresses reach each other, or choose the network with the agent's "
          "--interface",
          /*is_echo=*/true};
}

// c10d does not bound every wait. For example, it waits for ever on a store that never answers.
void Run::WithDeadline(const std::function<void()>& action) {
  if (!spec_.rendezvous) return action();
  const std::chrono::duration<double> bound(spec_.rendezvous->timeout_s + 1);
  const std::jthread alarm([&](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, bound, [] { return false; });
    if (stop.stop_requested()) return;
    events_.Send(PeerFailure(/*timed_out=*/true, ""));
    std::_Exit(EXIT_FAILURE);
  });
  action();
}

}  // namespace trainbench::worker
