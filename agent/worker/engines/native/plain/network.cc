#include <algorithm>
#include <cmath>
#include <ranges>

#include "agent/worker/engines/native/loss.h"
#include "agent/worker/engines/native/plain/backend.h"
#include "agent/worker/engines/native/plain/gradients.h"
#include "agent/worker/failure.h"
#include "agent/worker/operators.h"

namespace trainbench::worker::native {
namespace {

using model::Elements;

// Convolutions unfold as many samples at once as fit in so many values, and at least one.
constexpr int64_t kUnfoldedValues = 1 << 24;

int64_t UnfoldedValues(const Node& node, const model::Conv& conv) {
  return node.in_shape[0] * conv.kernel * conv.kernel * node.op->shape[1] * node.op->shape[2];
}

// Each row of `in` times the transposed weight [units, width]. Read column by column, a matrix is
// its own transpose, so this is weight * in.
Gemm Linear(Factor in, int64_t rows, const float* weight, int64_t units, int64_t width, float* out,
            int64_t out_pitch) {
  return {units, rows, width, {weight, width, 0, true}, in, out, out_pitch};
}

class PlainNetwork : public Network {
 public:
  PlainNetwork(const Setup& setup, Backend& backend)
      : setup_(setup), backend_(backend), nodes_(setup.description.operators.size()) {
    for (const model::Parameter& parameter : setup.description.parameters) {
      weights.push_back(std::make_unique<Weights>(parameter, Packing{}, setup.optimizer));
    }
    for (size_t i = 0; i < nodes_.size(); ++i) Connect(nodes_[i], setup.description.operators[i]);
    PlanMemory();
  }

  void Prepare() override {
    for (Node& node : nodes_) {
      node.shared.clear();
      for (const Weights* own : node.weights) {
        node.shared.push_back(backend_.Share(own->Data(), own->Count()));
      }
      if (const Statistics* kept = node.statistics) {
        node.shared.push_back(backend_.Share(kept->running_mean.Data(), kept->channels));
        node.shared.push_back(backend_.Share(kept->running_variance.Data(), kept->channels));
      }
    }
  }

  void Feed(const Samples& samples, std::span<const int64_t> rows) override {
    batch_ = rows.size();
    const Array& inputs = samples.inputs;
    gathered_.resize(batch_ * inputs.RowBytes());
    inputs.Gather(rows, gathered_.data());
    float* const values = nodes_[0].output.values;
    if (inputs.type == Type::kFloat) {
      return backend_.Upload(gathered_.data(), gathered_.size(), values);
    }
    backend_.Upload(gathered_.data(), gathered_.size(), scratch_);
    const Normalisation normal(setup_.model.data);
    backend_.Map(
        DecodeElement{reinterpret_cast<const uint8_t*>(scratch_), inputs.shape[3],
                      inputs.shape[1] * inputs.shape[2], normal.scale, normal.shift, values},
        gathered_.size());
  }

  void Forward(bool training) override {
    for (Node& node : nodes_ | std::views::drop(1)) {
      node.measured = training && node.statistics && MeasureStatistics(node);
      std::visit([&](const auto& operation) { Compute(operation, node); }, node.op->operation);
    }
  }

  Tally Score(const Samples& samples, std::span<const int64_t> rows, bool /*training*/,
              const PhaseMark& /*mark*/) override {
    const Value& last = nodes_.back().output;
    const int64_t width = Elements(nodes_.back().op->shape);
    return ScoreOutput(setup_,
                       {last.values, nodes_[0].output.values, last.gradient, batch_, width, width},
                       samples, rows);
  }

  void Backward() override {
    for (const auto& own : weights) own->Gradient().Zero();
    for (const Node& node : std::span(nodes_).first(nodes_.size() - 1)) {
      if (node.output.gradient) std::fill_n(node.output.gradient, Count(node), 0.0F);
    }
    for (const Node& node : nodes_ | std::views::reverse) {
      if (node.output.gradient) AddGradients(node, batch_, setup_.pool);
    }
  }

