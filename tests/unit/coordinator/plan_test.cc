// Plans for simulated hardware, whose true times are known.
#include <set>

#include "coordinator/client/plan/ranking.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/targets.h"
#include "tests/unit/coordinator/drawn_commands.h"
#include "tests/unit/coordinator/hellos.h"

namespace trainbench::plan {
namespace {

using analysis::TrainingJob;
using cli::Choices;
using testing::ElementsAre, testing::HasSubstr;
using v1::Prediction;

std::vector<v1::Hello> Nodes(int count, int gpus, uint64_t memory_bytes = 320'000'000'000) {
  std::vector<v1::Hello> nodes;
  nodes.reserve(count);
  for (int i = 0; i < count; ++i)
    nodes.push_back(MakeHello(std::string(1, static_cast<char>('a' + i)), 8, gpus, memory_bytes));
  return nodes;
}

// A micro-batch takes a fixed time and one for its arithmetic, and an update one for its weights.
struct World {
  static double MicroBatchSeconds(const model::Model& model, const v1::RunSpec& spec) {
    return 0.01 + MeanMicroBatch(spec) * MacsPerSample(model, run::Task::kTrain) / 1e11;
  }
  static double UpdateSeconds(const model::Model& model, const v1::RunSpec& spec) {
    return ParameterCount(model) / 1e9 / LayoutOf(spec).shards;
  }
  static double StepSeconds(const model::Model& model, const v1::RunSpec& spec) {
    return MicroBatchCount(spec) * MicroBatchSeconds(model, spec) + UpdateSeconds(model, spec);
  }

  Timing Of(const Probe& probe, const model::Model* model) const {
    const v1::RunSpec& spec = probe.spec;
    Timing timing;
    store::CaseRow& row = timing.row;
    row.case_id = probe.Key();
    row.hardware = probe.hardware->kind;
    row.ranks = RankCount(spec);
    row.runs = probe.repeat;
    if (model == nullptr) {
      row.work = run::Work::kCollective;
      const double bytes = std::stod(spec.settings().at("max_bytes"));
      timing.link = {row.ranks, 0, bytes, bytes / link_bytes_per_s};
      return timing;
    }
    row.device = DeviceOf(spec);
    row.engine = EngineOf(spec);
    row.tuning = ConfigurationOf(spec).tuning;
    row.threads = 1;
    if (row.runs > 1) row.log_deviation = deviation;
    if (spec.model().shard() == runs_out) {
      row.reason = Concat(Name(run::Reason::kOutOfMemory));
      row.detail = std::string("it ran out");
      return timing;
    }
    row.samples_per_s = spec.model().global_batch() / StepSeconds(*model, spec);
    row.peak_ram_bytes = row.peak_device_bytes = EstimatedBytes(*model, spec) + unforeseen_bytes;
    timing.update = UpdateSeconds(*model, spec) / StepSeconds(*model, spec);
    timing.backward = (1 - timing.update) * 2 / 3;
    return timing;
  }

  double link_bytes_per_s = 1e30, deviation = 0.001, unforeseen_bytes = 0;
  std::string runs_out = "never";
};

// It does what the command does, and keeps the parts.
struct Planned {
  Planned(const std::string& target, const Choices& choices, const std::vector<v1::Hello>& nodes,
          const World& world = {}, const TrainingJob& job = {.samples = 1e6})
      : question(Ask(target, choices)) {
    for (const scheduler::Setting& setting : question.settings) {
      for (Hardware& found : HardwareOf(nodes, setting)) {
        std::ranges::move(
            CandidatesOf(question, setting.spec, hardware.emplace_back(std::move(found))),
            std::back_inserter(candidates));
      }
    }
    const std::vector<Basis> bases = ChooseProbes(question, candidates);
    for (const auto& [models, links] : bases) {
      for (const ModelProbe& it : models) Time(world, it.probe, &it.cut->model);
      for (const Probe& probe : links) Time(world, probe, nullptr);
    }
    std::vector<std::optional<Forecast>> forecasts(bases.size());
    for (size_t i = 0; i < bases.size(); ++i)
      forecasts[i] = Predict(question.subject, candidates[i], bases[i], timings);
    ranking = Rank(question, candidates, forecasts, job);
  }

