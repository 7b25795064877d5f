// What the Probe sees of a model in LibTorch.
#include <ATen/ops/empty_like.h>

#include <array>

#include "agent/worker/engines/libtorch/objective.h"

namespace trainbench::worker::libtorch {
namespace {

struct StepTensors {
  Tensor inputs, source, labels, outputs;
  Tensors gradients;
};

}  // namespace

Inspector MakeInspector(Objective& objective, const Schedule& schedule, const int64_t& next_step,
                        StepObserver& observer) {
  const Tensors weights = objective.Weights();
  // Short and full batches each have a graph, whose replays refill the tensors of its capture.
  const auto kept = std::make_shared<std::array<StepTensors, 2>>();
  observer = [&schedule, kept, weights](int64_t step, const Batch& batch, const Tensor& output) {
    (*kept)[schedule.IsFull(step)] = {batch.inputs, batch.source, batch.labels, output,
                                      GradientsOf(weights)};
  };
  const auto latest = [&, kept] { return (*kept)[schedule.IsFull(next_step - 1)]; };
  const auto rows = [&](Tensor StepTensors::* member) {
    return [&schedule, &next_step, latest, member] {
      const Tensor all = latest().*member;
      if (!all.defined()) return Arrays();
      return ToArrays({all.narrow(0, 0, schedule.ShareOf(next_step - 1).count)});
    };
  };
  const auto statistics = [&objective] {
    Tensors all;
    for (const Learner& learner : objective.Learners())
      all.push_back(learner.Net().PackedStatistics());
    return ToArrays(all);
  };
  const auto descend = [&objective, weights](const Arrays& gradients) {
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i].mutable_grad() = at::empty_like(weights[i]).copy_(AsTensor(gradients.at(i)));
    }
    for (Learner& learner : objective.Learners()) learner.Update({});
  };
  return {.weights = [weights] { return ToArrays(weights); },
          .gradients = [latest] { return ToArrays(latest().gradients); },
          .statistics = statistics,
          .inputs = rows(&StepTensors::inputs),
          .source = rows(&StepTensors::source),
          .labels = rows(&StepTensors::labels),
          .outputs = rows(&StepTensors::outputs),
          .descend = descend};
}

}  // namespace trainbench::worker::libtorch
