#include "agent/worker/engines/native/network.h"

#include <algorithm>

#include "agent/worker/operators.h"

namespace trainbench::worker::native {

void Statistics::Reset() {
  running_mean.Zero();
  std::fill_n(running_variance.Data(), channels, 1.0F);
}

void Statistics::Measure(int64_t channel, double new_mean, double new_variance, int64_t count,
                         double momentum) {
  mean.Data()[channel] = new_mean;
  variance.Data()[channel] = new_variance;
  float &kept_mean = running_mean.Data()[channel],
        &kept_variance = running_variance.Data()[channel];
  kept_mean += momentum * (new_mean - kept_mean);
  kept_variance += momentum * (new_variance * count / (count - 1) - kept_variance);
}

model::Network WithSingleLayers(const model::Network& network) {
  constexpr int kParametersPerLayer = 4;
  model::Network single{.name = network.name, .parameters = network.parameters};
  std::vector<int> moved_to;
  for (model::Operator op : network.operators) {
    for (int& input : op.inputs) input = moved_to[input];
    if (auto* recurrent = std::get_if<model::Recurrent>(&op.operation)) {
      for (; recurrent->layers > 1; --recurrent->layers) {
        model::Operator& lower = single.operators.emplace_back(op);
        std::get<model::Recurrent>(lower.operation).layers = 1;
        lower.parameters.resize(kParametersPerLayer);
        op.parameters.erase(op.parameters.begin(), op.parameters.begin() + kParametersPerLayer);
        op.inputs = {static_cast<int>(single.operators.size()) - 1};
      }
    }
    moved_to.push_back(single.operators.size());
    single.operators.push_back(std::move(op));
  }
  return single;
}

Sliding SlidingOf(const model::Operator& op, const model::Shape& in) {
  const auto sliding = [&](int64_t kernel, int64_t stride, int64_t pad) {
    return Sliding{in[1], in[2], op.shape[1], op.shape[2], kernel, stride, pad};
  };
  if (const auto* conv = As<model::Conv>(op)) {
    const auto [filters, kernel, stride, pad, bias] = *conv;  // A new field must not go unnoticed.
    return sliding(kernel, stride, pad);
  }
  if (const auto* it = As<model::MaxPool>(op)) return sliding(it->kernel, it->stride, it->pad);
  if (const auto* it = As<model::AvgPool>(op)) return sliding(it->kernel, it->stride, 0);
  return sliding(0, 0, 0);
}

}  // namespace trainbench::worker::native
