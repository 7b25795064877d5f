#include "agent/daemon/thinner.h"

#include <gmock/gmock.h>

#include "common/base/text.h"

namespace trainbench::agent {
namespace {

TEST(ThinnerTest, AReturnToWarmUpIsPassedOnAndDropsTheWindowsThatWait) {
  std::vector<std::string> passed;
  Thinner thinner([&](const v1::WorkerEvent& event) {
    const v1::Window& window = event.window();
    passed.push_back(event.has_phase() ? event.phase()
                                       : Concat(window.index(), ": ", window.steps(), " steps"));
  });
  const auto add_windows = [&](uint32_t count) {
    for (uint32_t index = 0; index < count; ++index) {
      v1::WorkerEvent event;
      event.mutable_window()->set_index(index);
      event.mutable_window()->set_steps(1);
      thinner.Add(event);
    }
  };
  add_windows(100'500);  // The last are beyond the burst.
  passed.clear();
  for (const char* phase : {"warmup", "measure"}) {
    v1::WorkerEvent event;
    event.set_phase(phase);
    thinner.Add(event);
  }
  add_windows(3);
  thinner.Flush();
  EXPECT_THAT(passed, testing::ElementsAre("warmup", "0: 3 steps", "measure"));
}

}  // namespace
}  // namespace trainbench::agent
