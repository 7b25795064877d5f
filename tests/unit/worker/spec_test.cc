#include "agent/worker/spec.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/worker/failure.h"

namespace trainbench::worker {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(ParseSpecTest, ReadsProto3Json) {
  const Spec spec = ParseSpec(R"({"rank": 5, "memory_limit_bytes": "17179869184", "newer": 1,
      "run": {"seed": "18446744073709551615", "nodes": 2, "ranks_per_node": 3, "backend": "nccl",
              "device": "cuda", "precision": "bf16", "tuning": "stock",
              "length": {"steps": "7"}, "model": {"global_batch": 64}},
      "rendezvous": {"store_port": 40000, "listen_descriptor": 0, "timeout_s": 2}})");
  EXPECT_EQ(spec.seed, UINT64_MAX);
  EXPECT_EQ(spec.memory_limit_bytes, uint64_t{16} << 30);
  EXPECT_EQ(spec.device, run::Device::kCuda);
  EXPECT_EQ(spec.precision, Precision::kBf16);
  EXPECT_EQ(spec.tuning, run::Tuning::kStock);
  EXPECT_EQ(spec.world, 6);
  EXPECT_EQ(spec.length.steps, 7);
  EXPECT_EQ(spec.rendezvous->listen_descriptor, 0);
  EXPECT_FALSE(spec.data);
}

TEST(ParseSpecTest, SaysWhatIsWrong) {
  const struct {
    const char* run;
    const char* want;
  } cases[] = {
      {R"("length": {"steps": "1")", "cannot read the spec"},
      {R"("length": {})", "exactly one of"},
      {R"("length": {"steps": "1", "epochs": 1})", "exactly one of"},
      {R"("length": {"steps": "-1"})", "'-1' in place of a count"},
      {R"("length": {"steps": "1"})", "no kind of work"},
      {R"("length": {"steps": "1"}, "model": {})", "batch of 0"},
      {R"("length": {"steps": "1"}, "nodes": 2)", "no rendezvous"},
      {R"("precision": "bf61")", "unknown precision 'bf61'"},
      {R"("length": {"steps": "1"}, "model": {"global_batch": 1, "data": {"source": "mnist"}})",
       "'mnist' without its files"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT([&] { ParseSpec(std::string(R"({"run": {)") + c.run + "}}"); },
                ThrowsMessage<Failure>(HasSubstr(c.want)));
  }
}

}  // namespace
}  // namespace trainbench::worker
