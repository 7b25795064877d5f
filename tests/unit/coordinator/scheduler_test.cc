#include <gmock/gmock.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "coordinator/scheduler/first_fit.h"
#include "coordinator/scheduler/obstacle.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/scheduler/verdict.h"

namespace trainbench::scheduler {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Agent MakeAgent(const std::string& name, uint32_t cores = 4, int gpus = 0) {
  Agent agent{.connected = true};
  agent.hello.set_name(name);
  v1::Node& node = *agent.hello.mutable_node();
  node.set_boot_id(name);
  node.set_cpu_model("X");
  for (uint32_t cpu = 0; cpu < cores; ++cpu) node.add_cpus(cpu);
  for (int gpu = 0; gpu < gpus; ++gpu) node.add_gpus()->set_name("A100");
  v1::WorkerInfo& worker = *agent.hello.mutable_worker();
  worker.add_engines("libtorch");
  worker.add_devices("cuda");
  worker.add_backends("nccl");
  agent.kind = HardwareKind(node);
  return agent;
}

Campaign MakeCampaign(const std::string& sweep) {
  Campaign campaign;
  EXPECT_TRUE(JsonToMessage(R"({"id": "test", "sweeps": [{"workloads": ["fnn"], )" + sweep + "}]}",
                            campaign.request));
  campaign.request = Completed(campaign.request);
  campaign.settings = ExpandSweeps(campaign.request);
  campaign.placed.resize(campaign.settings.size());
  return campaign;
}

TEST(PlanCasesTest, ChoosesTargets) {
  const Agent a = MakeAgent("a");
  const Agent b = MakeAgent("b");
  const Agent g = MakeAgent("g", 8, 2);
  const struct {
    const char* sweep;
    std::vector<std::string> want;  // Device, threads, named agents, failure.
  } cases[] = {
      {R"("seeds": [0])", {"cpu 4", "cpu 8", "cuda 8"}},
      {R"("devices": ["cpu"], "threads": [4, 0])", {"cpu 4", "cpu 4", "cpu 8"}},
      {R"("devices": ["cpu"], "on": ["each"])", {"cpu 4 a", "cpu 4 b", "cpu 8 g"}},
      {R"("on": ["gpu=a100"], "ranks_per_node": [2])", {"cpu 4", "cuda 4"}},
      {R"("nodes": [2])", {"cpu 4"}},
      {R"("nodes": [2], "on": ["node=b+g"])", {"cpu 4 b+g"}},
      {R"("nodes": [3], "devices": ["cpu"])", {"cpu 0 no_agent"}},
      {R"("devices": ["cuda"], "ranks_per_node": [4])", {"cuda 0 no_agent"}},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.sweep);
    std::vector<std::string> got;
    for (const NewCase& added : PlanCases(MakeCampaign(c.sweep), {&a, &b, &g}).cases) {
      got.emplace_back(Trim(Concat(added.spec.device(), ' ', added.spec.threads(), ' ',
                                   Join(added.target.agent_names(), "+"),
                                   added.failure ? added.failure->reason : "")));
    }
    EXPECT_EQ(got, c.want);
  }
}

TEST(PlanCasesTest, LaysTensorParallelRanksOutOnAllGpus) {
  Campaign campaign;
  ASSERT_TRUE(JsonToMessage(R"({"id": "test", "sweeps": [{"workloads": ["gpt2"],
      "ranks_per_node": [0], "tensor_parallels": [2, 4], "batches": [{"per_rank": 5}]}]})",
                            campaign.request));
  campaign.request = Completed(campaign.request);
  campaign.settings = ExpandSweeps(campaign.request);
  campaign.placed.resize(campaign.settings.size());
  Agent agent = MakeAgent("g", 12, 6);
  (*agent.hello.mutable_frameworks())["python"] = "3.12";
  (*agent.hello.mutable_frameworks())["pytorch"] = "2.10";
  const std::vector<NewCase> cases = PlanCases(campaign, {&agent}).cases;
  ASSERT_EQ(cases.size(), 2);
  EXPECT_EQ(cases[0].spec.ranks_per_node(), 6);
  EXPECT_EQ(cases[0].spec.model().global_batch(), 15);
  EXPECT_THAT(cases[1].failure.value_or(Verdict{}).detail, HasSubstr("4 does not divide 6 ranks"));
}

