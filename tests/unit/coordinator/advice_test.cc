// Every command that explain and recommend suggest is accepted, can be met by the known agents,
// fits their memory, and differs from what was run. Homes are drawn from seeds, and filled by the
// real coordinator.
#include <set>

#include "common/base/files.h"
#include "common/model/memory.h"
#include "common/protocol/json.h"
#include "coordinator/client/analysis/job_advice.h"
#include "coordinator/client/analysis/step_advice.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/scheduler/lowered_models.h"
#include "coordinator/scheduler/planner.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/store/database.h"
#include "coordinator/store/evidence.h"
#include "tests/unit/coordinator/drawn_commands.h"
#include "tests/unit/coordinator/hellos.h"

namespace trainbench::cli {
namespace {

using namespace analysis;
namespace fs = std::filesystem;

bool FitsMemory(const v1::RunSpec& spec, scheduler::LoweredModels& models, const v1::Node& node) {
  if (!spec.has_model()) return true;
  const uint64_t room = trainbench::OnGpu(spec) ? node.gpus(0).memory_bytes()
                                                : node.memory_bytes() / spec.ranks_per_node();
  return model::EstimateMemory(models.Of(spec), scheduler::MicroBatch(spec), ConfigurationOf(spec),
                               spec.nodes())
             .peak <= room;
}

// A home whose agents finish each run at once. It has either a command's own agent, or a service.
class Home {
 public:
  explicit Home(std::mt19937& random)
      : random_(random), command_id_(random() % 3 == 0 ? "own" : "") {
    const size_t count = command_id_.empty() ? 1 + random() % 4 : 1;
    for (int gpus = 0; agents_.size() < count;) {
      if (agents_.empty() || random() % 2 == 0) gpus = Pick<int>(random, {0, 1, 2, 4});
      const std::string name(1, static_cast<char>('a' + agents_.size()));
      v1::Hello hello = MakeHello(name, gpus > 0 ? 4 : 2, gpus, uint64_t{2} << 30);
      hello.set_command_id(command_id_);
      if (command_id_.empty() && random() % 4 == 0) hello.clear_script_directories();
      if (random() % 4 == 0) hello.mutable_frameworks()->erase("pytorch");
      EXPECT_TRUE(dispatcher_.Join(hello, 0));
      agents_.push_back(
          {.hello = hello, .kind = scheduler::HardwareKind(hello.node()), .connected = true});
      Send(agents_.back(), {});
    }
  }
  ~Home() { fs::remove_all(folder_); }

  Table Query(const store::Query& query) const {
    return store::RunQuery(store::ResultsFile(folder_), query);
  }

  void Run(v1::CampaignRequest request) {
    request.set_command_id(command_id_);
    requests_[request.id()] = request;
    dispatcher_.Submit(request);
    scheduler::LoweredModels models(request);
    for (dispatcher_.Commit(0); scheduler::IsOpen(dispatcher_.Progress(request.id()).state());
         dispatcher_.Commit(0)) {
      for (scheduler::Agent& agent : agents_) Obey(agent, models);
    }
  }

  void LoseAnAgent() {
    if (agents_.size() < 2) return;
    v1::RunEvent goodbye;
    goodbye.mutable_goodbye();
    Send(agents_.back(), {goodbye});
    dispatcher_.Commit(0);
    agents_.pop_back();
  }

  void LoadCases() {
    for (const Row& row : Query({"SELECT case_id, spec, target FROM client_cases"}).rows) {
      StoredCase& stored =
          cases_[TextOf(row[0])] = {StoredSpec(TextOf(row[1])), {}, command_id_.empty()};
      EXPECT_TRUE(JsonToMessage(TextOf(row[2]), stored.target));
    }
  }

  v1::CampaignRequest Like(const std::string& id, const Choices& choices) const {
    return RequestLike(requests_.at(id.substr(0, id.find('-'))),
                       cases_.contains(id) ? std::optional(cases_.at(id)) : std::nullopt, choices);
  }

