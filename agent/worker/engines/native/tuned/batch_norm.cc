#include "agent/worker/kernels/batch_norm.h"

#include "agent/worker/engines/native/tuned/layer.h"

namespace trainbench::worker::native {
namespace {

class BatchNorm : public Layer {
 public:
  BatchNorm(LayerContext& context, const model::Operator& op, Tensor& in, Tensor& out, Fused fused)
      : Layer(context, {&in}, out),
        team_(TeamOf(pool_, kernels_)),
        pass_(std::get<model::BatchNorm>(op.operation), in.channels),
        relu_(fused.relu),
        weight_(*context.AddWeights(op, 0)),
        bias_(*context.AddWeights(op, 1)),
        kept_(*context.network.statistics.emplace_back(std::make_unique<Statistics>(in.channels))) {
  }

  void Forward(bool training) override {
    pass_.Forward(
        team_,
        {weight_.Data(), bias_.Data(), kept_.running_mean.Data(), kept_.running_variance.Data()},
        training, {OutRows(), Padded(in_.channels), in_.pitch}, in_.values, /*addend=*/{}, relu_,
        out_.values);
  }

  void Backward() override {
    pass_.Backward(team_, {out_.gradient, relu_ ? out_.values : nullptr, out_.gradient,
                           in_.gradient, in_.ClaimGradient()});
    weight_.Descend(0, weight_.Count(), pass_.WeightGradient());
    bias_.Descend(0, bias_.Count(), pass_.BiasGradient());
  }

 private:
  Team team_;
  BatchNormPass pass_;
  bool relu_;
  Weights& weight_;
  Weights& bias_;
  Statistics& kept_;
};

}  // namespace

LayerPointer MakeBatchNorm(LayerContext& context, const model::Operator& op, Tensor& in,
                           Tensor& out, Fused fused) {
  return std::make_unique<BatchNorm>(context, op, in, out, fused);
}

}  // namespace trainbench::worker::native
