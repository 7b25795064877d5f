#include <ATen/core/grad_mode.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "agent/worker/engines/libtorch/autograd.h"
#include "agent/worker/engines/libtorch/optimizer.h"
#include "agent/worker/engines/libtorch/parts.h"
#include "agent/worker/input/sparse.h"
#include "agent/worker/precision.h"

namespace trainbench::worker::libtorch {
namespace {

// A batch of sparse samples, on the device.
struct SparseBatch {
  Tensor starts;                            // Where each sample starts in the next three.
  Tensor features, values, feature_owners;  // The owner is the sample's place in the batch.
  Tensor label_owners, labels, shares;      // A label's share is 1/n.
};

// Puts the lists on the device as one tensor, and returns its parts.
template <typename Value>
Tensors Upload(std::initializer_list<std::vector<Value>*> lists, Device& device, bool tuned) {
  std::vector<Value> values;
  std::vector<int64_t> sizes;
  for (const std::vector<Value>* list : lists) {
    values.insert(values.end(), list->begin(), list->end());
    sizes.push_back(list->size());
  }
  const auto type = c10::CppTypeToScalarType<Value>::value;
  const Tensor all = at::empty({std::ssize(values)}, at::TensorOptions(device.Where()).dtype(type));
  if (values.empty()) return all.split_with_sizes(sizes);
  const Tensor host = at::from_blob(values.data(), all.sizes(), type);
  if (tuned) {
    device.Send(host, all);
  } else {
    all.copy_(host);
  }
  return all.split_with_sizes(sizes);
}

SparseBatch Gather(const Samples& samples, std::span<const int64_t> rows, Device& device,
                   bool tuned) {
  std::vector<int64_t> starts, features, feature_owners, label_owners, labels;
  std::vector<float> values, shares;
  for (int64_t place = 0; const int64_t row : rows) {
    const SparseSample sample = SparseSampleOf(samples, row);
    starts.push_back(features.size());
    features.insert(features.end(), sample.features.begin(), sample.features.end());
    values.insert(values.end(), sample.values.begin(), sample.values.end());
    labels.insert(labels.end(), sample.labels.begin(), sample.labels.end());
    feature_owners.resize(features.size(), place);
    label_owners.resize(labels.size(), place++);
    shares.resize(labels.size(), 1.0F / sample.labels.size());
  }
  const Tensors whole =
      Upload({&starts, &features, &feature_owners, &label_owners, &labels}, device, tuned);
  const Tensors real = Upload({&values, &shares}, device, tuned);
  return {whole[0], whole[1], real[0], whole[2], whole[3], whole[4], real[1]};
}

// Returns the scores of each sample's own labels, in the order of SparseBatch::labels.
Tensor AtLabels(const Tensor& scores, const SparseBatch& batch) {
  return scores.take(batch.label_owners.mul(scores.size(1)).add_(batch.labels));
}

class SparseEngine : public Engine {
 public:
  SparseEngine(const Job& job, Device& device)
      : job_(job),
        spec_(job.spec),
        device_(device),
        sums_(at::zeros({2}, at::TensorOptions(device.Where()).dtype(at::kDouble))) {
    const auto floats = sums_.options().dtype(at::kFloat);
    for (const model::Parameter& parameter : job.model.networks[0].parameters) {
      // The first weight is stored by feature, as an EmbeddingBag has it.
      const model::Shape& shape = parameter.shape;
      weights_.push_back(
          at::empty(weights_.empty() ? model::Shape{shape[1], shape[0]} : shape, floats)
              .set_requires_grad(true));
    }
    if (spec_.Trains()) {
      optimizer_ = MakeOptimizer(job.model.optimizer, weights_, spec_, device);
    }
    if (spec_.Tuned()) {
      if (!device.IsCpu()) job_.schedule.DrawAhead();
      logits_ = at::empty({MicroBatches(job.schedule.GlobalBatch(), spec_.accumulate)[0].count,
                           job.model.data.classes},
                          floats);
      for (const Tensor& weight : weights_) {
        if (spec_.Trains()) weight.mutable_grad() = at::zeros_like(weight);
      }
    }
    LoadWeights();
  }

