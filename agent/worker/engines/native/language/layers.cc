#include <algorithm>
#include <cmath>

#include "agent/worker/engines/native/language/layer.h"

namespace trainbench::worker::native::language {
namespace {

const float* DataOf(const Weights* optional) { return optional ? optional->Data() : nullptr; }

// Computes out = x + addend for whole values, with an optional addend.
void SumAll(const Context& context, Reals x, Reals addend, const Value& like, Reals out) {
  context.team.Split(context.Rows(), like.width, [&](Range rows, int /*thread*/) {
    const int64_t at = rows.first * like.width;
    context.team.kernels.sum(x + at, addend + at, rows.Count() * like.width, out + at);
  });
}

void PassGradient(const Context& context, const Value& out, Value& in) {
  SumAll(context, out.Gradient(), in.ClaimGradient() ? in.Gradient() : Reals(), in, in.Gradient());
}

class Embedding : public Layer {
 public:
  Embedding(Context& context, const model::Embedding& op, Weights& table, Value& out)
      : Layer(context, {}, out), padding_(op.padding), table_(table) {}

  void Forward() override {
    team_.Split(context_.Rows(), out_.width, [&](Range rows, int /*thread*/) {
      for (int64_t row = rows.first; row < rows.end; ++row)
        std::copy_n(table_.Data() + context_.tokens[row] * out_.width, out_.width,
                    out_.values + row * out_.width);
    });
  }

  // Each token belongs to one thread, so no two add to one row.
  void Backward() override {
    float* const gradient = context_.GradientToAddTo(table_);
    team_.run([&](int thread) {
      for (int64_t row = 0; row < context_.Rows(); ++row) {
        const int64_t token = context_.tokens[row];
        if (token % team_.threads != thread || token == padding_) continue;
        float* const sum = gradient + token * out_.width;
        team_.kernels.sum(out_.gradient + row * out_.width, sum, out_.width, sum);
      }
    });
  }

 private:
  int64_t padding_;
  Weights& table_;
};

class Positions : public Layer {
 public:
  Positions(Context& context, Weights* table, Value& in, Value& out)
      : Layer(context, {&in}, out), table_(table), size_(context.steps * out.width) {
    if (table) return;
    const std::vector<double> values = model::SinusoidTable(context.steps, out.width);
    sinusoids_.assign(values.begin(), values.end());
  }

  void Forward() override {
    const float* table = table_ ? table_->Data() : sinusoids_.data();
    team_.Split(context_.Rows(), out_.width, [&](Range rows, int /*thread*/) {
      for (int64_t at = rows.first * out_.width; at < rows.end * out_.width; at += out_.width)
        team_.kernels.sum(In().Values() + at, table + at % size_, out_.width, out_.Values() + at);
    });
  }

  void Backward() override {
    PassGradient(context_, out_, In());
    if (!table_) return;
    float* const gradient = context_.GradientToAddTo(*table_);
    const int64_t batch = context_.Rows() / context_.steps;
    team_.Split(size_, batch, [&](Range part, int /*thread*/) {
      team_.kernels.add_rows(out_.Gradient() + part.first, {batch, part.Count(), size_},
                             gradient + part.first);
    });
  }

 private:
  Weights* table_;
  int64_t size_;
  std::vector<float> sinusoids_;
};

class Sum : public Layer {
 public:
  using Layer::Layer;

  void Forward() override {
    SumAll(context_, In().Values(), inputs_[1]->Values(), out_, out_.Values());
  }
  void Backward() override {
    for (Value* input : inputs_) PassGradient(context_, out_, *input);
  }
};

class Dense : public Layer {
 public:
  Dense(Context& context, std::vector<DenseWeights> parts, Value& in, Value& out)
      : Layer(context, {&in}, out), parts_(std::move(parts)) {}

  void Forward() override {
    for (int64_t first = 0; const DenseWeights& part : parts_) {
      part.Forward(context_, context_.Rows(), In().Values(), {out_.Values() + first, out_.width});
      first += part.units;
    }
  }

