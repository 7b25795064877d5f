#include <algorithm>
#include <cmath>
#include <utility>

#include "agent/worker/engines/engines.h"
#include "agent/worker/engines/native/solo.h"
#include "agent/worker/engines/slide/hash_tables.h"
#include "agent/worker/engines/slide/rows.h"
#include "agent/worker/input/sparse.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/model/names.h"

namespace trainbench::worker::slide {
namespace {

// Each interval between rebuilds is so much longer than the one before.
constexpr double kRebuildGrowth = 1.1;

// One thread's memory.
struct alignas(64) Scratch {
  HashTables::Searcher searcher;
  std::vector<int32_t> features, active, touched_inputs, touched_labels;
  std::vector<float> values;
  std::vector<bool> is_active;  // It has a flag for each label, all false between samples.
  Floats logits, hidden_gradient;
  Tally tally;
};

// Biases are weights like any other: the first layer's are the row of one more feature, and the
// second's the column of one more hidden unit. Both are always 1.
class SlideEngine : public native::SoloEngine {
 public:
  explicit SlideEngine(const Job& job)
      : SoloEngine(job),
        sampling_(job.model.sampling),
        features_(job.model.data.shape[0]),
        units_(parameters_[0].shape[0]),
        labels_(job.model.data.classes),
        active_(std::min(sampling_.active, labels_)),
        pool_(job.spec.threads),
        kernels_(AllowedKernels()),
        inputs_(features_ + 1, units_, kernels_),
        outputs_(labels_, units_ + 1, kernels_),
        tables_(sampling_, labels_, units_, job.spec.seed, kernels_),
        shuffled_(Random(job.spec.seed, Stream::kSampling, kShuffle).Permutation(labels_)),
        hidden_(std::max(job.schedule.GlobalBatch(), kernels_.panel) * outputs_.Columns()),
        buckets_(tables_.Tables() * job.schedule.GlobalBatch()) {
    for (int thread = 0; thread < pool_.Size(); ++thread) {
      scratchs_.push_back({.searcher = HashTables::Searcher(tables_),
                           .is_active = std::vector<bool>(labels_),
                           .logits = Floats(labels_),
                           .hidden_gradient = Floats(outputs_.Columns())});
    }
    LoadWeights();
  }

  std::vector<std::string> Describe(Started& started) const override {
    const bool tf32 = job_.spec.precision == Precision::kTf32;
    started.precision = Name(tf32 ? Precision::kFp32 : job_.spec.precision);
    started.environment["threads"] = Concat(pool_.Size());
    started.environment["vector_bits"] = Concat(kernels_.bits);
    started.optimisations = {Concat(kernels_.name, " kernels"),
                             Concat(active_, " active labels of ", labels_),
                             Concat(sampling_.tables, " tables of ", sampling_.hashes, " ",
                                    Name(sampling_.hash), " hashes"),
                             "gradients added without locks"};
    if (job_.spec.length.until_accuracy > 0) return {};
    return {
        "slide trains only the active labels, so its samples per second do not compare with other "
        "engines'; compare the times of --until-accuracy"};
  }

  void Reset() override {
    if (step_ > 0) LoadWeights();
    step_ = next_rebuild_ = 0;
    rebuild_interval_ = sampling_.rebuild;
    TakeTally();
    job_.schedule.Order(0);
  }

  void Step() override {
    if (step_ == next_rebuild_) {
      tables_.Rebuild({outputs_.Row(0), labels_, outputs_.Pitch()}, pool_);
      next_rebuild_ += std::llround(rebuild_interval_);
      rebuild_interval_ *= kRebuildGrowth;
    }
    const std::span<const int64_t> rows = job_.schedule.Rows(step_, job_.schedule.ShareOf(step_));
    pool_.Run([&](int thread) { AddGradients(thread, rows); });
    const UpdateRule rule(job_.model.optimizer, ++step_);
    pool_.Run([&](int thread) {
      inputs_.Update(rule, scratchs_[thread].touched_inputs);
      outputs_.Update(rule, scratchs_[thread].touched_labels);
    });
  }

  // A loss among the active labels is no estimate of the real one. So the tally has no targets,
  // and serves only to show divergence.
  Tally TakeTally() override { return {.loss = TakeTallies().loss}; }

