#include <algorithm>
#include <deque>
#include <map>
#include <ranges>

#include "agent/worker/engines/native/loss.h"
#include "agent/worker/engines/native/tuned/layer.h"
#include "agent/worker/events.h"
#include "agent/worker/operators.h"
#include "common/base/ranges.h"

namespace trainbench::worker::native {

Tensor::Tensor(const model::Shape& shape)
    : is_image(shape.size() == 3),
      channels(is_image ? shape[0] : shape.back()),
      height(is_image ? shape[1] : 1),
      width(is_image            ? shape[2]
            : shape.size() == 2 ? shape[0]
                                : 1),
      // Rows that are a large power of two apart would compete for a few sets of the cache.
      pitch(Padded(channels) + (Padded(channels) % 256 == 0 ? kLine : 0)) {}

Weights* LayerContext::AddWeights(const model::Operator& op, size_t number, Packing packing) {
  if (number >= op.parameters.size()) return nullptr;
  const int index = op.parameters[number];
  network.weights[index] =
      std::make_unique<Weights>(setup.description.parameters[index], packing, setup.optimizer);
  return network.weights[index].get();
}

void LayerContext::Reserve(Floats Workspace::* array, int64_t count) {
  for (Workspace& workspace : workspaces) (workspace.*array).Reserve(count);
}

void Layer::UndoRelu(Range rows) const {
  float* const gradient = out_.gradient + rows.first * out_.pitch;
  kernels_.activate_backward({model::Function::kRelu}, nullptr,
                             out_.values + rows.first * out_.pitch, gradient, nullptr,
                             rows.Count() * out_.pitch, gradient);
}

namespace {

// A tensor that stored samples are decoded into, whatever shape they are given.
class InputBuffer {
 public:
  // `conv` is the tensor's only reader, if that is a convolution.
  InputBuffer(const Setup& setup, const model::Shape& shape, const model::Conv* conv)
      : tensor(shape), inner_(shape), normal_(setup.model.data) {
    if (conv && tensor.channels < kLine / 2) {
      tensor.thin = true;
      tensor.pitch = tensor.channels;
      tensor.border = conv->pad;
      tensor.height += 2 * conv->pad;
      tensor.width += 2 * conv->pad;
    }
    values_.Reserve(tensor.Pixels() * setup.capacity * tensor.pitch);
    tensor.values = values_.Data();
    starts_.reserve(setup.capacity);
  }

  void Fill(const Array& stored, std::span<const int64_t> rows, ThreadPool& pool) {
    if (tensor.border > 0 && rows.size() != starts_.size()) values_.Zero();  // The border moves.
    starts_.clear();
    const int64_t row_bytes = stored.RowBytes();
    for (const int64_t row : rows) starts_.push_back(stored.values.get() + row * row_bytes);
    if (sources_.empty()) FindSources(stored);
    pool.Split(inner_.Pixels() * std::ssize(rows), 1, [&](Range part) {
      if (stored.type == Type::kByte) return Decode<uint8_t>(part);
      Decode<float>(part);
    });
  }

  Tensor tensor;

 private:
  void FindSources(const Array& stored) {
    const int64_t colours = stored.type == Type::kByte ? stored.shape[3] : 1;
    const int64_t plane = inner_.Pixels() * inner_.channels / colours;
    for (int64_t pixel = 0; pixel < inner_.Pixels(); ++pixel) {
      for (int64_t channel = 0; channel < inner_.channels; ++channel) {
        const int64_t index = inner_.PlainIndex(pixel, channel);
        sources_.push_back(index % plane * colours + index / plane);
      }
    }
    in_order_ = std::ranges::is_sorted(sources_);
  }

  template <typename Stored>
  void Decode(Range rows) const {
    const int64_t batch = starts_.size(), channels = inner_.channels, pitch = tensor.pitch;
    const float scale = normal_.scale, shift = normal_.shift;
    const auto decode = [=](Stored value) {
      return std::is_same_v<Stored, float> ? value : value * scale + shift;
    };
    for (int64_t pixel = rows.first / batch; pixel * batch < rows.end; ++pixel) {
      const int64_t y = pixel / inner_.width + tensor.border,
                    x = pixel % inner_.width + tensor.border;
      float* const out = tensor.values + (y * tensor.width + x) * batch * pitch;
      const int64_t first = std::max<int64_t>(0, rows.first - pixel * batch);
      const int64_t end = std::min(batch, rows.end - pixel * batch);
      const auto sample = [&](int64_t i) { return reinterpret_cast<const Stored*>(starts_[i]); };
      if (in_order_ && channels >= kLine) {
        for (int64_t i = first; i < end; ++i) {
          const Stored* from = sample(i) + pixel * channels;
          std::transform(from, from + channels, out + i * pitch, decode);
        }
        continue;
      }
      for (int64_t channel = 0; channel < channels; ++channel) {
        const int64_t source = sources_[pixel * channels + channel];
        for (int64_t i = first; i < end; ++i) out[i * pitch + channel] = decode(sample(i)[source]);
      }
    }
  }