  void Backward() override {
    for (int64_t first = 0; const DenseWeights& part : parts_) {
      part.Backward(context_, context_.Rows(), In().Values(), {out_.Gradient() + first, out_.width},
                    In().ClaimGradient(), In().Gradient());
      first += part.units;
    }
  }

 private:
  std::vector<DenseWeights> parts_;
};

class Activation : public Layer {
 public:
  Activation(Context& context, model::Activation function, Value& in, Value& out)
      : Layer(context, {&in}, out), function_(function) {}

  void Forward() override { Rows().Forward(team_, out_.Values()); }
  void Backward() override {
    Rows().Backward(team_, out_.Gradient(), In().ClaimGradient(), In().Gradient());
  }

 private:
  GateRows Rows() const {
    return {function_, context_.Rows(), out_.width, In().width > out_.width, In().Values()};
  }

  model::Activation function_;
};

class Norm : public Layer {
 public:
  Norm(Context& context, double epsilon, Affine affine, Value& in, Value& out)
      : Layer(context, {&in}, out), epsilon_(epsilon), affine_(affine) {}

  void Forward() override { Normalise(team_, Rows(), In().Values(), out_.Values()); }
  void Backward() override {
    NormaliseBackward(team_, Rows(), In().Values(),
                      {out_.Gradient(), In().Gradient(), In().ClaimGradient(),
                       context_.GradientToAddTo(*affine_.weight),
                       affine_.bias ? context_.GradientToAddTo(*affine_.bias) : nullptr});
  }

 private:
  NormRows Rows() const {
    return {context_.Rows(), out_.width, epsilon_, affine_.weight->Data(), DataOf(affine_.bias)};
  }

  float epsilon_;
  Affine affine_;
};

class HeadNorm : public Layer {
 public:
  HeadNorm(Context& context, const model::GroupedAttention& op, Weights& queries, Weights& keys,
           Value& in, Value& out)
      : Layer(context, {&in}, out), op_(op), weights_{&queries, &keys} {}

  void Forward() override {
    team_.Split(context_.Rows(), out_.width, [&](Range rows, int /*thread*/) {
      Pass(rows, In().Values(), out_.Values(),
           [&](int /*part*/, const NormRows& heads, int64_t at) {
             team_.kernels.norm(heads, In().Values() + at, out_.Values() + at);
           });
    });
  }

  void Backward() override {
    const int64_t size = op_.head_size;
    std::vector<float> sums(2 * size);
    team_.SplitAndSum(
        context_.Rows(), out_.width, sums, [&](Range rows, int /*thread*/, float* own) {
          Pass(rows, out_.Gradient(), In().Gradient(),
               [&](int part, const NormRows& heads, int64_t at) {
                 team_.kernels.norm_backward(heads, In().Values() + at,
                                             {out_.Gradient() + at, In().Gradient() + at,
                                              /*adds=*/false, own + part * size});
               });
        });
    for (const int part : {0, 1}) {
      float* const gradient = context_.GradientToAddTo(*weights_[part]);
      team_.kernels.sum(&sums[part * size], gradient, size, gradient);
    }
  }

 private:
  // Calls visit(part, its heads, their offset) for each row's queries and keys, and copies its
  // values.
  template <typename Visit>
  void Pass(Range rows, Reals from, Reals to, const Visit& visit) const {
    const int64_t size = op_.head_size;
    for (int64_t row = rows.first; row < rows.end; ++row) {
      int64_t at = row * out_.width;
      for (const int part : {0, 1}) {
        const int64_t heads = part == 0 ? op_.heads : op_.key_heads;
        visit(part, {heads, size, static_cast<float>(op_.norm_epsilon), weights_[part]->Data()},
              at);
        at += heads * size;
      }
      team_.kernels.sum(from + at, {}, op_.key_heads * size, to + at);
    }
  }

  const model::GroupedAttention& op_;
  std::array<Weights*, 2> weights_;
};

class Attention : public Layer {
 public:
  Attention(Context& context, const SelfAttention& attention,
            const std::vector<double>& frequencies, double rotary_scale, Value& in, Value& out)
      : Layer(context, {&in}, out), attention_(attention) {
    for (int64_t step = 0; step < context.steps; ++step) {
      for (const double frequency : frequencies) {
        const float angle = step * frequency;  // transformers rounds it likewise.
        cosines_.push_back(std::cos(angle) * rotary_scale);
        sines_.push_back(std::sin(angle) * rotary_scale);
      }
    }
  }

