#include <gmock/gmock.h>

#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/client/slurm/every_node.h"
#include "coordinator/client/slurm/kinds.h"
#include "coordinator/client/slurm/notation.h"
#include "coordinator/client/slurm/plans.h"
#include "coordinator/client/slurm/script.h"

namespace trainbench::slurm {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const Nodes kCluster = {
    {"c1", "cpu", 64, 256'000, {}, true, {}, 60},    {"c2", "cpu", 32, 100'000, {}, true, {}, 60},
    {"a1", "gpu", 64, 400'000, {{"a100", 4}}},       {"v1", "gpu", 16, 100'000, {{"v100", 2}}},
    {"k1", "gpu", 16, 100'000, {{"k80", 2}}, false},
};

// The label, GPUs, CPUs, MiB and minutes of each job.
Words Asked(const Plan& plan) {
  Words asked;
  for (const JobShape& job : plan.jobs) {
    asked.push_back(Concat(job.Label(), ' ', job.gpus, ' ', *job.settings.cpus, ' ',
                           *job.settings.memory_mib, ' ', *job.settings.minutes));
  }
  return asked;
}

SiteFile WithSbatch(const Words& options) {
  SiteFile site;
  for (const std::string& option : options) site.overrides.Set("sbatch", option);
  return site;
}

TEST(ShapesTest, AsksForEachGpusShareAndAShortTime) {
  const struct {
    const char* partition;
    Needs needs;
    double seconds;
    Words want;
  } cases[] = {
      {"gpu", {.gpus = 1}, 1, {"gpu:a100 1 16 90000 10", "gpu:v100 1 8 45000 10"}},
      {"gpu:A100", {.gpus = 2}, 1000, {"gpu:a100 2 32 180000 20"}},
      {"gpu:v100", {.gpus = kAll}, 1, {"gpu:v100 2 16 90000 10"}},
      {"gpu:v100", {.gpus = 1, .cores = 12}, 1, {"gpu:v100 1 12 45000 10"}},
      {"cpu", {.gpus = 1}, 1e6, {"cpu 0 64 230400 60", "cpu 0 32 90000 60"}},
      {"cpu", {.cores = 4, .all_cores = false}, 1, {"cpu 0 4 14400 10", "cpu 0 4 11250 10"}},
      {"cpu", {.cores = 48, .all_cores = false}, 1, {"cpu 0 48 172800 10"}},
  };
  for (auto c : cases) {
    c.needs.seconds = [&](uint32_t, uint32_t) { return c.seconds; };
    EXPECT_EQ(Asked(PlanPartitionJobs({c.partition}, kCluster, c.needs, {})), c.want);
  }
}

TEST(ShapesTest, BooksWholeCores) {
  const struct {
    const char* name;
    uint32_t cpus, cpus_per_core;
    Needs needs;
    Words sbatch;
    uint32_t want;
  } cases[] = {
      {"CPUs are threads", 128, 2, {.cores = 8, .all_cores = false}, {}, 16},
      {"CPUs are cores", 64, 1, {.cores = 8, .all_cores = false}, {}, 8},
      {"threads of CPUs", 128, 2, {.hardware_threads = 7, .all_cores = false}, {}, 8},
      {"threads of cores", 64, 1, {.hardware_threads = 7, .all_cores = false}, {}, 4},
      {"a GPU's share, less reserved cores", 124, 2, {.gpus = 1}, {}, 30},
      {"all GPUs", 124, 2, {.gpus = kAll}, {}, 124},
      {"one thread of each core", 128, 2, {}, {"--hint=nomultithread"}, 64},
      {"more than there are", 128, 2, {.cores = 100}, {}, 128},
  };
  for (const auto& c : cases) {
    const Node node{.name = "n",
                    .partition = "p",
                    .cpus = c.cpus,
                    .gpus = {{"h100", 4}},
                    .cpus_per_core = c.cpus_per_core,
                    .threads_per_core = 2};
    const Plan plan = PlanPartitionJobs({"p"}, {node}, c.needs, WithSbatch(c.sbatch));
    EXPECT_EQ(plan.jobs.at(0).settings.cpus, c.want) << c.name;
    EXPECT_EQ(plan.jobs.at(0).settings.memory_mib, std::nullopt) << c.name;
  }
}

TEST(ShapesTest, AsksForTheMemoryThatTheWorkNeeds) {
  const struct {
    const char* name;
    double needed_mib;
    std::optional<uint64_t> most, most_per_cpu;
    Words sbatch;
    const char* want;  // CPUs, MiB, and whether the job could have had more.
  } cases[] = {
      {"less than its share", 500, {}, {}, {}, "1 1800 1"},
      {"more than its share", 9000, {}, {}, {}, "1 9000 1"},
      {"only the larger node holds it", 300'000, {}, {}, {}, "1 300000 1"},
      {"all there is", HUGE_VAL, {}, {}, {}, "1 512000 0"},
      {"all that the partition gives", HUGE_VAL, 64'000, {}, {}, "1 64000 0"},
      {"memory comes with CPUs", 9000, {}, 1000, {}, "9 9000 1"},
      {"the node to itself", 500, {}, {}, {"--exclusive"}, "1 230400 1"},
      {"the user's size", 9000, {}, {}, {"--mem=1G"}, "1 1024 0"},
      {"the user's way", 9000, {}, {}, {"--mem-per-cpu=1G"}, "1 0 0"},
  };
  for (const auto& c : cases) {
    const Nodes nodes = {{"small", "p", 128, 256'000, {}, true, {}, {}, c.most, c.most_per_cpu},
                         {"large", "p", 128, 512'000, {}, true, {}, {}, c.most, c.most_per_cpu}};
    const Needs needs{.all_cores = false, .memory_mib = [&](uint32_t) { return c.needed_mib; }};
    const JobShape job = PlanPartitionJobs({"p"}, nodes, needs, WithSbatch(c.sbatch)).jobs.at(0);
    EXPECT_EQ(Concat(*job.settings.cpus, ' ', job.settings.memory_mib.value_or(0), ' ',
                     job.memory_is_estimated),
              c.want)
        << c.name;
  }
}

TEST(KindsTest, ReadsConstraintsAsSlurmDoes) {
  const std::pair<const char*, bool> cases[] = {
      {"", true},       {"a", true},         {"c", false},     {"a&b", true},
      {"a,c", false},   {"c|b", true},       {"a|b&c", false}, {"a|(b&c)", true},
      {"[c|d]", false}, {"[c*1&a*1]", true}, {"a&!b", false},  {"(c|a)&(d|b)", true}};
  for (const auto& [constraint, want] : cases) {
    EXPECT_EQ(Satisfies({"a", "b"}, constraint), want) << constraint;
  }
}

Node Featured(const std::string& name, std::set<std::string> features, uint32_t cpus = 8,
              uint32_t gpus = 0, bool usable = true) {
  Node node{name, "p", cpus, 8000, {}, usable};
  node.features = std::move(features);
  if (gpus > 0) node.gpus[kAnyGpu] = gpus;
  return node;
}

TEST(KindsTest, GivesEachKindAJobThatNoOtherCanStart) {
  const struct {
    const char* name;
    Nodes nodes;
    Needs needs;
    const char* constraint;
    Words want;  // Nodes, CPUs, constraint and excluded nodes.
  } cases[] = {
      {"one kind", {Featured("a", {"x"}), Featured("b", {"x"})}, {}, "", {"1 8  "}},
      {"features",
       {Featured("a", {"ib", "x"}), Featured("b", {"ib", "y"})},
       {},
       "",
       {"1 8 x ", "1 8 y "}},
      {"a subset of features",
       {Featured("a", {"x"}), Featured("b", {"x", "y"})},
       {},
       "",
       {"1 8  b", "1 8 y "}},
      {"CPUs alone", {Featured("a", {}), Featured("b", {}, 16)}, {}, "", {"1 8  b", "1 16  a"}},
      {"places", {Featured("a", {"rack1", "a"}), Featured("b", {"rack2", "b"})}, {}, "", {"1 8  "}},
      {"a drained kind may return",
       {Featured("a", {}, 2, 0, false), Featured("b", {}, 128)},
       {},
       "",
       {"1 128  a"}},
      {"the user's choice",
       {Featured("a", {"x"}), Featured("b", {"y"}), Featured("c", {"z"}, 1)},
       {},
       "x|y",
       {"1 8 (x|y)&x ", "1 8 (x|y)&y "}},
      {"the user's brackets",
       {Featured("a", {"x"}), Featured("b", {"y"})},
       {},
       "[x|y]",
       {"1 8 [x|y] b", "1 8 [x|y] a"}},
      {"counts of GPUs, and none",
       {Featured("a", {}, 8, 2), Featured("b", {}, 8, 4), Featured("c", {})},
       {.gpus = 1},
       "",
       {"1 4  b", "1 2  a", "1 8  a,b"}},
      {"GPUs do not matter without them",
       {Featured("a", {}, 8, 2), Featured("b", {})},
       {},
       "",
       {"1 8  "}},
      {"a small kind gets the runs that it can",
       {Featured("a", {"x"}), Featured("b", {"x"}), Featured("c", {"y"})},
       {.node_counts = {1, 2}},
       "",
       {"2 8 x ", "1 8 y "}},
      {"no kind is large enough",
       {Featured("a", {"x"}), Featured("b", {"y"}), Featured("c", {}, 4)},
       {.node_counts = {2}},
       "",
       {"2 8  c"}},
  };
  for (const auto& c : cases) {
    Words asked;
    for (const JobShape& job :
         PlanPartitionJobs({"p"}, c.nodes, c.needs, {.overrides = {.constraint = c.constraint}})
             .jobs) {
      asked.push_back(Concat(job.nodes, ' ', *job.settings.cpus, ' ', job.settings.constraint, ' ',
                             job.exclude));
    }
    EXPECT_EQ(asked, c.want) << c.name;
  }
}

TEST(KindsTest, SaysWhatGetsNoJob) {
  const Nodes nodes = {Featured("a", {"x"}), Featured("b", {"x"}, 8, 0, false),
                       Featured("c", {"y"}, 8, 0, false), Featured("d", {}, 2)};
  EXPECT_THAT(PlanPartitionJobs({"p"}, nodes, {.cores = 4}, {}).left_out,
              ElementsAre("c of p: down, drained or reserved", "d of p: too few CPUs"));
  EXPECT_THAT([&] { PlanPartitionJobs({"p"}, nodes, {.node_counts = {3}}, {}); },
              ThrowsMessage<InputError>(HasSubstr("p has 2 usable nodes, and a job needs 3")));
  EXPECT_THAT([&] { PlanPartitionJobs({"p"}, {nodes[1]}, {}, {}); },
              ThrowsMessage<InputError>(HasSubstr("b of p: down, drained or reserved")));
}

TEST(NodeJobsTest, GivesEachUsableNodeAJobOfItsOwn) {
  const auto plan = [](const Words& partitions, const Words& names) {
    return PlanNodeJobs(SelectNodes(partitions, names, kCluster, {}), {}, {},
                        [](const JobShape&) { return true; });
  };
  const Plan all = plan({"gpu"}, {});
  EXPECT_THAT(Asked(all), ElementsAre("node a1 4 64 0 10", "node v1 2 16 0 10"));
  EXPECT_THAT(all.left_out, ElementsAre(HasSubstr("k1")));
  EXPECT_THAT(Join(SbatchArguments(all.jobs[0], "/h"), " "),
              HasSubstr("--mem=0M --gres=gpu:4 --nodelist=a1 --exclusive"));
  EXPECT_THAT(Asked(plan({}, {"c2"})), ElementsAre("node c2 0 32 0 10"));
  EXPECT_THROW(plan({"gpu"}, {"c2"}), InputError);
}

TEST(EveryNodeTest, CoversEachNodeThatCanRunTheWorkAndNamesTheOthers) {
  const auto plan = [](const Nodes& nodes, const Needs& needs, const Words& sbatch = {}) {
    return PlanEveryNode(nodes, needs, WithSbatch(sbatch), [](const JobShape&) { return true; });
  };
  const Plan gpus = plan(kCluster, {.gpus = 4, .only_gpus = true});
  EXPECT_THAT(Asked(gpus), ElementsAre("node a1 4 64 0 10"));
  EXPECT_THAT(gpus.left_out, ElementsAre(HasSubstr("k1: down"), "c[1-2],v1: fewer than 4 GPUs"));
  EXPECT_THAT(plan(kCluster, {.cores = 32}).left_out,
              ElementsAre(HasSubstr("k1"), "v1: too few CPUs"));
  EXPECT_THROW(plan(kCluster, {.cores = 128}), InputError);

  const Nodes mixed = {Featured("a", {"x"}), Featured("b", {"y"}), Featured("c", {"x"}),
                       Featured("d", {"x"})};
  const Plan pairs = plan(mixed, {.node_counts = {1, 2}}, {"--nodelist=a,b,c,d"});
  ASSERT_EQ(pairs.jobs.size(), 2);
  EXPECT_EQ(pairs.jobs[0].Label(), "nodes a,c");
  EXPECT_THAT(Join(SbatchArguments(pairs.jobs[1], "/h"), " "),
              testing::EndsWith("--nodelist=c,d --exclusive"));
  EXPECT_THAT(pairs.left_out, ElementsAre("b: fewer than 2 nodes of this kind"));

  const Plan part = plan({kCluster[2]}, {.gpus = 1}, {"--cpus-per-task=8", "--mem=1G"});
  EXPECT_THAT(Asked(part), ElementsAre("node a1 1 8 1024 10"));
  EXPECT_FALSE(part.jobs[0].exclusive);
}

TEST(NodeJobsTest, ChoosesAPartitionThatTakesTheJob) {
  const Nodes nodes = {{.name = "a", .partition = "hidden", .partition_is_offered = false},
                       {.name = "a", .partition = "down", .partition_is_up = false},
                       {.name = "a", .partition = "paid"},
                       {.name = "a", .partition = "free"},
                       {.name = "b", .partition = "paid"},
                       {.name = "b", .partition = "free"},
                       {.name = "c", .partition = "hidden", .partition_is_offered = false}};
  Words tried;
  const Plan plan = PlanNodeJobs(nodes, {}, {}, [&](const JobShape& job) {
    return tried.emplace_back(job.partition) == "free";
  });
  EXPECT_THAT(tried, ElementsAre("paid", "free", "hidden"));
  ASSERT_EQ(plan.jobs.size(), 2);
  for (const JobShape& job : plan.jobs) EXPECT_EQ(job.partition, "free");
  EXPECT_THAT(plan.left_out, ElementsAre("c: in no partition that is up and open to you"));
}

}  // namespace
}  // namespace trainbench::slurm
