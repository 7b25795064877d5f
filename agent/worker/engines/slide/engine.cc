#include "agent/worker/engines/slide/engine.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "agent/worker/engines/native/solo.h"
#include "agent/worker/engines/slide/hash_tables.h"
#include "agent/worker/engines/slide/rows.h"
#include "agent/worker/input/sparse.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/model/names.h"

namespace trainbench::worker::slide {
namespace {

using native::Floats;
using native::Padded;
using native::PartOf;
using native::Range;

// Each interval between rebuilds is so much longer than the one before.
constexpr double kRebuildGrowth = 1.1;

// One thread's memory.
struct alignas(64) Desk {
  HashTables::Searcher searcher;
  std::vector<int32_t> features, active, touched_inputs, touched_labels;
  std::vector<float> values;
  std::vector<bool> is_active;  // By label; false between samples.
  Floats logits, hidden_gradient;
  Tally tally;
};

// Biases are weights like any other: the first layer's are the row of one more feature, and the
// second's the column of one more hidden unit. Both are always 1.
class SlideEngine : public native::SoloEngine {
 public:
  explicit SlideEngine(const Job& job)
      : SoloEngine(job),
        job_(job),
        sampling_(job.model.sampling),
        parameters_(job.model.networks[0].parameters),
        features_(job.model.data.shape[0]),
        units_(parameters_[0].shape[0]),
        labels_(job.model.data.classes),
        active_(std::min(sampling_.active, labels_)),
        pool_(job.spec.threads),
        kernels_(native::AllowedKernels()),
        inputs_(features_ + 1, units_, kernels_),
        outputs_(labels_, units_ + 1, kernels_),
        tables_(sampling_, labels_, units_, job.spec.seed, kernels_),
        shuffled_(Random(job.spec.seed, Stream::kSampling, kShuffle).Permutation(labels_)),
        hidden_(std::max(job.schedule.GlobalBatch(), kernels_.panel) * outputs_.Columns()),
        buckets_(tables_.Tables() * job.schedule.GlobalBatch()) {
    for (int thread = 0; thread < pool_.Size(); ++thread) {
      desks_.push_back({.searcher = HashTables::Searcher(tables_),
                        .is_active = std::vector<bool>(labels_),
                        .logits = Floats(labels_),
                        .hidden_gradient = Floats(outputs_.Columns())});
    }
    LoadWeights();
  }

  std::vector<std::string> Describe(Started& started) const override {
    const bool tf32 = job_.spec.precision == "tf32";
    started.precision = tf32 ? "fp32" : job_.spec.precision;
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
    const native::UpdateRule rule(job_.model.optimizer, ++step_);
    pool_.Run([&](int thread) {
      inputs_.Update(rule, desks_[thread].touched_inputs);
      outputs_.Update(rule, desks_[thread].touched_labels);
    });
  }

  // A loss among the active labels is no estimate of the real one. So the tally has no targets,
  // and serves only to show divergence.
  Tally TakeTally() override { return {.loss = TakeTallies().loss}; }

  // With the full softmax, for a panel of samples at a time.
  Tally Evaluate() override {
    const Samples& samples = job_.data.test;
    const int64_t panel = kernels_.panel, pitch = Padded(labels_) + native::kLine;
    test_logits_.Reserve(panel * pitch);
    for (int64_t first = 0; first < samples.Count(); first += panel) {
      const int64_t count = std::min(panel, samples.Count() - first);
      for (int64_t i = 0; i < count; ++i) {
        ComputeHidden(desks_[0], SparseSampleOf(samples, first + i), Hidden(i));
      }
      pool_.Split(labels_, native::kLine,
                  [&](Range labels) { ComputeLogits(labels, count, pitch); });
      pool_.Run([&](int thread) {
        const Range part = PartOf(count, thread, pool_.Size());
        for (int64_t i = part.first; i < part.end; ++i) {
          Score(SparseSampleOf(samples, first + i).labels, test_logits_.Data() + i * pitch,
                desks_[thread].tally);
        }
      });
      NoteProgress();
    }
    return TakeTallies();
  }

  WeightsDigest Digest() override {
    WeightsDigest digest;
    for (size_t i = 0; i < parameters_.size(); ++i) native::AddToDigest(ValuesOf(i), digest);
    return digest;
  }

  void SaveRecords() override { Save("final"); }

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
      const std::vector<float> values = native::InitialValues(job_, i);
      ForEachWeight(i, [&](int64_t index, float& weight) { weight = values[index]; });
    }
    Save("initial");
  }

  std::vector<float> ValuesOf(size_t parameter) const {
    std::vector<float> values(model::Elements(parameters_[parameter].shape));
    ForEachWeight(parameter, [&](int64_t index, float weight) { values[index] = weight; });
    return values;
  }

  void Save(const std::string& kind) const {
    const native::Records files(job_.spec);
    for (size_t i = 0; i < parameters_.size() && files.Wants(kind); ++i) {
      files.Save(kind, parameters_[i].name, parameters_[i].shape, ValuesOf(i));
    }
  }