TEST(ObstacleTest, AsksOfTheWorkerOnlyWhatRunsInIt) {
  Agent agent = MakeAgent("a", 4, 2);
  agent.hello.mutable_worker()->clear_backends();
  (*agent.hello.mutable_frameworks())["python"];
  (*agent.hello.mutable_frameworks())["pytorch"];
  const struct {
    const char* engine;
    const char* device;
    uint32_t ranks;
    const char* want;
  } cases[] = {
      {"libtorch", "cpu", 4, ""},
      {"libtorch", "cuda", 1, ""},
      {"libtorch", "cuda", 2, "lacks NCCL"},
      {"pytorch", "cuda", 2, ""},
      {"libtorch", "cuda", 4, "has 2 GPUs for 4 ranks, which need one each"},
      {"pytorch", "cuda", 4, "has 2 GPUs for 4 ranks, which need one each"},
      {"native", "cpu", 1, "lacks the engine native"},
      {"libtorch", "tpu", 1, "uses TPUs only through JAX"},
  };
  for (const auto& c : cases) {
    v1::RunSpec spec;
    spec.set_engine(c.engine);
    spec.set_device(c.device);
    spec.set_nodes(1);
    spec.set_ranks_per_node(c.ranks);
    EXPECT_EQ(Obstacle(agent, spec), c.want) << ObstacleKey(spec);
  }
}

TEST(ExpandSweepsTest, RefusesTooManyCases) {
  const std::string hundred = Join(std::vector(100, 1), ",");
  EXPECT_THROW(MakeCampaign(Concat(R"("seeds": [)", hundred, R"(], "threads": [)", hundred,
                                   R"(], "limits": [)", hundred, "]")),
               InputError);
}

TEST(AfterRunTest, ReplacesOnlyLostRunsAndOnlyTwice) {
  EXPECT_TRUE(AfterRun({}, "diverged", 3).closed);
  const Case twice = AfterRun(AfterRun({}, "agent_lost", 3), "interrupted", 3);
  EXPECT_FALSE(twice.closed);
  EXPECT_TRUE(AfterRun(twice, "agent_lost", 3).closed);
  EXPECT_FALSE(AfterRun(AfterRun(twice, "", 3), "agent_lost", 3).closed);
}

Case Needing(uint32_t nodes) {
  Case wanted;
  wanted.spec.set_engine("libtorch");
  wanted.spec.set_nodes(nodes);
  return wanted;
}

TEST(PlanFirstFitTest, ALargeRunHoldsFreeAgentsAgainstSmallOnes) {
  Agent busy = MakeAgent("a");
  busy.run_id = "other";
  const Agent free = MakeAgent("b");
  const Case large = Needing(2);
  const Case small = Needing(1);
  const Case impossible = Needing(3);
  const Plan held = PlanFirstFit({&large, &small}, {&busy, &free}, 0);
  EXPECT_TRUE(held.decisions[0].agents.empty());
  EXPECT_TRUE(held.decisions[1].agents.empty());

  const Plan passed = PlanFirstFit({&impossible, &small}, {&busy, &free}, 0);
  EXPECT_EQ(passed.decisions[0].reason, run::Reason::kNoAgent);
  EXPECT_THAT(passed.decisions[1].agents, ElementsAre(&free));
}

TEST(PlanFirstFitTest, RunsNeverShareCores) {
  const Agent a = MakeAgent("a", 2);
  Agent b = MakeAgent("b", 2);
  b.hello.mutable_node()->set_boot_id("a");
  const Case small = Needing(1);
  EXPECT_TRUE(PlanFirstFit({&small, &small}, {&a, &b}, 0).decisions[1].agents.empty());
  for (uint32_t& cpu : *b.hello.mutable_node()->mutable_cpus()) cpu += 2;
  EXPECT_THAT(PlanFirstFit({&small, &small}, {&a, &b}, 0).decisions[1].agents, ElementsAre(&b));
}

TEST(PlanFirstFitTest, TakesNoRunThatWouldOutlastTheAllocation) {
  Agent agent = MakeAgent("a");
  agent.ends_at = 100;
  Case run = Needing(1);
  run.last_duration_s = 60;
  EXPECT_EQ(PlanFirstFit({&run}, {&agent}, 30).decisions[0].agents.size(), 1);
  EXPECT_EQ(PlanFirstFit({&run}, {&agent}, 50).decisions[0].reason, run::Reason::kTimeLimit);
}

TEST(JudgeTest, NamesTheCauseAndNotItsEcho) {
  ActiveRun run{.participants = {{.node = "a"}, {.node = "b"}}};
  run.spec.set_nodes(2);
  run.spec.set_ranks_per_node(1);
  run.ended[0].mutable_failure()->set_echo(true);
  EXPECT_FALSE(Judge(run, /*echoes_decide=*/false));
  EXPECT_THAT(Judge(run, true)->detail, StartsWith("rank 1 on b stopped answering"));
  run.ended[1].set_phase("warmup");
  run.ended[1].mutable_failure()->set_reason("worker_killed");
  EXPECT_EQ(Judge(run, false)->reason, "worker_killed");
  EXPECT_THAT(Judge(run, false)->detail, HasSubstr("rank 1 on b, phase warmup"));
}

}  // namespace
}  // namespace trainbench::scheduler
