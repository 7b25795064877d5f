#include "agent/worker/engines/native/engine.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "agent/worker/engines/native/plain/network.h"
#include "agent/worker/engines/native/solo.h"
#include "agent/worker/engines/native/tuned/network.h"

namespace trainbench::worker::native {
namespace {

// Both losses write the gradient of their sum times `scale`.
void AddCrossEntropy(const float* logits, int64_t classes, int64_t label, float scale,
                     float* gradient, Tally& tally) {
  const float* const best = std::max_element(logits, logits + classes);
  float sum = 0;
  for (int64_t i = 0; i < classes; ++i) sum += gradient[i] = std::exp(logits[i] - *best);
  for (int64_t i = 0; i < classes; ++i) gradient[i] *= scale / sum;
  gradient[label] -= scale;
  tally.loss += std::log(sum) + (*best - logits[label]);
  tally.correct += best == logits + label;
}

void AddSquaredError(const float* values, const float* targets, int64_t count, float scale,
                     float* gradient, Tally& tally) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) {
    const float error = values[i] - targets[i];
    sum += error * error;
    gradient[i] = 2 * scale * error;
  }
  tally.loss += sum;
}

class NativeEngine : public SoloEngine {
 public:
  explicit NativeEngine(const Job& job)
      : SoloEngine(job),
        job_(job),
        spec_(job.spec),
        files_(spec_),
        vectorised_(spec_.tuned && !spec_.OnCuda()),
        pool_(spec_.OnCuda() ? 1 : spec_.threads),
        kernels_(AllowedKernels()),
        optimizer_{{job.model.optimizer, 1}, vectorised_ ? kernels_.update : UpdatePlainly},
        description_(WithSingleLayers(job.model.networks[0])),
        backend_(spec_.OnCuda() ? MakeCudaBackend(spec_.precision == "tf32")
                                : MakeHostBackend(pool_)),
        tallies_(pool_.Size()) {
    if (job.trial)
      backend_->Allocate(SpareBytes(job, backend_->OwnGpu()->memory_bytes) / sizeof(float));
    const Setup setup{job.model, description_, job.schedule.GlobalBatch(),
                      spec_.Trains() ? &optimizer_ : nullptr, pool_};
    network_ = vectorised_ ? MakeTunedNetwork(setup, kernels_) : MakePlainNetwork(setup, *backend_);
    for (const model::Parameter& parameter : description_.parameters) {
      std::vector<float> given = files_.Given("gradients/" + parameter.name);
      if (!given.empty()) given_gradients_.push_back(std::move(given));
    }
    LoadWeights();
    network_->Prepare();
  }

  std::vector<std::string> Describe(Started& started) const override {
    const bool tf32 = spec_.precision == "tf32";
    const std::optional<Gpu> gpu = backend_->OwnGpu();
    if (gpu) gpu->Describe(started);
    started.environment["threads"] = std::to_string(pool_.Size());
    if (spec_.OnCuda()) started.environment["cublas_tf32"] = tf32 ? "allowed" : "forbidden";
    if (vectorised_) {
      started.environment["vector_bits"] = std::to_string(kernels_.bits);
      std::vector<std::string>& names = started.optimisations;
      names.push_back(std::string(kernels_.name) + " kernels");
      names.insert(names.end(), network_->optimisations.begin(), network_->optimisations.end());
      if (spec_.Trains()) names.emplace_back("optimiser fused with backward");
    }
    return DescribePrecision(spec_, gpu && gpu->Computes(spec_.precision), /*recurrent=*/false,
                             started);
  }

  void Reset() override {
    if (spec_.Trains() && step_ > 0) LoadWeights();
    step_ = 0;
    tally_ = {};
    job_.schedule.Order(0);
  }

  void Step() override {
    if (given_gradients_.empty()) return Compute({});
    optimizer_.rule = {job_.model.optimizer, step_ + 1};
    for (size_t i = 0; i < given_gradients_.size(); ++i) {
      const std::span<const float> all = given_gradients_[i];
      const int64_t size = model::Elements(description_.parameters[i].shape);
      network_->weights[i]->LoadGradient(all.subspan(step_ * size % all.size(), size));
      network_->weights[i]->Update(pool_);
    }
    ++step_;
  }

