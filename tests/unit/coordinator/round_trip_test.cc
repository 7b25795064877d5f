// Every way of asking for the same work must give the same settings. Requests are drawn from seeds.
#include <gmock/gmock.h>

#include <fstream>
#include <random>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/protocol/json.h"
#include "coordinator/client/request/campaign_file.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/request/modules.h"
#include "coordinator/client/request/pasted_command.h"
#include "coordinator/client/request/scripts.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/scheduler/targets.h"
#include "tests/unit/coordinator/commands.h"
#include "tests/unit/coordinator/hellos.h"

namespace trainbench::cli {
namespace {

using scheduler::Form;
using scheduler::RunOption;
using scheduler::Setting;
using Texts = std::set<std::string>;

// An option with a list of choices, a flag or a switch needs no entry.
Words Examples(const RunOption& option) {
  static const std::map<std::string, Words> kExamples = {
      {"set", {"layers=2,3", "nodes=32", "max_bytes=1M", "lr=0.1,0.2", "data.numWorkers=1,2"}},
      {"count-samples", {"dim1", "loader", "12"}},
      {"trace", {testing::TempDir() + "/a trace.json"}},
      {"data", {"synthetic", "mnist", "/data/my pets"}},
      {"layout", {"classes", "table=a b.csv,label=kind"}},
      {"limit", {"100", "2000"}},
      {"mirror", {"file:///mirror"}},
      {"python", {"/opt/env/bin/python"}},
      {"on", {"each", "tag=fast", "gpu=A100", "gpu=H100", "node=a+b", "partition=p", "tag=none"}},
      {"threads", {"1", "2", "all"}},
      {"nodes", {"1", "2"}},
      {"ranks-per-node", {"1", "2", "all"}},
      {"batch", {"8", "16", "max"}},
      {"global-batch", {"32", "33"}},
      {"accumulate", {"1", "4"}},
      {"tensor-parallel", {"1", "2"}},
      {"seconds", {"0.25", "2m"}},
      {"steps", {"5", "3000000"}},
      {"epochs", {"1", "3"}},
      {"until-accuracy", {"88%", "0.123456789"}},
      {"seed", {"0", "7"}}};
  if (option.form == Form::kFlag) return {"true"};
  if (option.form == Form::kChoice || option.form == Form::kSwitch) return option.choices;
  return kExamples.at(option.name);
}

Choices Draw(std::mt19937& random, size_t count) {
  const auto& table = scheduler::RunOptions();
  Choices choices;
  while (choices.size() < count) {
    const RunOption& option = table[random() % table.size()];
    if (option.form == Form::kCampaign) continue;
    const bool single = option.form == Form::kFlag || option.form == Form::kText ||
                        option.form == Form::kParameters;
    Words values;
    std::ranges::sample(Examples(option), std::back_inserter(values), single ? 1 : 1 + random() % 2,
                        random);
    choices = Override(choices, {{option.name, values}});
  }
  return choices;
}

v1::CampaignRequest Ask(const Words& targets, const Choices& choices) {
  v1::CampaignRequest request = BuildRequest(targets, choices);
  request.set_id("test");
  return scheduler::Completed(request);
}

std::string Describe(const v1::RunSpec& spec) {
  v1::RunSpec rest = spec;
  rest.clear_settings();                                        // A map has no fixed order.
  if (rest.has_script()) rest.mutable_script()->clear_trace();  // It is never repeated.
  std::string text = MessageToJson(rest);
  for (const auto& [key, value] :
       std::map<std::string, std::string>(spec.settings().begin(), spec.settings().end()))
    text += Concat(' ', key, '=', value);
  return text;
}

// A refusal is a result too, which both ways must share.
Texts SettingsOf(const std::function<v1::CampaignRequest()>& ask) {
  Texts texts;
  try {
    for (const Setting& setting : scheduler::ExpandSweeps(ask()))
      texts.insert(Concat(Describe(setting.spec), setting.on, setting.each, setting.per_gpu,
                          setting.fixed_batch));
  } catch (const InputError&) {
    return {"refused"};
  }
  return texts;
}

scheduler::Agent MakeAgent(const std::string& name, uint32_t cores, int gpus,
                           const std::string& tag) {
  scheduler::Agent agent{.hello = MakeHello(name, cores, gpus), .connected = true};
  v1::Hello& hello = agent.hello;
  hello.add_tags(tag);
  hello.mutable_allocation()->set_partition("p");
  agent.kind = scheduler::HardwareKind(hello.node());
  return agent;
}

std::vector<scheduler::NewCase> CasesOf(const v1::CampaignRequest& request) {
  static const scheduler::Agent kA = MakeAgent("a", 4, 0, "fast"),
                                kB = MakeAgent("b", 4, 0, "slow"),
                                kG = MakeAgent("g", 8, 2, "fast");
  scheduler::Campaign campaign{.request = request, .settings = scheduler::ExpandSweeps(request)};
  campaign.placed.resize(campaign.settings.size());
  return scheduler::PlanCases(campaign, {&kA, &kB, &kG}).cases;
}

std::string Describe(const scheduler::NewCase& planned) {
  const v1::Target& target = planned.target;
  const bool named = !target.agent_names().empty();  // Names leave no choice to a tag or partition.
  return Describe(planned.spec) + (named ? Join(target.agent_names(), "+") : MessageToJson(target));
}

// Returns what --like with further options must equal: the earlier command with those options.
Texts SettingsWith(const v1::CampaignRequest& request, const Choices& further,
                   const Words& dropped = {}) {
  auto [targets, choices] = Parse(CommandsOf(request).at(0));
  if (further.contains("data")) choices.erase("layout");
  for (const std::string& name : dropped) choices.erase(name);
  return SettingsOf([&] { return Ask(targets, Override(choices, further)); });
}

void CheckCase(const v1::CampaignRequest& request, const scheduler::NewCase& planned,
               const Choices& further) {
  SCOPED_TRACE(Describe(planned));
  const StoredCase stored{planned.spec, planned.target};
  const v1::CampaignRequest again = RequestLike(request, stored, {});
  Words cases;
  std::ranges::transform(CasesOf(again), std::back_inserter(cases),
                         [](auto& it) { return Describe(it); });
  EXPECT_THAT(cases, testing::ElementsAre(Describe(planned))) << CommandsOf(again)[0];

  // The case's place and share of the cores do not hold for another device or layout.
  Choices own = ChoicesOf(again.sweeps(0));
  const auto changes = [&](const char* name) {
    return further.contains(name) && further.at(name) != own[name];
  };
  Words dropped;
  if (changes("device")) dropped = {"on", "threads", "smt"};
  if (changes("ranks-per-node")) dropped.emplace_back("threads");
  if (changes("nodes") && !planned.target.agent_names().empty()) dropped.emplace_back("on");
  EXPECT_EQ(SettingsOf([&] { return RequestLike(request, stored, further); }),
            SettingsWith(again, further, dropped));
}

TEST(RoundTripTest, EveryWayOfAskingGivesTheSameSettings) {
  const std::string script = testing::TempDir() + "/round trip.py";
  std::ofstream(script) << "import trainbench\n";
  // Python takes long to start, so this stands in for its search.
  const std::string finder = testing::TempDir() + "/finder";
  WriteFileAtomically(finder, "#!/bin/sh\necho " + ShellWord(script) + "\n", 0755);
  setenv("TRAINBENCH_PYTHONS", finder.c_str(), 1);
  const std::vector<Words> all_targets = {{ModuleTarget("project.train")},
                                          {"fnn"},
                                          {"cnn-mnist"},
                                          {"paradnn-fc"},
                                          {"xmc"},
                                          {"matmul"},
                                          {"transfer"},
                                          {"allreduce"},
                                          {script},
                                          {"fnn", "memory"},
                                          {"paradnn-fc", script}};
  const std::vector<Choices> for_scripts = {
      {{"arguments", {"--note", "it's $HOME"}}},
      {{"arguments", {"{batch}", "--seed={seed}"}}, {"batch", {"4"}}},
      {{"arguments", {"{batch}", "n={data.numWorkers}", "${seed}"}},
       {"batch", {"4", "max"}},
       {"set", {"data.numWorkers=3"}}},
      {{"arguments", {"{global_batch}", "{precision}", "{lr}"}},
       {"global-batch", {"9"}},
       {"precision", {"bf16"}}}};
  int accepted = 0, cases = 0;
  Texts used;
  for (uint32_t seed = 0; seed < 700 && !HasFailure(); ++seed) {
    std::mt19937 random(seed);
    const Words& targets = all_targets[random() % all_targets.size()];
    Choices choices = Draw(random, random() % 6);
    if (IsScript(targets.back()))
      choices = Override(for_scripts[random() % for_scripts.size()], choices);
    const Texts direct = SettingsOf([&] { return Ask(targets, choices); });
    if (direct.contains("refused")) continue;
    ++accepted;
    for (const auto& [name, values] : choices) used.insert(name);
    const v1::CampaignRequest request = StoredRequest(MessageToJson(Ask(targets, choices)));
    SCOPED_TRACE(Concat("seed ", seed, ": ", CommandsOf(request)[0]));
    EXPECT_EQ(SettingsOf([&] { return v1::CampaignRequest(request); }), direct);
    EXPECT_EQ(SettingsWith(request, {}), direct);
    EXPECT_EQ(SettingsOf([&] { return RequestLike(request, std::nullopt, {}); }), direct);

    const Choices further = Draw(random, 1 + random() % 2);
    if (further.contains("data")) choices.erase("layout");
    EXPECT_EQ(SettingsOf([&] { return RequestLike(request, std::nullopt, further); }),
              SettingsOf([&] { return Ask(targets, Override(choices, further)); }));
    for (const scheduler::NewCase& planned : CasesOf(request)) {
      CheckCase(request, planned, further);
      ++cases;
    }
  }
  EXPECT_GT(accepted, 200);
  EXPECT_GT(cases, 600);
  for (const RunOption& option : scheduler::RunOptions())
    EXPECT_TRUE(option.form == Form::kCampaign || used.contains(option.name)) << option.name;
}

TEST(RoundTripTest, OnlyALengthThatNobodyAskedForAdapts) {
  const auto adapts = [](const v1::CampaignRequest& request) {
    return CasesOf(request).at(0).spec.length().adapts();
  };
  const v1::CampaignRequest plain = Ask({"fnn"}, {}), three = Ask({"fnn"}, {{"seconds", {"3"}}});
  EXPECT_TRUE(adapts(plain));
  EXPECT_FALSE(adapts(three));
  EXPECT_FALSE(adapts(Ask({"matmul"}, {})));

  // Stored cases of the default length may lack the mark.
  const scheduler::NewCase planned = CasesOf(three).at(0);
  EXPECT_TRUE(adapts(RequestLike(plain, StoredCase{planned.spec, planned.target}, {})));
  scheduler::Campaign open{.request = plain, .settings = scheduler::ExpandSweeps(plain)};
  open.placed = {true};
  open.cases.push_back({.spec = planned.spec, .target = planned.target});
  const scheduler::Agent agent = MakeAgent("a", 4, 0, "fast");
  EXPECT_THAT(scheduler::PlanCases(open, {&agent}).cases, testing::IsEmpty());
}

TEST(RoundTripTest, APastedCommandIsAnsweredWithTheRightOne) {
  const std::map<std::string, std::string> rights = {
      {"run python train.py", "run train.py"},
      {"run python -u -m pkg.train lr=3", "run -m pkg.train -- lr=3"},
      {"run python3 a.py --epochs 9 --lr 1 --slurm gpu",
       "run a.py --slurm gpu -- --epochs 9 --lr 1"},
      {"run python a.py --threads 1,2 --dry-run", "run a.py --dry-run --threads 1,2"},
      {"run python a.py --batch 8 -- -b {batch}", "run a.py --batch 8 -- -b '{batch}'"},
      {"--home h submit --wait --python python3 -- python a.py --seed 1",
       "--home h submit --wait --python python3 a.py -- --seed 1"},
      {"run -- env/bin/python -m a", "run -m a --python env/bin/python"},
      {"run torchrun --standalone --nproc_per_node=4 a.py -v", "run a.py --ranks-per-node 4 -- -v"},
      {"run torchrun --nnodes 1:2 --nproc-per-node gpu -m a",
       "run -m a --nodes 2 --ranks-per-node all"},
      {"run python -m torch.distributed.run --nproc_per_node 2 a.py",
       "run a.py --ranks-per-node 2"},
      {"run accelerate launch --num_processes 2 a.py", "run a.py --ranks-per-node 2"}};
  for (const auto& [typed, right] : rights) {
    EXPECT_THAT([&] { RefusePastedCommand(Split(typed, ' ')); },
                testing::ThrowsMessage<InputError>(testing::EndsWith(": trainbench " + right)));
    EXPECT_NO_THROW(RefusePastedCommand(Split(right, ' ')));
  }
  for (const char* typed : {"run a.py -- python b.py", "run --name python a.py", "logs python"})
    EXPECT_NO_THROW(RefusePastedCommand(Split(typed, ' '))) << typed;
}

TEST(RoundTripTest, RefusesBeforeQueueingWhatWouldFailLater) {
  const std::string script = testing::TempDir() + "/precision.py";
  std::ofstream(script) << "import trainbench\n";
  const struct {
    std::string target;
    Choices choices;
    const char* want;  // Null if it is accepted.
  } cases[] = {
      {"xmc", {{"device", {"cuda"}}, {"ranks-per-node", {"all"}}}, "runs as one rank"},
      {"xmc", {{"device", {"cpu"}}, {"ranks-per-node", {"all"}}}, nullptr},
      {"fnn",
       {{"engine", {"native"}}, {"task", {"infer"}}, {"ranks-per-node", {"all"}}},
       "runs as one rank"},
      {"fnn", {{"engine", {"native"}}, {"ranks-per-node", {"all"}}}, nullptr},
      {"alexnet", {{"engine", {"jax"}}, {"set", {"image=64"}}}, "uneven adaptive_avg_pool"},
      {"alexnet", {{"engine", {"tensorflow"}}, {"set", {"image=64"}}}, "uneven adaptive_avg_pool"},
      {"alexnet", {{"engine", {"pytorch"}}, {"set", {"image=64"}}}, nullptr},
      {"alexnet", {{"engine", {"jax"}}}, nullptr},
      {"fnn", {{"on", {"hardware=X 4 cores+tag=fast"}}}, "put hardware=KIND last"},
      {script, {{"precision", {"bf61"}}, {"arguments", {"{precision}"}}}, "unknown precision"},
  };
  for (const auto& c : cases) {
    const auto expand = [&] { scheduler::ExpandSweeps(Ask({c.target}, c.choices)); };
    if (c.want == nullptr) {
      EXPECT_NO_THROW(expand()) << c.target;
    } else {
      EXPECT_THAT(expand, testing::ThrowsMessage<InputError>(testing::HasSubstr(c.want)));
    }
  }
}

}  // namespace
}  // namespace trainbench::cli
