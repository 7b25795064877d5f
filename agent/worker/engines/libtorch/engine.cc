#include <ATen/Context.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <limits>

#include "agent/worker/engines/libtorch/objective.h"
#include "agent/worker/engines/libtorch/parts.h"
#include "agent/worker/operators.h"
#include "agent/worker/precision.h"

namespace trainbench::worker::libtorch {
namespace {

// The Reducer records timings, which a capture forbids, in its first ten steps.
constexpr int kExchangesBeforeCapture = 12;

// Adds up losses and hits on the device, so that no step waits to read them.
class Counter {
 public:
  Counter(const Job& job, at::Device device)
      : watches_(job.spec.world > 1),
        loss_(at::zeros({}, at::TensorOptions(device).dtype(at::kDouble))),
        finite_steps_(at::zeros({}, loss_.options().dtype(at::kLong))) {
    model::Shape shape = job.data.train.labels.shape;
    shape[0] = job.schedule.ShareOf(0).count;
    hits_ = at::zeros(shape, finite_steps_.options());
  }

  // The host counts the targets, and the device the rest.
  void AddTargets(int64_t targets) { targets_ += targets; }
  void Add(const Score& score, const Tensor& labels) {
    loss_.add_(score.loss);
    if (labels.defined()) hits_.narrow(0, 0, labels.size(0)).add_(score.guesses.eq(labels));
  }
  void EndStep() {
    if (watches_) finite_steps_.add_(loss_.lt(std::numeric_limits<double>::infinity()));
  }

  Tally Take() {
    const Tally tally{loss_.item<double>(), hits_.sum().item<double>(), std::exchange(targets_, 0),
                      finite_steps_.item<double>()};
    for (const Tensor* sum : {&loss_, &hits_, &finite_steps_}) sum->zero_();
    return tally;
  }

 private:
  bool watches_;
  Tensor loss_;
  Tensor finite_steps_;
  Tensor hits_;  // Counting by place in the batch saves a reduction in every step.
  double targets_ = 0;
};

class TorchEngine : public Engine {
 public:
  TorchEngine(const Job& job, Device& device, Ranks* ranks)
      : job_(job),
        spec_(job.spec),
        device_(device),
        options_{.weights = at::TensorOptions(device.Where())
                                .dtype(spec_.probe.double_precision ? at::kDouble : at::kFloat),
                 .low_type = LowType(spec_),
                 .on_cpu = device.IsCpu(),
                 .tuned = spec_.Tuned(),
                 .language_model = job.model.objective == model::Objective::kNextToken,
                 .gpu = GpuWithKernels(spec_, device)},
        objective_(job_, options_, device, ranks),
        feed_(MakeTrainingFeed(job_, job_.schedule, options_, device)),
        counter_(job_, device.Where()),
        factor_(at::zeros({}, options_.weights)),
        exchanges_(ranks && spec_.Trains()),
        captures_(spec_.Tuned() && spec_.graph &&
                  device.Captures(spec_.Trains() ? spec_.backend : "")) {
    TorchEngine::Reset();
  }

  std::vector<std::string> Describe(Started& started) const override {
    objective_.Describe(started.optimisations);
    if (!feed_->Name().empty()) started.optimisations.push_back(feed_->Name());
    if (captures_) started.optimisations.emplace_back("one CUDA graph for each step");
    if (exchanges_) started.optimisations.emplace_back("gradient exchange overlaps backward");
    return DescribePrecision(spec_, device_.Computes(spec_.precision),
                             Contains<model::Recurrent>(job_.model), started);
  }

  void Prepare(Exchange exchange) override {
    exchange_ = exchange;
    graphs_ = {};
    std::vector<int64_t> examples = {0};  // It holds a step for each size of batch.
    const int64_t last = job_.schedule.StepsPerEpoch() - 1;
    if (!job_.schedule.IsFull(last)) examples.push_back(last);
    for (const int64_t example : examples) {  // Each new shape chooses kernels.
      step_ = example;
      if (captures_ || example > 0) Step();
    }
    if (captures_) {
      for (int i = 0; exchange == Exchange::kOn && i < kExchangesBeforeCapture; ++i) Step();
      for (const int64_t example : examples) {
        GraphOf(example) = Capture(example, [&] { Compute(example); });
      }
    }
    Test(/*only_ends=*/true);
    device_.Wait();
  }

  void Reset() override {
    for (Learner& learner : objective_.Learners()) learner.Reset();
    // Dropout and noise differ by rank.
    at::Generator generator = at::globalContext().defaultGenerator(device_.Where());
    generator.set_current_seed(spec_.seed + 0x9E3779B97F4A7C15 * spec_.rank);
    step_ = 0;
    feed_->Seek(0);
    counter_.Take();
    device_.ResetPeak();
  }

  void Step() override {
    Load(step_);
    if (const auto& graph = GraphOf(step_)) {
      graph();
    } else {
      Compute(step_);
    }
    ++step_;
  }

  void StepInPhases(const PhaseMark& mark) override {
    Load(step_);
    ComputeInPhases(step_++, mark);
  }

