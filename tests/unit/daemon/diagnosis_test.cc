#include "agent/daemon/diagnosis.h"

#include <gtest/gtest.h>

namespace trainbench::agent {
namespace {

TEST(BlameMemoryRequestTest, BlamesOnlyHostMemoryThatTrainbenchChose) {
  const struct {
    const char* name;
    bool estimated;
    bool on_accelerator;
    bool on_device;
    const char* want;
  } cases[] = {
      {"the host of a GPU", true, true, false, "job_memory"},
      {"the GPU", true, true, true, "out_of_memory"},
      {"a CPU that a framework calls a device", true, false, true, "job_memory"},
      {"the user's own --mem", false, true, false, "out_of_memory"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    v1::Hello hello;
    hello.mutable_allocation()->set_memory_was_estimated(c.estimated);
    v1::Failure failure = MakeFailure(Reason::kOutOfMemory, "MemoryError in gpu_loader.py");
    failure.set_on_device(c.on_device);
    BlameMemoryRequest(hello, c.on_accelerator, failure);
    EXPECT_EQ(failure.reason(), c.want);
  }
}

}  // namespace
}  // namespace trainbench::agent