  void Time(const World& world, const Probe& probe, const model::Model* model) {
    if (timings.emplace(probe.Key(), world.Of(probe, model)).second) probes.push_back(probe);
  }

  // Returns the best of those with that layout.
  const Prediction& With(const std::string& shard, uint32_t nodes = 1) const {
    for (const Ranked& it : ranking) {
      if (it.prediction.shard() == shard && it.prediction.nodes() == nodes) return it.prediction;
    }
    throw std::out_of_range(shard);
  }

  Question question;
  std::deque<Hardware> hardware;
  std::vector<Candidate> candidates;
  std::vector<Probe> probes;
  Timings timings;
  std::vector<Ranked> ranking;
};

TEST(Plan, EightLargeGpusCannotReplicateLlama8BButCanShardIt) {
  const Planned plan("llama-3.1-8b", {{"precision", {"bf16"}}, {"global-batch", {"512"}}},
                     Nodes(1, 8));
  EXPECT_FALSE(plan.With("none").fits());
  EXPECT_EQ(plan.With("none").place(), 0);
  EXPECT_GT(plan.With("none").peak_bytes(), 128e9);
  EXPECT_THAT(plan.With("none").verdict(), HasSubstr("does not fit the 74.5 GiB of a GPU"));
  EXPECT_GT(plan.With("zero3").place(), 0);
  EXPECT_EQ(plan.With("zero3").batch() * plan.With("zero3").accumulate(), 64);
  EXPECT_THAT(plan.With("zero3").sbatch(), HasSubstr("--gpus-per-node=8"));
  for (const Probe& probe : plan.probes) EXPECT_NE(probe.spec.model().shard(), "none");
}

TEST(Plan, ItFindsTheTrueStepOfDeeperModelsOtherBatchesAndMoreNodes) {
  const Planned plan("llama-small",
                     {{"set", {"layers=40"}}, {"global-batch", {"100"}}, {"nodes", {"1,2,8"}}},
                     Nodes(2, 2));
  EXPECT_GT(plan.ranking.size(), 2 * plan.probes.size());
  for (const auto& [candidate, it, checkpoint] : plan.ranking) {
    const double truth = World::StepSeconds(plan.question.subject.whole, candidate->spec);
    EXPECT_NEAR(it.step_s().value() / truth, 1, 1e-9) << it.DebugString();
    EXPECT_EQ(it.check().empty(), it.nodes() > 2);
    EXPECT_EQ(it.sbatch().empty(), it.nodes() > 2);
    EXPECT_THAT(it.extrapolated(), HasSubstr("40 layers from 1 and 4"));
  }
  for (const Probe& probe : plan.probes) EXPECT_LE(probe.spec.nodes(), 2);
}

TEST(Plan, OnlyModelsOfManyLikeLayersAreCut) {
  const auto cuts = [](const std::string& name, const catalog::Settings& settings = {}) {
    std::vector<int64_t> layers;
    for (const Cut& cut : Subject(catalog::Bundled(name), settings).cuts)
      layers.push_back(cut.layers);
    return layers;
  };
  EXPECT_THAT(cuts("vit-b16"), ElementsAre(1, 3));
  EXPECT_THAT(cuts("llama-small"), ElementsAre(1, 2));
  EXPECT_THAT(cuts("llama-small", {{"layers", "3"}}), ElementsAre(0));
  EXPECT_THAT(cuts("resnet50"), ElementsAre(0));
  EXPECT_THAT(cuts("fnn"), ElementsAre(0));
}

TEST(Plan, ASlowLinkCostsWhatTheBackwardPassCannotHide) {
  const Choices choices = {{"set", {"layers=64"}}, {"nodes", {"1,2,8"}}, {"shard", {"none"}}};
  const Planned slow("llama-small", choices, Nodes(2, 0), {.link_bytes_per_s = 1e7});
  const double alone_s = slow.With("none").step_s().value();
  const double bytes = 4.0 * ParameterCount(slow.question.subject.whole);
  // Two nodes each send a half of the gradients in both directions, and eight send seven eighths.
  const double two_s = slow.With("none", 2).step_s().value();
  EXPECT_NEAR(two_s, bytes / 1e7 + alone_s * 0.4, 0.05 * alone_s);
  EXPECT_NEAR(slow.With("none", 8).step_s().value() - two_s, 0.75 * bytes / 1e7, 1e-6);
  EXPECT_GT(slow.With("none", 8).step_s().high(), 1.5 * slow.With("none", 8).step_s().value());

  // Only the embedding and the last bucket come after all computation.
  const Planned fast("llama-small", choices, Nodes(2, 0), {.link_bytes_per_s = 1e9});
  EXPECT_NEAR(fast.With("none", 2).step_s().value() - alone_s,
              (4.0 * 8192 * 384 + (25 << 20)) / 1e9, 1e-6);
}

TEST(Plan, WithoutASecondNodeMoreNodesHaveMemoryButNoTime) {
  const Planned plan("llama-small", {{"nodes", {"1,2"}}}, Nodes(1, 0));
  const Prediction& two = plan.With("zero3", 2);
  EXPECT_TRUE(two.fits());
  EXPECT_FALSE(two.has_step_s());
  EXPECT_EQ(plan.With("none").verdict(), "first, but another may be as good");
  EXPECT_THAT(two.verdict(), HasSubstr("timing it takes 2 nodes, and there is 1"));
}

TEST(Plan, ProbesOverruleTheEstimateOfMemory) {
  const Choices choices = {{"shard", {"none,zero3"}}};
  const Planned hungry("llama-small", choices, Nodes(1, 2), {.unforeseen_bytes = 70e9});
  EXPECT_FALSE(hungry.With("none").fits());
  EXPECT_THAT(hungry.With("none").verdict(), HasSubstr("too little to spare"));
  const Planned failing("llama-small", choices, Nodes(1, 2), {.runs_out = "zero3"});
  EXPECT_FALSE(failing.With("zero3").fits());
  EXPECT_THAT(failing.With("zero3").verdict(), HasSubstr("it ran out"));
  EXPECT_EQ(failing.With("none").place(), 1);
}

TEST(Plan, ItRecomputesOnlyWhereMemoryIsShort) {
  const auto recomputes = [](const std::string& length) {
    const Planned plan("llama-3.1-8b", {{"set", {"length=" + length}}, {"shard", {"zero3"}}},
                       Nodes(1, 8));
    return plan.ranking.size() > 1 && plan.ranking[0].prediction.recompute();
  };
  EXPECT_FALSE(recomputes("1024"));
  EXPECT_TRUE(recomputes("8192"));
}

TEST(Plan, TheGoalAndTheDeadlineDecideAndOnlyIntervalsNameABest) {
  const Choices choices = {{"nodes", {"1,2"}}, {"shard", {"none"}}, {"batch", {"4"}}};
  const auto first = [&](const World& world, const TrainingJob& job, const Choices& more = {}) {
    return Planned("llama-small", cli::Override(choices, more), Nodes(2, 1), world, job)
        .ranking[0]
        .prediction;
  };
  const World world{.link_bytes_per_s = 1e9};
  const Prediction fastest = first(world, {.samples = 1e6});
  EXPECT_EQ(fastest.nodes(), 2);
  EXPECT_EQ(fastest.verdict(), "best");
  EXPECT_DOUBLE_EQ(fastest.time_s().value(), fastest.step_s().value() * 1e6 / 8);
  EXPECT_DOUBLE_EQ(first(world, {.tokens = 256e6}).time_s().value(), fastest.time_s().value());
  const auto hours = analysis::Goal::kGpuHours;
  EXPECT_EQ(first(world, {.goal = hours, .samples = 1e6}).nodes(), 1);
  EXPECT_EQ(first(world, {hours, 1e6, 0, fastest.time_s().high()}).nodes(), 2);
  EXPECT_EQ(first(world, {hours, 1e6, 0, fastest.time_s().value() + 1}).verdict(),
            "it may miss the deadline");
  EXPECT_EQ(first({.deviation = 0.2}, {.samples = 1e6}).verdict(),
            "first, but another may be as good");
  EXPECT_EQ(first(world, {.samples = 1e6}, {{"repeat", {"1"}}}).verdict(), "one run, no interval");
  const Prediction tuned =
      first(world, {.samples = 1e6}, {{"engine", {"libtorch"}}, {"tuning", {"tuned"}}});
  EXPECT_FALSE(tuned.has_time_s());
  EXPECT_THAT(tuned.sbatch(), testing::Not(HasSubstr("--time")));
}

// Returns the one case that the agents would run for the request.
v1::RunSpec SoleCase(const v1::CampaignRequest& request, const std::vector<v1::Hello>& nodes) {
  scheduler::Campaign campaign{.request = cli::Accepted(request)};
  campaign.settings = scheduler::ExpandSweeps(campaign.request);
  campaign.placed.resize(campaign.settings.size());
  std::vector<scheduler::Agent> agents;
  agents.reserve(nodes.size());
  for (const v1::Hello& hello : nodes)
    agents.push_back(
        {.hello = hello, .kind = scheduler::HardwareKind(hello.node()), .connected = true});
  const auto cases = PlanCases(campaign, store::RefsTo(agents)).cases;
  EXPECT_EQ(cases.size(), 1);
  EXPECT_FALSE(cases.at(0).failure) << cases[0].failure->detail;
  return cases[0].spec;
}

TEST(PlanProperty, EveryProbeAndEveryCheckCanRunAndACheckIsNoProbe) {
  std::set<std::string> words;
  for (uint32_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    std::vector<v1::Hello> nodes = Nodes(1 + seed % 3, cli::Pick<int>(random, {0, 1, 4}), 16e9);
    if (seed % 4 == 0) nodes.push_back(MakeHello("z", 2, cli::Pick<int>(random, {0, 2})));
    const auto [targets, choices] = cli::DrawCommand(random);
    std::optional<Planned> plan;
    try {
      plan.emplace(targets[0], choices, nodes);
    } catch (const InputError&) {
      continue;
    }
    SCOPED_TRACE(Concat("seed ", seed));
    for (const Probe& probe : plan->probes) {
      v1::CampaignRequest request;
      *request.add_sweeps() = SweepFor(probe.spec, *probe.hardware);
      EXPECT_EQ(SoleCase(request, nodes).model().global_batch(), probe.spec.model().global_batch());
    }
    for (const auto& [candidate, it, checkpoint] : plan->ranking) {
      if (it.check().empty()) continue;
      SCOPED_TRACE(it.check());
      const auto [own_targets, own_choices] = cli::Parse(it.check());
      const v1::RunSpec spec = SoleCase(cli::BuildRequest(own_targets, own_choices), nodes);
      EXPECT_EQ(EstimatedBytes(plan->question.subject.whole, spec), candidate->estimated_bytes);
      EXPECT_LT(it.peak_bytes(), it.room_bytes());
      EXPECT_EQ(std::tuple(spec.nodes(), spec.ranks_per_node(), spec.model().global_batch(),
                           MicroBatchCount(spec), spec.engine(), spec.tuning(), spec.device()),
                std::tuple(it.nodes(), it.ranks_per_node(), it.global_batch(), it.accumulate(),
                           it.engine(), it.tuning(), it.device()));
      EXPECT_FALSE(spec.settings().contains("cut"));
      for (const std::string& word : Split(it.check(), ' ')) words.insert(word);
    }
  }
  EXPECT_THAT(words, testing::IsSupersetOf({"--nodes", "--shard", "--tensor-parallel", "--on",
                                            "--accumulate", "--recompute", "cpu", "cuda"}));
}

}  // namespace
}  // namespace trainbench::plan