  std::function<PhaseSeconds()> CapturePhases() override {
    if (!captures_) return nullptr;
    const std::shared_ptr<Timeline> timeline = device_.MakeTimeline();
    std::vector<StepPhase> phases;
    const auto graph = Capture(0, [&] {
      timeline->Mark();
      ComputeInPhases(0, [&](StepPhase phase) {
        timeline->Mark();
        phases.push_back(phase);
      });
    });
    return [this, timeline, phases, graph] {
      Load(0);
      graph();
      device_.Wait();
      PhaseSeconds seconds;
      for (size_t i = 0; const double gap : timeline->Gaps()) seconds[phases[i++]] += gap;
      return seconds;
    };
  }

  std::unique_ptr<WaitCounter> CountWaits() override { return device_.CountWaits(); }
  void Wait() override { device_.Wait(); }
  bool StreamsInput() const override { return feed_->Streams(); }
  bool InputReady() override { return feed_->Ready(); }
  void AwaitInput() override { feed_->Await(); }
  Tally TakeTally() override { return counter_.Take(); }

  Tally Evaluate() override {
    for (Learner& learner : objective_.Learners()) learner.ShareStatistics();
    return Test(/*only_ends=*/job_.trial);
  }

  WeightsDigest Digest() override { return DigestOf(objective_.Weights()); }
  std::optional<uint64_t> PeakDeviceBytes() const override { return device_.PeakBytes(); }

  Inspector Inspect() override {
    objective_.keeps_outputs = std::ranges::count(spec_.probe.record, "outputs") > 0;
    return MakeInspector(objective_, job_.schedule, step_, observer_);
  }

 private:
  std::function<void()>& GraphOf(int64_t step) { return graphs_[job_.schedule.IsFull(step)]; }

  // Does the host's part of a step.
  void Load(int64_t step) {
    feed_->Load(step);
    objective_.Load(step);
    if (spec_.Trains()) Weigh(step);
  }

  std::function<void()> Capture(int64_t step, const std::function<void()>& work) {
    Load(step);
    std::function<void()> graph = device_.Capture(work);
    feed_->Seek(step_);  // The step was loaded, and has not run.
    return graph;
  }

  void ComputeInPhases(int64_t step, const PhaseMark& mark) {
    for (Learner& learner : objective_.Learners()) learner.mark = mark;
    const Batch batch = feed_->Take(step);
    mark(StepPhase::kInput);
    if (spec_.Trains()) {
      objective_.Train(batch, factor_, Exchange::kOff);
    } else {
      objective_.Infer(batch);
      mark(StepPhase::kForward);
    }
    for (Learner& learner : objective_.Learners()) learner.mark = nullptr;
  }

  // Scores the test split, or only its first and last batch.
  Tally Test(bool only_ends) {
    const Samples& samples = job_.data.test;
    if (samples.Count() == 0) return {};
    Schedule schedule = TestSchedule(job_);
    const std::unique_ptr<Feed> feed = MakeHostFeed(job_, samples, schedule, options_);
    Counter counter(job_, device_.Where());
    for (int64_t step = 0; step < schedule.StepsPerEpoch(); ++step) {
      if (only_ends && step > 0) step = schedule.StepsPerEpoch() - 1;
      const Share share = schedule.ShareOf(step);
      if (share.count == 0) continue;
      const Batch batch = feed->Take(step);
      counter.Add(objective_.Test(batch), batch.labels);
      counter.AddTargets(samples.Targets(schedule.Rows(step, share)));
    }
    return counter.Take();
  }

  // The ranks' gradients are averaged, so each weighs its summed loss such that the average is the
  // gradient of the whole batch's mean loss, however unequal the shares.
  void Weigh(int64_t step) {
    Schedule& schedule = job_.schedule;
    const Samples& samples = job_.data.train;
    const auto targets = [&](Share share) {  // Asking for the rows may draw an epoch's order.
      return samples.targets_by_sample.empty() ? samples.targets_each * share.count
                                               : samples.Targets(schedule.Rows(step, share));
    };
    const int64_t own = targets(schedule.ShareOf(step));
    const double all = targets(schedule.BatchOf(step));
    const double factor = own > 0 ? spec_.world / all : 0;
    if (factor != std::exchange(current_factor_, factor)) factor_.fill_(factor);
    counter_.AddTargets(own);
  }

  // Queues the device's part of a step.
  void Compute(int64_t step) {
    const Batch batch = feed_->Take(step);
    const BatchResult result =
        spec_.Trains() ? objective_.Train(batch, factor_, exchange_) : objective_.Infer(batch);
    if (spec_.Trains()) {
      if (job_.schedule.ShareOf(step).count > 0) counter_.Add(result.score, batch.labels);
      counter_.EndStep();
    }
    observer_(step, batch, result.output);
  }

  Job job_;
  const Spec& spec_;
  Device& device_;
  LayerOptions options_;
  Objective objective_;
  std::unique_ptr<Feed> feed_;
  Counter counter_;
  Tensor factor_;  // See Objective::Train.
  double current_factor_ = 0;
  bool exchanges_;
  bool captures_;
  Exchange exchange_ = Exchange::kOff;
  int64_t step_ = 0;
  // The short batches that end the epochs have one graph, and the full ones another.
  std::array<std::function<void()>, 2> graphs_;
  StepObserver observer_ = [](const auto&... /*tensors*/) {};
};

}  // namespace

std::unique_ptr<Engine> MakeEngine(const Job& job, Device& device, Ranks* ranks) {
  return std::make_unique<TorchEngine>(job, device, ranks);
}

}  // namespace trainbench::worker::libtorch