  void StepInPhases(const PhaseMark& mark) override {
    if (given_gradients_.empty()) Compute(mark);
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
      Score(samples, rows, tally);
    }
    return tally;
  }

  WeightsDigest Digest() override {
    WeightsDigest digest;
    for (const auto& weights : network_->weights) AddToDigest(weights->Values(), digest);
    return digest;
  }

  std::optional<uint64_t> PeakDeviceBytes() const override { return backend_->DeviceBytes(); }

  void SaveRecords() override {
    Save("final", &Weights::Values);
    if (spec_.Trains()) Save("gradients", &Weights::GradientValues);
    if (!files_.Wants("statistics")) return;
    std::vector<float> values;
    for (const auto array : {&Statistics::running_mean, &Statistics::running_variance}) {
      for (const auto& kept : network_->statistics) {
        const float* first = ((*kept).*array).Data();
        values.insert(values.end(), first, first + kept->channels);
      }
    }
    files_.Save("statistics", "0", {2, std::ssize(values) / 2}, values);
  }

 private:
  void LoadWeights() {
    for (size_t i = 0; i < network_->weights.size(); ++i) {
      network_->weights[i]->Load(InitialValues(job_, i));
    }
    for (const auto& kept : network_->statistics) kept->Reset();
    Save("initial", &Weights::Values);
  }

  void Compute(const PhaseMark& mark) {
    const auto end_phase = [&](StepPhase phase) {
      if (mark) mark(phase);
    };
    const Samples& samples = job_.data.train;
    const std::span<const int64_t> rows = job_.schedule.Rows(step_, job_.schedule.ShareOf(step_));
    network_->Feed(samples, rows);
    end_phase(StepPhase::kInput);
    network_->Forward(spec_.Trains());
    if (spec_.Trains()) Score(samples, rows, tally_);
    end_phase(StepPhase::kForward);
    if (files_.Wants("outputs")) SaveOutputs(rows.size());
    ++step_;
    if (!spec_.Trains()) return;

    optimizer_.rule = {job_.model.optimizer, step_};
    optimizer_.deferred = !vectorised_ || mark || files_.Wants("gradients");
    if (optimizer_.deferred) {
      for (const auto& weights : network_->weights) weights->Gradient();
    }
    network_->Backward();
    end_phase(StepPhase::kBackward);
    if (!optimizer_.deferred) return;
    for (const auto& weights : network_->weights) weights->Update(pool_);
    end_phase(StepPhase::kUpdate);
  }

  // Adds up the loss, and gives the network the gradient of its mean.
  void Score(const Samples& samples, std::span<const int64_t> rows, Tally& tally) {
    const Output out = network_->Result();
    const int64_t targets = samples.Targets(rows);
    const float scale = 1.0F / targets;
    const bool classifies = job_.model.objective == model::Objective::kClassify;
    const auto* labels = reinterpret_cast<const int64_t*>(samples.labels.values.get());
    pool_.Run([&](int thread) {
      Tally own;
      const Range part = PartOf(out.rows, thread, pool_.Size());
      for (int64_t row = part.first; row < part.end; ++row) {
        const int64_t at = row * out.pitch;
        if (classifies) {
          AddCrossEntropy(out.values + at, out.width, labels[rows[row]], scale, out.gradient + at,
                          own);
        } else {
          AddSquaredError(out.values + at, out.targets + at, out.width, scale, out.gradient + at,
                          own);
        }
        std::fill(out.gradient + at + out.width, out.gradient + at + out.pitch, 0.0F);
      }
      tallies_[thread] = own;
    });
    for (const Tally& own : tallies_) tally.loss += own.loss, tally.correct += own.correct;
    tally.targets += targets;
  }

  void Save(const std::string& kind, std::vector<float> (Weights::*values)() const) const {
    if (!files_.Wants(kind)) return;
    for (size_t i = 0; i < network_->weights.size(); ++i) {
      const model::Parameter& parameter = description_.parameters[i];
      files_.Save(kind, parameter.name, parameter.shape, (*network_->weights[i].*values)());
    }
  }

  void SaveOutputs(int64_t batch) const {
    const Length& length = spec_.length;
    if (step_ >= std::max(length.steps, length.epochs * job_.schedule.StepsPerEpoch())) return;
    model::Shape shape = description_.operators.back().shape;
    shape.insert(shape.begin(), batch);
    files_.Save("outputs", std::to_string(step_), shape, network_->ResultValues());
  }

  Job job_;
  const Spec& spec_;
  Records files_;
  bool vectorised_;
  ThreadPool pool_;
  Kernels kernels_;
  Optimizer optimizer_;
  model::Network description_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Network> network_;
  std::vector<std::vector<float>> given_gradients_;  // By parameter, for all steps.
  std::vector<Tally> tallies_;                       // By thread.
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