  // It uses the full softmax, for a panel of samples at a time.
  Tally Evaluate() override {
    const Samples& samples = job_.data.test;
    const int64_t panel = kernels_.panel, pitch = Padded(labels_) + kLine;
    test_logits_.Reserve(panel * pitch);
    for (int64_t first = 0; first < samples.Count(); first += panel) {
      const int64_t count = std::min(panel, samples.Count() - first);
      for (int64_t i = 0; i < count; ++i) {
        ComputeHidden(scratchs_[0], SparseSampleOf(samples, first + i), Hidden(i));
      }
      pool_.Split(labels_, kLine, [&](Range labels) { ComputeLogits(labels, count, pitch); });
      pool_.Run([&](int thread) {
        const Range part = PartOf(count, thread, pool_.Size());
        for (int64_t i = part.first; i < part.end; ++i) {
          Score(SparseSampleOf(samples, first + i).labels, test_logits_.Data() + i * pitch,
                scratchs_[thread].tally);
        }
      });
      NoteProgress();
    }
    return TakeTallies();
  }

 private:
  // Substreams of Stream::kSampling, far above those of the hash functions.
  static constexpr uint32_t kShuffle = 1 << 30, kTopUps = kShuffle + 1;

  float* Hidden(int64_t sample) const { return hidden_.Data() + sample * outputs_.Columns(); }

  // Calls visit(PyTorch's index, our value) for all of a parameter.
  template <typename Visit>
  void ForEachWeight(size_t parameter, Visit visit) const {
    const bool bias = parameter % 2 == 1;
    if (parameter < 2) {
      for (int64_t row = bias ? features_ : 0; row < features_ + bias; ++row) {
        for (int64_t unit = 0; unit < units_; ++unit) {
          visit(bias ? unit : unit * features_ + row, inputs_.Row(row)[unit]);
        }
      }
      return;
    }
    for (int64_t label = 0; label < labels_; ++label) {
      for (int64_t unit = bias ? units_ : 0; unit < units_ + bias; ++unit) {
        visit(bias ? label : label * units_ + unit, outputs_.Row(label)[unit]);
      }
    }
  }

  void LoadWeights() {
    inputs_.Zero();
    outputs_.Zero();
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Array initial = InitialValues(job_, 0, i);
      const std::span<const float> values = initial.AsFloats();
      ForEachWeight(i, [&](int64_t index, float& weight) { weight = values[index]; });
    }
  }

  std::vector<float> ValuesOf(size_t parameter) const override {
    std::vector<float> values(model::Elements(parameters_[parameter].shape));
    ForEachWeight(parameter, [&](int64_t index, float weight) { values[index] = weight; });
    return values;
  }

  void ListFeatures(Scratch& scratch, const SparseSample& sample) const {
    scratch.features.assign(sample.features.begin(), sample.features.end());
    scratch.values.assign(sample.values.begin(), sample.values.end());
    scratch.features.push_back(features_);
    scratch.values.push_back(1);
  }

  void ComputeHidden(Scratch& scratch, const SparseSample& sample, float* hidden) const {
    ListFeatures(scratch, sample);
    std::fill_n(hidden, outputs_.Columns(), 0.0F);
    kernels_.gather_rows(inputs_.Chosen(scratch.features), scratch.values.data(), hidden);
    kernels_.activate(kRelu, hidden, inputs_.Columns(), hidden);
    hidden[units_] = 1;
  }

  void AddGradients(int thread, std::span<const int64_t> rows) {
    Scratch& scratch = scratchs_[thread];
    const int64_t batch = rows.size();
    const Range part = PartOf(batch, thread, pool_.Size());
    const auto sample = [&](int64_t i) { return SparseSampleOf(job_.data.train, rows[i]); };
    for (int64_t i = part.first; i < part.end; ++i) ComputeHidden(scratch, sample(i), Hidden(i));
    tables_.Hash(scratch.searcher, {Hidden(part.first), part.Count(), outputs_.Columns()},
                 buckets_.data() + part.first, batch);
    // The thread's samples share their random labels, whose rows then stay in its cache.
    const int64_t top_up = Random(job_.spec.seed, Stream::kSampling, kTopUps)
                               .Below(step_ * pool_.Size() + thread, labels_);
    for (int64_t i = part.first; i < part.end; ++i) {
      const SparseSample own = sample(i);
      scratch.active.assign(own.labels.begin(), own.labels.end());
      tables_.Find(scratch.searcher, buckets_.data() + i, batch, active_, scratch.active);
      TopUp(scratch, top_up);
      Differentiate(scratch, own, Hidden(i), 1.0F / batch);
    }
  }