  Tensor inner_;  // The same tensor without its border.
  Normalisation normal_;
  Floats values_;
  std::vector<const std::byte*> starts_;  // Where each sample of the batch is stored.
  std::vector<int64_t> sources_;          // Offsets in a sample, by pixel and channel.
  bool in_order_ = false;
};

class TunedNetwork : public Network {
 public:
  TunedNetwork(const Setup& setup, const Kernels& kernels)
      : setup_(setup),
        operators_(setup.description.operators),
        context_{setup_, kernels, *this, std::vector<Workspace>(setup.pool.Size())},
        tensor_of_(operators_.size()) {
    weights.resize(setup.description.parameters.size());
    const bool reconstructs = setup.model.objective == model::Objective::kReconstruct;
    // The buffers give samples whichever shape is wanted, so reshapes at the ends take no time.
    int first = 0, last = std::ssize(operators_) - 1;
    while (Next<model::Reshape>(first)) ++first;
    if (reconstructs && As<model::Reshape>(operators_[last])) last = operators_[last].inputs[0];
    InputBuffer& input =
        buffers_.emplace_back(setup_, operators_[first].shape, Next<model::Conv>(first));
    tensor_of_[first] = &input.tensor;
    for (int i = first + 1; i <= last; ++i) i = AddLayer(i);
    output_ = tensor_of_[last];
    if (reconstructs && context_.Trains()) {
      const bool alike = operators_[first].shape == operators_[last].shape && !input.tensor.thin;
      if (!alike) buffers_.emplace_back(setup_, operators_[last].shape, nullptr);
    }
    PlanMemory();
  }

  void Prepare() override {
    for (const LayerPointer& layer : layers_) {
      layer->Prepare();
      NoteProgress();
    }
  }

  void Feed(const Samples& samples, std::span<const int64_t> rows) override {
    context_.batch = rows.size();
    for (InputBuffer& buffer : buffers_) buffer.Fill(samples.inputs, rows, setup_.pool);
  }

  void Forward(bool training) override {
    for (const LayerPointer& layer : layers_) {
      layer->Forward(training);
      NoteProgress();
    }
  }

  Tally Score(const Samples& samples, std::span<const int64_t> rows, bool /*training*/,
              const PhaseMark& /*mark*/) override {
    const Output out{output_->values,   buffers_.back().tensor.values,
                     output_->gradient, output_->Pixels() * context_.batch,
                     output_->channels, output_->pitch};
    return ScoreOutput(setup_, out, samples, rows);
  }

  void Backward() override {
    for (Tensor& tensor : tensors_) tensor.has_gradient = false;
    for (const LayerPointer& layer : layers_ | std::views::reverse) {
      if (layer->Out().gradient) layer->Backward();
      NoteProgress();
    }
  }

  std::vector<float> ResultValues() override {
    const int64_t size = output_->Pixels() * output_->channels, batch = context_.batch;
    std::vector<float> plain(batch * size);
    for (int64_t row = 0; row < output_->Pixels() * batch; ++row) {
      for (int64_t channel = 0; channel < output_->channels; ++channel) {
        plain[row % batch * size + output_->PlainIndex(row / batch, channel)] =
            output_->values[row * output_->pitch + channel];
      }
    }
    return plain;
  }

 private:
  // Returns the operator after this one, if it is of that kind and the only reader.
  template <typename Kind>
  const Kind* Next(int index) const {
    return feeds_only_next_[index] ? As<Kind>(operators_[index + 1]) : nullptr;
  }