  std::vector<std::string> Describe(Started& started) const override {
    if (spec_.Tuned() && spec_.Trains()) {
      started.optimisations.emplace_back("softmax and its gradient in place");
      started.optimisations.emplace_back("fused optimiser");
    }
    return DescribePrecision(spec_, device_.Computes(spec_.precision), /*recurrent=*/false,
                             started);
  }

  void Reset() override {
    if (spec_.Trains() && step_ > 0) LoadWeights();
    step_ = 0;
    TakeTally();
    job_.schedule.Order(0);
    device_.ResetPeak();
  }

  void Step() override {
    StepInPhases([](StepPhase /*phase*/) {});
  }

  void StepInPhases(const PhaseMark& mark) override {
    const auto rows = job_.schedule.Rows(step_, job_.schedule.ShareOf(step_));
    ++step_;
    for (const Share part : MicroBatches(std::ssize(rows), spec_.accumulate)) {
      const SparseBatch batch =
          Gather(job_.data.train, rows.subspan(part.first, part.count), device_, spec_.Tuned());
      mark(StepPhase::kInput);
      if (!spec_.Trains()) {
        const at::NoGradGuard no_grad;
        Logits(Hidden(batch));
        return mark(StepPhase::kForward);
      }
      if (spec_.Tuned()) {
        DifferentiateInPlace(batch, std::ssize(rows), /*first=*/part.first == 0, mark);
      } else {
        Differentiate(batch, std::ssize(rows), /*first=*/part.first == 0, mark);
      }
      mark(StepPhase::kBackward);
    }
    optimizer_->Step({});
    mark(StepPhase::kUpdate);
  }

  std::unique_ptr<WaitCounter> CountWaits() override { return device_.CountWaits(); }
  void Wait() override { device_.Wait(); }

  Tally TakeTally() override {
    const Tally tally{sums_[0].item<double>(), sums_[1].item<double>(), std::exchange(targets_, 0)};
    sums_.zero_();
    return tally;
  }

  Tally Evaluate() override {
    const Samples& samples = job_.data.test;
    if (samples.Count() == 0) return {};
    const at::NoGradGuard no_grad;
    Schedule schedule = TestSchedule(job_);
    for (int64_t step = 0; step < (job_.trial ? 1 : schedule.StepsPerEpoch()); ++step) {
      const SparseBatch batch =
          Gather(samples, schedule.Rows(step, schedule.ShareOf(step)), device_, spec_.Tuned());
      Score(Logits(Hidden(batch)), batch);
      NoteProgress();
    }
    return TakeTally();
  }

  WeightsDigest Digest() override { return DigestOf(AsDescribed()); }
  std::optional<uint64_t> PeakDeviceBytes() const override { return device_.PeakBytes(); }
  Inspector Inspect() override {
    return {.weights = [this] { return ToArrays(AsDescribed()); }};
  }

 private:
  Tensors AsDescribed() const {
    return {weights_[0].detach().t(), weights_[1].detach(), weights_[2].detach(),
            weights_[3].detach()};
  }

  void LoadWeights() {
    for (size_t i = 0; const Tensor& weight : AsDescribed())
      weight.copy_(AsTensor(InitialValues(job_, 0, i++)));
    if (optimizer_) optimizer_->Reset();
  }

  Tensor Hidden(const SparseBatch& batch) const {
    const Tensor sums = std::get<0>(at::embedding_bag(weights_[0], batch.features, batch.starts,
                                                      /*scale_grad_by_freq=*/false, /*mode=*/0,
                                                      /*sparse=*/false, batch.values));
    return sums.add(weights_[1]).relu();
  }

  Tensor Logits(const Tensor& hidden) const {
    if (!spec_.Tuned()) return at::linear(hidden, weights_[2], weights_[3]);
    Tensor logits = logits_.narrow(0, 0, hidden.size(0));
    return at::addmm_out(logits, weights_[3], hidden, weights_[2].t());
  }

