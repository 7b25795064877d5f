#include <algorithm>
#include <cmath>
#include <utility>

#include "agent/worker/engines/engines.h"
#include "agent/worker/engines/native/network.h"
#include "agent/worker/engines/native/plain/backend.h"
#include "agent/worker/engines/native/solo.h"
#include "common/base/text.h"

namespace trainbench::worker::native {
namespace {

std::unique_ptr<Backend> OpenBackend(const Spec& spec, ThreadPool& pool) {
  switch (spec.device) {
    case run::Device::kCuda:
      return MakeCudaBackend(spec.precision == Precision::kTf32);
    case run::Device::kCpu:
    case run::Device::kTpu:  // The engine's traits refuse it.
      break;
  }
  return MakeHostBackend(pool);
}

class NativeEngine : public SoloEngine {
 public:
  explicit NativeEngine(const Job& job)
      : SoloEngine(job),
        spec_(job.spec),
        vectorised_(spec_.Tuned() && !spec_.OnGpu()),
        pool_(spec_.OnGpu() ? 1 : spec_.threads),
        kernels_(AllowedKernels()),
        optimizer_{{job.model.optimizer, 1},
                   vectorised_ ? kernels_.update : UpdatePlainly,
                   job.model.optimizer.clip_norm > 0},
        description_(WithSingleLayers(job.model.networks[0])),
        backend_(OpenBackend(spec_, pool_)) {
    if (job.trial)
      backend_->Allocate(SpareBytes(job, backend_->OwnGpu()->memory_bytes) / sizeof(float));
    const Setup setup{job.model, description_, job.schedule.GlobalBatch(),
                      spec_.Trains() ? &optimizer_ : nullptr, pool_};
    network_ = job.model.objective == model::Objective::kNextToken
                   ? MakeLanguageNetwork(setup, kernels_, spec_.precision == Precision::kBf16)
               : vectorised_ ? MakeTunedNetwork(setup, kernels_)
                             : MakePlainNetwork(setup, *backend_);
    LoadWeights();
    network_->Prepare();
  }

  std::vector<std::string> Describe(Started& started) const override {
    const bool tf32 = spec_.precision == Precision::kTf32;
    const std::optional<Gpu> gpu = backend_->OwnGpu();
    if (gpu) gpu->Describe(started);
    started.environment["threads"] = Concat(pool_.Size());
    if (spec_.OnGpu()) started.environment["cublas_tf32"] = tf32 ? "allowed" : "forbidden";
    if (vectorised_) {
      started.environment["vector_bits"] = Concat(kernels_.bits);
      std::vector<std::string>& names = started.optimisations;
      names.push_back(Concat(kernels_.name, " kernels"));
      names.insert(names.end(), network_->optimisations.begin(), network_->optimisations.end());
      if (spec_.Trains() && UpdatesInBackward())
        names.emplace_back("optimiser fused with backward");
    }
    const bool computes =
        gpu ? gpu->Computes(spec_.precision) : spec_.precision == Precision::kBf16 && kernels_.bf16;
    return DescribePrecision(spec_, computes, /*recurrent=*/false, started);
  }

  void Reset() override {
    if (spec_.Trains() && step_ > 0) LoadWeights();
    step_ = 0;
    tally_ = {};
    job_.schedule.Order(0);
  }

  void Step() override { StepInPhases({}); }

  void StepInPhases(const PhaseMark& mark) override {
    const auto end_phase = [&](StepPhase phase) {
      if (mark) mark(phase);
    };
    const Samples& samples = job_.data.train;
    const std::span<const int64_t> rows = job_.schedule.Rows(step_, job_.schedule.ShareOf(step_));
    network_->Feed(samples, rows);
    end_phase(StepPhase::kInput);
    network_->Forward(spec_.Trains());
    if (spec_.Trains()) tally_.Add(network_->Score(samples, rows, /*training=*/true, mark));
    end_phase(StepPhase::kForward);
    ++step_;
    if (!spec_.Trains()) return;

    optimizer_.rule = {job_.model.optimizer, step_};
    optimizer_.deferred = !UpdatesInBackward() || mark;
    if (optimizer_.deferred) {
      for (const auto& weights : network_->weights) weights->Gradient();
    }
    network_->Backward();
    end_phase(StepPhase::kBackward);
    if (!optimizer_.deferred) return;
    Update();
    end_phase(StepPhase::kUpdate);
  }