  void Check(const std::string& command, const std::string& campaign_id) const {
    SCOPED_TRACE(command + "\nafter " + CommandsOf(requests_.at(campaign_id))[0]);
    if (command.starts_with("trainbench check")) return CheckNodes(command);
    auto [targets, choices] = Parse(command);
    const auto like = choices.extract("like");
    scheduler::Campaign campaign;
    ASSERT_NO_THROW(campaign.request = Accepted(like ? Like(like.mapped()[0], choices)
                                                     : BuildRequest(targets, choices)));
    campaign.request.set_command_id(command_id_);
    campaign.settings = scheduler::ExpandSweeps(campaign.request);
    campaign.placed.resize(campaign.settings.size());
    const v1::CampaignRequest& before = requests_.at(campaign_id);
    bool differs = campaign.request.auto_repeat() && !before.auto_repeat();
    scheduler::LoweredModels models(campaign.request);
    for (const scheduler::NewCase& planned : PlanCases(campaign, RefsTo(agents_)).cases) {
      ASSERT_FALSE(planned.failure) << planned.failure->detail;
      const auto is_same = [&](const auto& entry) {
        return entry.first.starts_with(campaign_id + "-") &&
               entry.second.target.hardware_kind() == planned.target.hardware_kind() &&
               MessageKey(entry.second.spec) == MessageKey(planned.spec);
      };
      differs |= std::ranges::none_of(cases_, is_same);
      for (const scheduler::Agent& agent : agents_) {
        EXPECT_TRUE(!Fits(agent, planned.target) ||
                    FitsMemory(planned.spec, models, agent.hello.node()));
      }
    }
    EXPECT_TRUE(differs);
  }

 private:
  static fs::path NewFolder() {
    fs::path folder = fs::temp_directory_path() / ("advice-" + RandomHex(8));
    fs::create_directories(folder);
    return folder;
  }

  void CheckNodes(const std::string& command) const {
    const Words words = Split(command, ' ');
    if (words.size() < 4 || words[2] != "--nodelist") return;
    for (const std::string& node : Split(words[3], ','))
      EXPECT_EQ(std::ranges::count(agents_, node, [](auto& it) { return it.hello.name(); }), 1);
  }

  void Send(scheduler::Agent& agent, std::vector<v1::RunEvent> events,
            const std::string& run_id = "") {
    v1::SessionRequest message;
    for (v1::RunEvent& event : events) {
      event.set_sequence(++agent.last_sequence);
      event.set_run_id(run_id);
      *message.add_events() = event;
    }
    dispatcher_.Hear(agent.hello.incarnation(), message, 0);
  }

  void Obey(scheduler::Agent& agent, scheduler::LoweredModels& models) {
    const v1::Assignment order = dispatcher_.Orders(agent.hello.incarnation()).value().assignment();
    const v1::RunSpec& spec = order.spec();
    std::vector<v1::RunEvent> events(1);
    events[0].set_rank(order.first_rank());
    if (order.stop()) {
      events[0].mutable_released();
      return Send(agent, events, order.run_id());
    }
    if (!order.has_spec()) return;
    events[0].mutable_prepared()->set_work_hash(spec.workload() + spec.model().task());
    events[0].mutable_prepared()->set_flops_per_sample(1000);
    const uint32_t asked = spec.model().global_batch() + spec.script().global_batch();
    const uint32_t batch = asked > 0 ? asked : RankCount(spec) * MicroBatchCount(spec);
    for (uint32_t i = 0; i < spec.ranks_per_node(); ++i) {
      v1::RunEvent started, ended;
      started.set_rank(order.first_rank() + i);
      ended.set_rank(started.rank());
      started.mutable_worker()->mutable_started()->set_global_batch(batch);
      if (spec.script().max_batch())
        started.mutable_worker()->mutable_started()->set_found_batch(batch);
      v1::Finished& finished = *ended.mutable_rank_ended()->mutable_finished();
      finished.set_steps(10);
      finished.set_samples(1000);
      finished.set_train_s(1 + 0.1 * (random_() % 4));
      if (!FitsMemory(spec, models, agent.hello.node()))
        ended.mutable_rank_ended()->mutable_failure()->set_reason(Name(Reason::kOutOfMemory));
      events.insert(events.end(), {started, ended});
    }
    Send(agent, events, order.run_id());
  }

