// The rehearsal device catches the faults that would spoil a CUDA graph.
#include <ATen/ops/arange.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/optimizer.h"

namespace trainbench::worker::libtorch {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

enum class Planted : uint8_t { kNothing, kHostCounter, kItem, kHostTensor, kWait };

// The weights after five steps of least squares with the engine's fused Adam.
std::vector<float> Train(Planted fault, bool captured) {
  const std::unique_ptr<Device> device = OpenRehearsal({});
  const at::TensorOptions there(device->Where());
  const Tensor samples = at::linspace(-1, 2, 80, there).cos().view({20, 4});
  const Tensor cursor = at::arange(4, there.dtype(at::kLong));
  const Tensor weight = at::zeros({4}, there).set_requires_grad(true), on_host = at::zeros({});
  const auto optimizer = MakeOptimizer({.algorithm = model::Algorithm::kAdam, .learning_rate = 0.1},
                                       {weight}, Spec{.tuning = run::Tuning::kTuned}, *device);
  int64_t first_row = 0;
  const std::function<void()> step = [&] {
    const Tensor batch = fault == Planted::kHostCounter ? samples.narrow(0, first_row, 4)
                                                        : samples.index_select(0, cursor);
    first_row += 4;
    cursor.add_(4);
    Tensor loss = batch.mv(weight).sub(1).square().sum();
    if (fault == Planted::kHostTensor) loss = loss.add(on_host);
    if (fault == Planted::kItem) loss.item<float>();
    if (fault == Planted::kWait) device->Wait();
    weight.mutable_grad().reset();
    loss.backward();
    optimizer->Step({});
  };
  // The rehearsal runs the step that it captures.
  const std::function<void()> again = captured ? device->Capture(step) : (step(), step);
  for (int i = 0; i < 4; ++i) again();
  return {weight.data_ptr<float>(), weight.data_ptr<float>() + 4};
}

TEST(RehearsalTest, ASoundStepReplaysToTheBit) {
  EXPECT_EQ(Train(Planted::kNothing, true), Train(Planted::kNothing, false));
}

TEST(RehearsalTest, ACounterOnTheHostGivesOtherWeights) {
  const std::vector<float> right = Train(Planted::kNothing, false);
  EXPECT_EQ(Train(Planted::kHostCounter, false), right);
  EXPECT_NE(Train(Planted::kHostCounter, true), right);
}

TEST(RehearsalTest, RefusesInACaptureWhatEagerStepsMayDo) {
  for (const auto& [fault, words] : {std::pair{Planted::kItem, "_local_scalar_dense waits"},
                                     {Planted::kHostTensor, "add uses a host tensor"},
                                     {Planted::kWait, "a captured step waits"}}) {
    EXPECT_EQ(Train(fault, false), Train(Planted::kNothing, false));
    EXPECT_THAT([fault = fault] { Train(fault, true); },
                ThrowsMessage<c10::Error>(HasSubstr(words)));
  }
}

TEST(RehearsalTest, KeepsHostAndDeviceApartAndCountsWaits) {
  const std::unique_ptr<Device> device = OpenRehearsal({});
  const Tensor host = at::zeros({3}), own = at::zeros({3}, device->Where());
  EXPECT_THAT([&] { own.add(host); }, ThrowsMessage<c10::Error>(HasSubstr("the same device")));
  const auto waits = device->CountWaits();
  device->Send(host, own);
  EXPECT_EQ(waits->Count(), 0);
  own.copy_(host, /*non_blocking=*/true);  // It is not pinned.
  host.to(device->Where()).sum().item<float>();
  EXPECT_EQ(waits->Count(), 3);
}

}  // namespace
}  // namespace trainbench::worker::libtorch