  void Forward() override {
    attention_.steps = context_.steps;
    attention_.batch = context_.Rows() / context_.steps;
    attention_.bf16 = context_.bf16;
    attention_.projections = In().Values();
    Turn(In().Values(), /*back=*/false);
    attention_.Forward(team_, out_.Values());
  }

  void Backward() override {
    attention_.Backward(team_, out_.Gradient(), In().Gradient());
    Turn(In().Gradient(), /*back=*/true);
  }

 private:
  void Turn(Reals projections, bool back) const {
    if (cosines_.empty()) return;
    RotateRows(team_,
               {attention_.heads + attention_.key_heads, attention_.head_size / 2, cosines_.data(),
                sines_.data()},
               context_.steps, back, {context_.Rows(), In().width, In().width}, projections);
  }

  SelfAttention attention_;
  std::vector<float> cosines_, sines_;
};

Projection ProjectionOf(const DenseWeights& it, const Context& context, int64_t rows, Reals x) {
  return {rows,        it.inputs, it.units, x, it.affine.weight->Data(), DataOf(it.affine.bias),
          context.bf16};
}

}  // namespace

float* Context::GradientToAddTo(Weights& weights) {
  float* const gradient = weights.Gradient().Data();
  if (!ClaimGradient(weights)) {
    team.Split(weights.Count(), 1, [&](Range part, int /*thread*/) {
      std::fill_n(gradient + part.first, part.Count(), 0.0F);
    });
  }
  return gradient;
}

void DenseWeights::Forward(const Context& context, int64_t rows, Reals x, const Matrix& y) const {
  ProjectionOf(*this, context, rows, x).Forward(context.team, y);
}

void DenseWeights::Backward(Context& context, int64_t rows, Reals x, const Matrix& dy, bool adds,
                            Reals dx) const {
  const Projection it = ProjectionOf(*this, context, rows, x);
  it.InputGradient(context.team, dy, adds, dx);
  it.WeightGradient(context.team, dy, context.ClaimGradient(*affine.weight),
                    affine.weight->Gradient().Data());
  if (affine.bias)
    AddColumnSums(context.team, dy.values, {rows, units, dy.pitch},
                  context.GradientToAddTo(*affine.bias));
}

LayerPointer MakeEmbedding(Context& context, const model::Embedding& op, Weights& table,
                           Value& out) {
  return std::make_unique<Embedding>(context, op, table, out);
}

LayerPointer MakePositions(Context& context, Weights* table, Value& in, Value& out) {
  return std::make_unique<Positions>(context, table, in, out);
}

LayerPointer MakeSum(Context& context, Value& first, Value& second, Value& out) {
  return std::make_unique<Sum>(context, std::vector{&first, &second}, out);
}

LayerPointer MakeDense(Context& context, std::vector<DenseWeights> parts, Value& in, Value& out) {
  return std::make_unique<Dense>(context, std::move(parts), in, out);
}

LayerPointer MakeActivation(Context& context, model::Activation function, Value& in, Value& out) {
  return std::make_unique<Activation>(context, function, in, out);
}

LayerPointer MakeNorm(Context& context, double epsilon, Affine affine, Value& in, Value& out) {
  return std::make_unique<Norm>(context, epsilon, affine, in, out);
}

LayerPointer MakeHeadNorm(Context& context, const model::GroupedAttention& op, Weights& queries,
                          Weights& keys, Value& in, Value& out) {
  return std::make_unique<HeadNorm>(context, op, queries, keys, in, out);
}

LayerPointer MakeAttention(Context& context, const SelfAttention& attention,
                           const std::vector<double>& frequencies, double rotary_scale, Value& in,
                           Value& out) {
  return std::make_unique<Attention>(context, attention, frequencies, rotary_scale, in, out);
}

}  // namespace trainbench::worker::native::language