  std::mt19937& random_;
  std::string command_id_;
  fs::path folder_ = NewFolder();
  store::Store store_{store::ResultsFile(folder_), /*serving=*/false};
  server::Dispatcher dispatcher_{store_, folder_, {}, 0};
  std::vector<scheduler::Agent> agents_;
  std::map<std::string, v1::CampaignRequest> requests_;
  std::map<std::string, StoredCase> cases_;
};

// Returns the commands for each case under every limit, and for jobs of every goal.
std::set<std::string> Suggestions(Advisor& advisor, const CaseList& cases, const RunList& runs) {
  const CaseList measured = Measured(Where(cases, RunsModel));
  std::vector<Explanation> steps;
  for (const CaseRow* row : measured) {
    for (int limit = 0; limit <= static_cast<int>(Limit::kNoCeilings); ++limit) {
      steps.push_back({.row = row,
                       .flops_per_s = 1,
                       .loader = Loader{1, 3},
                       .limit = static_cast<Limit>(limit),
                       .nodes = row->node});
    }
  }
  std::set<std::string> commands;
  const StepAdvice step_advice(advisor, steps);
  for (const Explanation& step : steps) commands.insert(step_advice.Next(step).command);
  for (const TrainingJob& job :
       {TrainingJob{.samples = 1e6}, TrainingJob{.samples = 1e6, .deadline_s = 1},
        TrainingJob{.samples = 1e6, .deadline_s = 1400},
        TrainingJob{.goal = Goal::kEnergy, .samples = 1e6}}) {
    const std::vector<Ranking> rankings = Recommend(measured, runs, {}, job);
    JobAdvice advice(advisor, rankings);
    for (const Ranking& ranking : rankings) {
      for (const Advice& it : advice.For(ranking)) commands.insert(it.command);
      if (ranking[0].row->work == Work::kScript)
        commands.insert(advice.ForOverheads(ranking[0]).command);
    }
  }
  commands.erase("");
  return commands;
}

TEST(AdviceProperty, EverySuggestedCommandHolds) {
  std::set<std::string> words;
  for (uint32_t seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(Concat("seed ", seed));
    std::mt19937 random(seed);
    Home home(random);
    for (int count = 0; count < 12;) {
      const auto [targets, choices] = DrawCommand(random);
      try {
        home.Run(Accepted(BuildRequest(targets, Override({{"repeat", {"2"}}}, choices)),
                          Concat("test", count)));
        ++count;
      } catch (const InputError&) {
        continue;
      }
    }
    if (seed % 2 == 1) home.LoseAnAgent();
    home.LoadCases();
    const auto cases = Fetch(home, store::Cases({}));
    const auto runs = Fetch(home, store::GoodRuns({}));
    const auto descriptions = Fetch(home, store::Descriptions({}));
    const auto hellos = Fetch(home, store::Hellos());
    const auto spell_out = [&](const CaseRow& row, const Changes& changes) {
      Choices choices;
      for (const auto& [name, value] : changes) choices[name].push_back(value);
      return CommandsOf(home.Like(*row.case_id, choices)).at(0);
    };
    for (const auto& [id, own] : IndexBy(RefsTo(cases), &CaseRow::campaign_id)) {
      Advisor advisor(own, descriptions, hellos,
                      {[](const Text& /*any*/) { return true; }, spell_out});
      for (const std::string& command : Suggestions(advisor, own, RefsTo(runs))) {
        home.Check(command, *id);
        for (const std::string& word : Split(command, ' ')) words.insert(word);
      }
    }
  }
  EXPECT_THAT(words,
              testing::IsSupersetOf({"check", "matmul", "--batch", "--accumulate", "--threads",
                                     "--data", "--set", "--trace", "fp32,bf16", "cuda",
                                     "--ranks-per-node", "--nodes", "--tensor-parallel", "stock",
                                     "stock,tuned", "--engine", "auto", "--seconds"}));
}

}  // namespace
}  // namespace trainbench::cli