  std::vector<float> ResultValues() override {
    std::vector<float> values(Count(nodes_.back()));
    backend_.Download(nodes_.back().output.values, values.size() * sizeof(float), values.data());
    return values;
  }

 private:
  void Connect(Node& node, const model::Operator& op) {
    node.op = &op;
    for (const int input : op.inputs) node.inputs.push_back(&nodes_[input].output);
    if (!op.inputs.empty()) node.in_shape = nodes_[op.inputs[0]].op->shape;
    for (const int index : op.parameters) node.weights.push_back(weights[index].get());
    if (As<model::BatchNorm>(op)) {
      node.statistics = statistics.emplace_back(std::make_unique<Statistics>(op.shape[0])).get();
    }
  }

  void PlanMemory() {
    const int end = nodes_.size();
    std::vector<int> last_use(end, end);
    std::vector<bool> learns(end);
    scratch_size_ = Elements(setup_.model.data.shape) * setup_.capacity;
    for (int i = 0; i < end; ++i) {
      const model::Operator& op = *nodes_[i].op;
      learns[i] = !op.parameters.empty();
      for (const int input : op.inputs) {
        if (!setup_.optimizer) last_use[input] = i;
        if (learns[input]) learns[i] = true;
      }
      if (const auto* conv = As<model::Conv>(op)) {
        const int64_t each = UnfoldedValues(nodes_[i], *conv);
        scratch_size_ =
            std::max({scratch_size_, each, std::min(kUnfoldedValues, each * setup_.capacity)});
      }
    }
    MemoryPlan plan;
    plan.Add(scratch_, scratch_size_, 0, end);
    for (int i = 0; i < end; ++i) {
      const int64_t count = Elements(nodes_[i].op->shape) * setup_.capacity;
      plan.Add(nodes_[i].output.values, count, i, last_use[i]);
      if (setup_.optimizer && learns[i]) plan.Add(nodes_[i].output.gradient, count, 0, end);
    }
    plan.Assign(backend_.Allocate(plan.Size()));
  }

  int64_t Count(const Node& node) const { return batch_ * Elements(node.op->shape); }
  static const float* In(const Node& node) { return node.inputs[0]->values; }
  static Sliding WindowOf(const Node& node) { return SlidingOf(*node.op, node.in_shape); }

  // Returns false if each channel has only one value, which has no variance.
  bool MeasureStatistics(const Node& node) {
    const int64_t channels = node.op->shape[0], pixels = Elements(node.op->shape) / channels;
    const int64_t count = batch_ * pixels;
    if (count == 1) return false;
    setup_.pool.ForEach(channels, [&](int64_t channel) {
      const auto value = [&](int64_t i) -> double {
        return In(node)[(i / pixels * channels + channel) * pixels + i % pixels];
      };
      double mean = 0, variance = 0;
      for (int64_t i = 0; i < count; ++i) mean += value(i) / count;
      for (int64_t i = 0; i < count; ++i) variance += std::pow(value(i) - mean, 2) / count;
      node.statistics->Measure(channel, mean, variance, count,
                               As<model::BatchNorm>(*node.op)->momentum);
    });
    return true;
  }

  void Compute(const model::Dense& dense, const Node& node) {
    const int64_t width = node.in_shape.back(), units = dense.units;
    float* const out = node.output.values;
    backend_.Multiply(
        Linear({In(node), width}, Count(node) / units, node.shared[0], units, width, out, units));
    if (dense.bias) backend_.Map(BiasElement{node.shared[1], units, 1, out}, Count(node));
  }