  void TopUp(Scratch& scratch, int64_t from) const {
    const size_t chosen = scratch.active.size();
    for (const int32_t label : scratch.active) scratch.is_active[label] = true;
    for (; std::ssize(scratch.active) < active_; from = from + 1 < labels_ ? from + 1 : 0) {
      if (!scratch.is_active[shuffled_[from]]) scratch.active.push_back(shuffled_[from]);
    }
    for (size_t i = 0; i < chosen; ++i) scratch.is_active[scratch.active[i]] = false;
  }

  // The softmax is over the active labels, of which the sample's own come first.
  void Differentiate(Scratch& scratch, const SparseSample& sample, const float* hidden,
                     float scale) {
    float *const logits = scratch.logits.Data(), *const gradient = scratch.hidden_gradient.Data();
    const ChosenRows active = outputs_.Chosen(scratch.active);
    const int64_t count = scratch.active.size();
    kernels_.dot_rows(active, hidden, logits);
    const Exponentials powers = kernels_.exponentiate(logits, count);
    scratch.tally.loss += std::log(powers.sum);
    kernels_.add_scaled(logits, scale / powers.sum, nullptr, false, Padded(count), logits);
    for (size_t i = 0; i < sample.labels.size(); ++i) logits[i] -= scale / sample.labels.size();

    scratch.hidden_gradient.Zero();
    kernels_.gather_rows(active, logits, gradient);
    outputs_.AddGradients(scratch.active, logits, hidden, scratch.touched_labels);
    gradient[units_] = 0;
    kernels_.activate_backward(kRelu, nullptr, hidden, gradient, nullptr, inputs_.Columns(),
                               gradient);
    ListFeatures(scratch, sample);
    inputs_.AddGradients(scratch.features, scratch.values.data(), gradient, scratch.touched_inputs);
  }

  // Computes the logits of these labels for the first `count` hidden vectors.
  void ComputeLogits(Range labels, int64_t count, int64_t pitch) const {
    constexpr int64_t kLabelsAtOnce = 48;
    const int64_t panel = kernels_.panel, width = units_ + 1;
    const Floats transposed(width * panel), sums(kLabelsAtOnce * panel);
    kernels_.transpose(Hidden(0), {count, width, outputs_.Columns()}, transposed.Data(), panel);
    const std::vector<Segment> segments = SegmentsOf(width, panel);
    for (int64_t first = labels.first; first < labels.end; first += kLabelsAtOnce) {
      const int64_t rows = std::min(kLabelsAtOnce, labels.end - first);
      kernels_.multiply({.rows = rows,
                         .columns = panel,
                         .segments = segments,
                         .a = outputs_.Row(first),
                         .a_row = outputs_.Pitch(),
                         .a_step = 1,
                         .b = transposed.Data(),
                         .b_step = panel,
                         .c = sums.Data(),
                         .c_row = panel});
      kernels_.transpose(sums.Data(), {rows, count, panel}, test_logits_.Data() + first, pitch);
    }
  }

  void Score(std::span<const int64_t> labels, float* logits, Tally& tally) const {
    for (const int64_t label : labels) tally.loss -= double{logits[label]} / labels.size();
    const Exponentials powers = kernels_.exponentiate(logits, labels_);
    tally.loss += powers.largest + std::log(powers.sum);
    tally.correct += std::ranges::count(labels, powers.first_largest);
    ++tally.targets;
  }

  Tally TakeTallies() {
    Tally sum;
    for (Scratch& scratch : scratchs_) sum.Add(std::exchange(scratch.tally, {}));
    return sum;
  }

  static constexpr model::Activation kRelu{model::Function::kRelu};

  const model::Sampling& sampling_;
  int64_t features_, units_, labels_, active_;
  ThreadPool pool_;
  Kernels kernels_;
  Rows inputs_;   // It has a row for each feature.
  Rows outputs_;  // It has a row for each label.
  HashTables tables_;
  std::vector<int64_t> shuffled_;  // All labels.
  Floats hidden_;                  // It has a row for each sample of the batch.
  std::vector<uint32_t> buckets_;  // It is indexed by table and sample.
  Floats test_logits_;
  std::vector<Scratch> scratchs_;
  int64_t step_ = 0;
  int64_t next_rebuild_ = 0;
  double rebuild_interval_ = sampling_.rebuild;
};

}  // namespace

std::unique_ptr<Framework> Open(const Spec& spec) {
  return native::OpenSolo(spec, [](const Job& job) -> std::unique_ptr<Engine> {
    return std::make_unique<SlideEngine>(job);
  });
}

}  // namespace trainbench::worker::slide