  void Wait() override { backend_->Wait(); }
  Tally TakeTally() override { return std::exchange(tally_, {}); }

  Tally Evaluate() override {
    const Samples& samples = job_.data.test;
    if (samples.Count() == 0) return {};
    Schedule schedule = TestSchedule(job_);
    Tally tally;
    for (int64_t step = 0; step < schedule.StepsPerEpoch(); ++step) {
      const std::span<const int64_t> rows = schedule.Rows(step, schedule.ShareOf(step));
      network_->Feed(samples, rows);
      network_->Forward(/*training=*/false);
      tally.Add(network_->Score(samples, rows, /*training=*/false, /*mark=*/{}));
    }
    return tally;
  }

  std::optional<uint64_t> PeakDeviceBytes() const override { return backend_->DeviceBytes(); }

  Inspector Inspect() override {
    optimizer_.copies_gradients = true;
    for (const auto& weights : network_->weights) weights->Gradient();
    Inspector inspector = SoloEngine::Inspect();
    inspector.gradients = [this] {
      return ByParameter([&](size_t i) { return network_->weights[i]->GradientValues(); });
    };
    inspector.statistics = [this] { return Arrays{RunningStatistics()}; };
    inspector.outputs = [this] {
      model::Shape shape = description_.operators.back().shape;
      shape.insert(shape.begin(), job_.schedule.ShareOf(step_ - 1).count);
      return Arrays{Array::CopyOf(Type::kFloat, shape, network_->ResultValues())};
    };
    inspector.descend = [this](const Arrays& gradients) {
      optimizer_.rule = {job_.model.optimizer, ++step_};
      for (size_t i = 0; const auto& weights : network_->weights)
        weights->LoadGradient(gradients.at(i++).AsFloats());
      Update();
    };
    return inspector;
  }

 private:
  // Clipping must see all gradients before it applies any.
  bool UpdatesInBackward() const {
    return vectorised_ && !network_->keeps_gradients && !optimizer_.clips;
  }

  std::vector<float> ValuesOf(size_t parameter) const override {
    return network_->weights[parameter]->Values();
  }

  Array RunningStatistics() const {
    std::vector<float> values;
    for (const auto array : {&Statistics::running_mean, &Statistics::running_variance}) {
      for (const auto& kept : network_->statistics) {
        const float* first = ((*kept).*array).Data();
        values.insert(values.end(), first, first + kept->channels);
      }
    }
    return Array::CopyOf(Type::kFloat, {2, std::ssize(values) / 2}, values);
  }

  void LoadWeights() {
    for (size_t i = 0; i < network_->weights.size(); ++i) {
      network_->weights[i]->Load(InitialValues(job_, 0, i).AsFloats());
    }
    for (const auto& kept : network_->statistics) kept->Reset();
  }

  // Applies the gradients that the weights keep.
  void Update() {
    if (const double most = job_.model.optimizer.clip_norm; most > 0) {
      double squares = 0;
      for (const auto& weights : network_->weights) squares += weights->SquaredGradient(pool_);
      optimizer_.rule.gradient_scale = std::min(most / (std::sqrt(squares) + 1e-6), 1.0);
    }
    for (const auto& weights : network_->weights) weights->Update(pool_);
  }

  const Spec& spec_;
  bool vectorised_;
  ThreadPool pool_;
  Kernels kernels_;
  Optimizer optimizer_;
  model::Network description_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Network> network_;
  Tally tally_;
  int64_t step_ = 0;
};

}  // namespace

std::unique_ptr<Framework> Open(const Spec& spec) {
  return OpenSolo(spec, [](const Job& job) -> std::unique_ptr<Engine> {
    return std::make_unique<NativeEngine>(job);
  });
}

}  // namespace trainbench::worker::native