  void Compute(const model::Conv& conv, const Node& node) {
    const Sliding window = WindowOf(node);
    const int64_t each = UnfoldedValues(node, conv), pixels = window.OutPixels();
    const int64_t depth = each / pixels, at_once = scratch_size_ / each;
    float* const out = node.output.values;
    for (int64_t first = 0; first < batch_; first += at_once) {
      const int64_t samples = std::min(at_once, batch_ - first);
      backend_.Map(UnfoldElement{In(node) + first * Elements(node.in_shape), window, scratch_},
                   samples * each);
      backend_.Multiply({.m = pixels,
                         .n = conv.filters,
                         .k = depth,
                         .a = {scratch_, pixels, each},
                         .b = {node.shared[0], depth},
                         .c = out + first * conv.filters * pixels,
                         .c_pitch = pixels,
                         .c_stride = conv.filters * pixels,
                         .products = samples});
    }
    if (conv.bias)
      backend_.Map(BiasElement{node.shared[1], conv.filters, pixels, out}, Count(node));
  }

  void Compute(const model::Recurrent& recurrent, const Node& node) {
    const int64_t steps = node.in_shape[0], width = node.in_shape[1], units = recurrent.units;
    const int64_t pitch = steps * units;
    float* states = node.output.values;
    backend_.Multiply(
        Linear({In(node), width}, batch_ * steps, node.shared[0], units, width, states, units));
    for (int64_t step = 0; step < steps; ++step, states += units) {
      if (step > 0) {
        Gemm feedback =
            Linear({states - units, pitch}, batch_, node.shared[1], units, units, states, pitch);
        feedback.add = true;
        backend_.Multiply(feedback);
      }
      backend_.Map(RecurrenceElement{node.shared[2], node.shared[3], units, pitch, states},
                   batch_ * units);
    }
  }

  void Compute(const model::BatchNorm& norm, const Node& node) {
    const int64_t channels = node.op->shape[0];
    const float* mean = node.measured ? node.statistics->mean.Data() : node.shared[2];
    const float* variance = node.measured ? node.statistics->variance.Data() : node.shared[3];
    backend_.Map(BatchNormElement{In(node), node.shared[0], node.shared[1], mean, variance,
                                  channels, Elements(node.op->shape) / channels,
                                  static_cast<float>(norm.epsilon), node.output.values},
                 Count(node));
  }

  void Compute(const model::Activation& function, const Node& node) {
    backend_.Map(ActivationElement{In(node), function, node.output.values}, Count(node));
  }

  void Compute(const model::MaxPool& /*pool*/, const Node& node) {
    backend_.Map(MaxPoolElement{In(node), WindowOf(node), node.output.values}, Count(node));
  }

  void Compute(const model::OneOf<model::AvgPool, model::AdaptiveAvgPool> auto& /*pool*/,
               const Node& node) {
    backend_.Map(AveragePoolElement{In(node), WindowOf(node), node.output.values}, Count(node));
  }

  void Compute(const model::Add& /*add*/, const Node& node) {
    backend_.Map(AddElement{In(node), node.inputs[1]->values, node.output.values}, Count(node));
  }

  void Compute(const model::Select& select, const Node& node) {
    const int64_t count = Elements(node.op->shape);
    backend_.Map(CopyElement{In(node) + select.step * count, count, Elements(node.in_shape),
                             node.output.values},
                 Count(node));
  }

  void Compute(const model::Reshape& /*reshape*/, const Node& node) {
    Compute(model::Select{}, node);
  }

  // model::Refusal keeps all other layers away.
  template <typename Other>
    requires(!model::InNative<Other>)
  void Compute(const Other& /*other*/, const Node& node) {
    throw Failure(Reason::kEngineError, "the plain loops cannot compute " + node.op->name, "");
  }

  Setup setup_;
  Backend& backend_;
  std::vector<Node> nodes_;
  std::vector<std::byte> gathered_;
  float* scratch_ = nullptr;
  int64_t scratch_size_ = 0;
  int64_t batch_ = 0;
};

}  // namespace

std::unique_ptr<Network> MakePlainNetwork(const Setup& setup, Backend& backend) {
  return std::make_unique<PlainNetwork>(setup, backend);
}

}  // namespace trainbench::worker::native