  void ListFeatures(Desk& desk, const SparseSample& sample) const {
    desk.features.assign(sample.features.begin(), sample.features.end());
    desk.values.assign(sample.values.begin(), sample.values.end());
    desk.features.push_back(features_);
    desk.values.push_back(1);
  }

  void ComputeHidden(Desk& desk, const SparseSample& sample, float* hidden) const {
    ListFeatures(desk, sample);
    std::fill_n(hidden, outputs_.Columns(), 0.0F);
    kernels_.gather_rows(inputs_.Chosen(desk.features), desk.values.data(), hidden);
    kernels_.activate(kRelu, hidden, inputs_.Columns(), hidden);
    hidden[units_] = 1;
  }

  void AddGradients(int thread, std::span<const int64_t> rows) {
    Desk& desk = desks_[thread];
    const int64_t batch = rows.size();
    const Range part = PartOf(batch, thread, pool_.Size());
    const auto sample = [&](int64_t i) { return SparseSampleOf(job_.data.train, rows[i]); };
    for (int64_t i = part.first; i < part.end; ++i) ComputeHidden(desk, sample(i), Hidden(i));
    tables_.Hash(desk.searcher, {Hidden(part.first), part.Count(), outputs_.Columns()},
                 buckets_.data() + part.first, batch);
    // The thread's samples share their random labels, whose rows then stay in its cache.
    const int64_t top_up = Random(job_.spec.seed, Stream::kSampling, kTopUps)
                               .Below(step_ * pool_.Size() + thread, labels_);
    for (int64_t i = part.first; i < part.end; ++i) {
      const SparseSample own = sample(i);
      desk.active.assign(own.labels.begin(), own.labels.end());
      tables_.Find(desk.searcher, buckets_.data() + i, batch, active_, desk.active);
      TopUp(desk, top_up);
      Differentiate(desk, own, Hidden(i), 1.0F / batch);
    }
  }

  void TopUp(Desk& desk, int64_t from) const {
    const size_t chosen = desk.active.size();
    for (const int32_t label : desk.active) desk.is_active[label] = true;
    for (; std::ssize(desk.active) < active_; from = from + 1 < labels_ ? from + 1 : 0) {
      if (!desk.is_active[shuffled_[from]]) desk.active.push_back(shuffled_[from]);
    }
    for (size_t i = 0; i < chosen; ++i) desk.is_active[desk.active[i]] = false;
  }

  // The softmax is over the active labels, of which the sample's own come first.
  void Differentiate(Desk& desk, const SparseSample& sample, const float* hidden, float scale) {
    float *const logits = desk.logits.Data(), *const gradient = desk.hidden_gradient.Data();
    const native::ChosenRows active = outputs_.Chosen(desk.active);
    const int64_t count = desk.active.size();
    kernels_.dot_rows(active, hidden, logits);
    const native::Exponentials powers = kernels_.exponentiate(logits, count);
    desk.tally.loss += std::log(powers.sum);
    kernels_.add_scaled(logits, scale / powers.sum, nullptr, false, Padded(count), logits);
    for (size_t i = 0; i < sample.labels.size(); ++i) logits[i] -= scale / sample.labels.size();

    desk.hidden_gradient.Zero();
    kernels_.gather_rows(active, logits, gradient);
    outputs_.AddGradients(desk.active, logits, hidden, desk.touched_labels);
    gradient[units_] = 0;
    kernels_.activate_backward(kRelu, nullptr, hidden, gradient, nullptr, inputs_.Columns(),
                               gradient);
    ListFeatures(desk, sample);
    inputs_.AddGradients(desk.features, desk.values.data(), gradient, desk.touched_inputs);
  }

  // Of these labels, for the first `count` hidden vectors.
  void ComputeLogits(Range labels, int64_t count, int64_t pitch) const {
    constexpr int64_t kLabelsAtOnce = 48;
    const int64_t panel = kernels_.panel, width = units_ + 1;
    const Floats transposed(width * panel), sums(kLabelsAtOnce * panel);
    kernels_.transpose(Hidden(0), {count, width, outputs_.Columns()}, transposed.Data(), panel);
    const std::vector<native::Segment> segments = SegmentsOf(width, panel);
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
    const native::Exponentials powers = kernels_.exponentiate(logits, labels_);
    tally.loss += powers.largest + std::log(powers.sum);
    tally.correct += std::ranges::count(labels, powers.first_largest);
    ++tally.targets;
  }

  Tally TakeTallies() {
    Tally sum;
    for (Desk& desk : desks_) sum.Add(std::exchange(desk.tally, {}));
    return sum;
  }

  static constexpr model::Activation kRelu{model::Function::kRelu};

  Job job_;
  const model::Sampling& sampling_;
  const std::vector<model::Parameter>& parameters_;  // Weight and bias of both layers.
  int64_t features_, units_, labels_, active_;
  native::ThreadPool pool_;
  native::Kernels kernels_;
  Rows inputs_;   // By feature.
  Rows outputs_;  // By label.
  HashTables tables_;
  std::vector<int64_t> shuffled_;  // All labels.
  Floats hidden_;                  // By sample of the batch.
  std::vector<uint32_t> buckets_;  // By table and sample.
  Floats test_logits_;
  std::vector<Desk> desks_;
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