  void Count(const Tensor& loss, const Tensor& hits, const SparseBatch& batch) {
    sums_[0].add_(loss);
    sums_[1].add_(hits);
    targets_ += batch.starts.size(0);
  }

  // Counts the batch, and returns its summed loss.
  Tensor Score(const Tensor& logits, const SparseBatch& batch) {
    Tensor loss = AtLabels(logits.log_softmax(1), batch).dot(batch.shares).neg();
    const Tensor best = logits.argmax(1).index_select(0, batch.label_owners);
    Count(loss.detach(), best.eq(batch.labels).sum(), batch);
    return loss;
  }

  // The step has `count` samples, and its `first` micro-batch replaces the gradients.
  void Differentiate(const SparseBatch& batch, int64_t count, bool first, const PhaseMark& mark) {
    if (first) {
      for (const Tensor& weight : weights_) weight.mutable_grad().reset();
    }
    const auto compute = [&](const Tensors& /*inputs*/, bool /*again*/) { return Hidden(batch); };
    const Tensor hidden =
        spec_.recompute ? Recomputed(compute, {}, {weights_[0], weights_[1]}) : Hidden(batch);
    const Tensor loss = Score(Logits(hidden), batch).div(count);
    mark(StepPhase::kForward);
    loss.backward();
  }

  // Autograd would pass over the [batch, labels] matrix many more times, and allocate it as often.
  void DifferentiateInPlace(const SparseBatch& batch, int64_t count, bool first,
                            const PhaseMark& mark) {
    const at::NoGradGuard no_grad;
    Tensor hidden = Hidden(batch);
    Tensor errors = Logits(hidden);
    if (spec_.recompute) hidden.reset();
    const auto [maxima, best] = errors.max(1);
    const Tensor largest = maxima.index_select(0, batch.label_owners);
    const Tensor own = AtLabels(errors, batch);
    at::_softmax_out(errors, errors, 1, /*half_to_float=*/false);
    // A label's chance may underflow, but the largest cannot.
    const Tensor log_sums = largest.sub(errors.amax(1).log_().index_select(0, batch.label_owners));
    const Tensor hits = best.index_select(0, batch.label_owners).eq(batch.labels);
    Count(log_sums.sub(own).dot(batch.shares), hits.sum(), batch);
    mark(StepPhase::kForward);

    errors.view(-1).index_add_(0, batch.label_owners.mul(errors.size(1)).add_(batch.labels),
                               batch.shares, -1);
    if (spec_.recompute) hidden = Hidden(batch);
    if (first) {
      for (const int bias : {1, 3}) weights_[bias].grad().zero_();
      for (const Tensor& features : std::exchange(used_features_, {}))
        weights_[0].grad().index_fill_(0, features, 0);
    }
    weights_[2].grad().addmm_(errors.t(), hidden.div(count), /*beta=*/first ? 0 : 1);
    weights_[3].grad().add_(errors.sum(0).div_(count));
    const Tensor to_hidden = at::mm(errors, weights_[2]).mul_(hidden.gt(0)).div_(count);
    weights_[1].grad().add_(to_hidden.sum(0));
    used_features_.push_back(batch.features);
    weights_[0].grad().index_add_(
        0, batch.features,
        to_hidden.index_select(0, batch.feature_owners).mul_(batch.values.unsqueeze(1)));
  }

  Job job_;
  const Spec& spec_;
  Device& device_;
  Tensors weights_;  // The weight and bias of both layers.
  std::unique_ptr<Optimizer> optimizer_;
  Tensor logits_;
  Tensors used_features_;  // The only rows of the first gradient that are not zero.
  Tensor sums_;            // The sums of the losses and of the hits.
  double targets_ = 0;
  int64_t step_ = 0;
};

}  // namespace

std::unique_ptr<Engine> MakeSparseEngine(const Job& job, Device& device) {
  return std::make_unique<SparseEngine>(job, device);
}

}  // namespace trainbench::worker::libtorch