  // Takes in the operators that can be fused with number `last`, and moves it to the last of them.
  Fused Fuse(int& last) {
    const model::Operator& op = operators_[last];
    const bool conv = As<model::Conv>(op) != nullptr;
    Fused fused;
    if (!conv && !As<model::Dense>(op) && !As<model::BatchNorm>(op) && !As<model::Add>(op)) {
      return fused;
    }
    // ReLU and the pool commute, so either may come first.
    for (;; ++last) {
      const auto* pool = Next<model::MaxPool>(last);
      if (feeds_only_next_[last] && Applies(operators_[last + 1], model::Function::kRelu)) {
        fused.relu = true;
      } else if (conv && !fused.pool && pool && IsTwoByTwo(*pool)) {
        fused.pool = true;
      } else {
        break;
      }
    }
    if (fused.relu) optimisations.insert("ReLU fused with the layer before it");
    if (fused.pool) optimisations.insert("convolution and pooling fused");
    return fused;
  }

  // Returns the last operator that the layer covers.
  int AddLayer(int index) {
    const model::Operator& op = operators_[index];
    const auto inputs = Mapped(op.inputs, [&](int input) { return tensor_of_[input]; });
    Tensor& in = *inputs[0];
    // A dense layer reads an image where it is, with its weights in that order.
    if (As<model::Reshape>(op) && op.shape.size() == 1 && in.is_image &&
        Next<model::Dense>(index)) {
      tensor_of_[index] = &in;
      return index;
    }
    const Fused fused = Fuse(index);
    Tensor& out = *(tensor_of_[index] = &tensors_.emplace_back(operators_[index].shape));
    const bool pruned =
        As<model::Dense>(op) && setup_.description.parameters[op.parameters[0]].sparsity > 0;
    if (pruned && !context_.Trains()) {
      layers_.push_back(MakeSparseDense(context_, op, in, out, fused));
      optimisations.insert("sparse kernels for pruned layers");
    } else if (As<model::Dense>(op) || As<model::Conv>(op)) {
      layers_.push_back(MakeLinear(context_, op, in, out, fused));
    } else if (As<model::Recurrent>(op)) {
      Tensor& sums = tensors_.emplace_back(op.shape);
      layers_.push_back(MakeLinear(context_, op, in, sums, {}));
      learning_.insert(&sums);
      layers_.push_back(MakeRecurrence(context_, op, sums, out));
    } else if (As<model::BatchNorm>(op)) {
      layers_.push_back(MakeBatchNorm(context_, op, in, out, fused));
    } else {
      layers_.push_back(MakeFixed(context_, op, inputs, out, fused));
    }
    const auto learns = [&](const Tensor* tensor) { return learning_.contains(tensor); };
    if (!op.parameters.empty() || std::ranges::any_of(inputs, learns)) learning_.insert(&out);
    return index;
  }

  // Layer i runs forward at the time i, and backward at 2 * count - i. The loss comes between.
  void PlanMemory() {
    const int count = layers_.size();
    std::map<const Tensor*, int> last_reader = {{output_, count}};
    for (int i = 0; i < count; ++i) {
      for (const Tensor* input : layers_[i]->Inputs()) last_reader[input] = i;
    }
    MemoryPlan plan;
    for (int i = 0; i < count; ++i) {
      Tensor& out = layers_[i]->Out();
      const int64_t size = out.Pixels() * setup_.capacity * out.pitch;
      const int last = &out == output_     ? 2 * count
                       : context_.Trains() ? 2 * count - i
                                           : last_reader[&out];
      plan.Add(out.values, size, i, last);
      if (context_.Trains() && learning_.contains(&out)) {
        plan.Add(out.gradient, size, 2 * count - last_reader[&out], 2 * count - i);
      }
    }
    memory_.Reserve(plan.Size());
    plan.Assign(memory_.Data());
  }

  Setup setup_;
  const std::vector<model::Operator>& operators_;
  const std::vector<bool> feeds_only_next_ = FeedsOnlyNext(setup_.description);
  LayerContext context_;
  std::vector<Tensor*> tensor_of_;   // By operator.
  std::deque<InputBuffer> buffers_;  // The last has the targets of a reconstruction.
  std::deque<Tensor> tensors_;
  std::set<const Tensor*> learning_;  // These depend on a weight.
  std::vector<LayerPointer> layers_;
  Tensor* output_;
  Floats memory_;
};

}  // namespace

std::unique_ptr<Network> MakeTunedNetwork(const Setup& setup, const Kernels& kernels) {
  return std::make_unique<TunedNetwork>(setup, kernels);
}

}  // namespace trainbench::worker::native
