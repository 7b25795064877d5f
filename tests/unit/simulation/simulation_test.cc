// Drives the real agents, dispatcher, scheduler, store and spools through random histories, with
// fake clocks, links and ranks. TRAINBENCH_HISTORIES sets how many there are.
#include <SQLiteCpp/Database.h>
#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <random>

#include "common/base/text.h"
#include "coordinator/server/dispatcher.h"
#include "tests/unit/simulation/simulated_node.h"

namespace trainbench::simulation {
namespace {

namespace fs = std::filesystem;

constexpr int kShards = 4;
constexpr int kEventsPerHistory = 150;
constexpr double kHeartbeatSeconds = 2;
// Within this time an agent sends something, if only the hello of a new link.
constexpr double kLongestSilenceSeconds = 30;
// The last two nodes share their cores.
constexpr std::array<std::pair<const char*, const char*>, 4> kNodes = {
    {{"a", "host1"}, {"b", "host2"}, {"c", "host3"}, {"d", "host3"}}};

// Each query finds what must not be, once all work has ended.
constexpr std::array kViolations = {
    "SELECT run_id FROM stored_runs WHERE state IN ('queued', 'running')",
    "SELECT run FROM stored_seats WHERE NOT released",
    // A run that ended twice.
    "SELECT max(end_order) FROM stored_runs HAVING max(end_order) <> count(*)",
    "SELECT run_id FROM stored_runs WHERE reason IN ('stopped', 'peer_lost')",
    "SELECT run_id FROM stored_runs WHERE (state = 'succeeded') <> (samples IS NOT NULL)",
    "SELECT run_id FROM stored_runs WHERE samples <> "
    "(SELECT total(samples) FROM stored_windows WHERE run = id)",
    "SELECT run FROM stored_windows GROUP BY run, rank HAVING max(number) + 1 <> count(*)",
    "SELECT case_id FROM stored_runs GROUP BY case_id, repeat "
    "HAVING count(*) > 3 OR sum(state = 'succeeded') > 1",
    // A run that failed by itself was replaced.
    "SELECT a.run_id FROM stored_runs AS a JOIN stored_runs AS b USING (case_id) "
    "WHERE a.reason = 'diverged' AND b.id > a.id",
    // A complete campaign lacks a repeat or a replacement.
    "SELECT case_id FROM stored_cases JOIN stored_campaigns AS p USING (campaign_id) "
    "JOIN stored_runs AS r USING (case_id) WHERE p.state = 'complete' "
    "GROUP BY case_id HAVING sum(r.state = 'succeeded') <> request ->> 'repeat' "
    "AND NOT sum(coalesce(reason IN ('diverged', 'no_agent'), 0)) "
    "AND sum(repeat = succeeded + 1) <> 3",
    "PRAGMA foreign_key_check",
};

class History {
 public:
  // `seen` counts how runs ended.
  History(uint64_t seed, fs::path home, std::map<std::string, int>& seen)
      : random_(seed), home_(std::move(home)), seen_(seen) {
    Restart();
    reader_.emplace(File().string());
    states_.emplace(*reader_, "SELECT run_id, state, reason FROM stored_runs");
    for (size_t node = 0; node < kNodes.size(); ++node) Start(node);
  }

  void Play() {
    for (int i = 0; i < kEventsPerHistory && !testing::Test::HasFailure(); ++i) {
      Happen();
      RemoveAgentsThatLeft();
    }
    Heal();
    CheckEnd();
  }

 private:
  fs::path File() const { return home_ / "results.db"; }
  size_t Below(size_t bound) { return random_() % bound; }

  void Happen() {
    const size_t node = Below(kNodes.size());
    const size_t die = Below(100);
    if (die < 4 || requests_.empty()) return Submit();
    if (die < 5) return Cancel();
    if (die < 25) return Commit();
    if (die < 27) return Below(4) == 0 ? Restart() : LoseUncommitted();
    if (die < 32) return PassSeconds(Below(4) == 0 ? 40 : 4);
    if (die < 33) return Pause();
    if (!agents_[node]) return Start(node);
    Node& agent = *agents_[node];
    if (die < 35) return Crash(node);
    if (die < 36) return Leave(agent);
    if (die < 37) return agent.Diverge();
    if (die < 39) return Disconnect(agent);
    if (die < 42) return Repeat(agent);
    if (die < 44) return Reorder(agent);
    if (die < 72) return Work(agent);
    if (die < 84) return agent.AwaitRequest(kHeartbeatSeconds);
    Exchange(agent);
  }

  void Submit() {
    if (requests_.empty() || Below(3) > 0) {
      v1::CampaignRequest& request = requests_.emplace_back();
      request.set_id(Concat("campaign", requests_.size()));
      request.set_repeat(1 + Below(2));
      request.set_wait(Below(4) > 0);
      (*request.mutable_descriptions())["tiny"] =
          "{input: 4, optimizer: {sgd: 0.1}, batch: 2, layers: [dense: 10]}";
      v1::Sweep& sweep = *request.add_sweeps();
      sweep.add_workloads("tiny");
      for (size_t seed = 1 + Below(2); seed > 0; --seed) sweep.add_seeds(seed);
      sweep.add_nodes(1 + Below(2));
      if (Below(5) == 0) sweep.add_on("each");
    }
    dispatcher_->Submit(requests_.back());
    submitted_.insert(requests_.back().id());
  }

  void Cancel() {
    const std::string& id = requests_[Below(requests_.size())].id();
    if (!stored_.contains(id)) return;
    if (dispatcher_->Cancel(id)) cancelling_.insert(id);
  }

  void Start(size_t node) {
    agents_[node] = std::make_unique<Node>(truth_, home_, Concat("i", ++incarnations_),
                                           kNodes[node].first, kNodes[node].second);
    Deliver(*agents_[node]);
  }

  void Crash(size_t node) {
    if (Below(2) == 0) Disconnect(*agents_[node]);  // A power cut closes no connection.
    agents_[node].reset();
  }

  void Leave(Node& agent) {
    if (Below(4) == 0) return agent.daemon->Drain();
    agent.daemon->Leave("a signal", /*interrupted=*/true);
    agent.world.Advance(0);
    if (Below(4) == 0) return;  // Its rank is slow to end.
    Work(agent);
    Exchange(agent);
  }

  void RemoveAgentsThatLeft() {
    for (auto& agent : agents_) {
      if (!agent || !agent->world.exit_error) continue;
      EXPECT_EQ(*agent->world.exit_error, "");
      Disconnect(*agent);
      agent.reset();
    }
  }

  // The coordinator learns only here of a link that the agent has ended.
  bool Connected(Node& agent) {
    if (agent.session && *agent.session != agent.world.ended_links) {
      agent.session.reset();
      dispatcher_->Disconnect(agent.Id());
    }
    return agent.session.has_value();
  }

  void Disconnect(Node& agent) {
    agent.world.EndLink();
    agent.session.reset();
    dispatcher_->Disconnect(agent.Id());
  }

  void Work(Node& agent) {
    const auto finished = agent.Work();
    if (!finished) return;
    const auto run = dispatcher_->State().runs.find(*finished);
    if (run != dispatcher_->State().runs.end() && !run->second.final) in_time_.insert(*finished);
  }

  // Handles the requests as the hub does.
  void Deliver(Node& agent) {
    for (const v1::SessionRequest& request : agent.TakeRequests()) {
      if (!Connected(agent)) {
        ASSERT_EQ(request.hello().incarnation(), agent.Id())
            << "acknowledged events were forgotten";
        if (!dispatcher_->Join(request.hello(), now_)) return Disconnect(agent);
        agent.session = agent.world.ended_links;
      }
      if (!dispatcher_->Hear(agent.Id(), request, now_)) return Disconnect(agent);
    }
  }

  void Exchange(Node& agent, double longest_wait_s = kHeartbeatSeconds) {
    if (Connected(agent) || agent.world.wire.empty()) agent.AwaitRequest(longest_wait_s);
    Deliver(agent);
  }

  void Repeat(Node& agent) {
    if (Connected(agent)) agent.RepeatRequests();
  }

  void Reorder(Node& agent) {
    std::ranges::shuffle(agent.world.wire, random_);
    Deliver(agent);
    Disconnect(agent);
  }

  // Some agents are cut off meanwhile, or get no further than their hello.
  void PassSeconds(int seconds) {
    const size_t silent = Below(1 << kNodes.size()) & Below(1 << kNodes.size());
    for (int passed = 0; passed < seconds; passed += seconds / 4) {
      for (size_t node = 0; node < kNodes.size(); ++node) {
        if (!agents_[node]) continue;
        if ((silent >> node & 1) != 0) {
          Disconnect(*agents_[node]);
        } else {
          Exchange(*agents_[node], seconds > 4 ? kLongestSilenceSeconds : kHeartbeatSeconds);
        }
      }
      const int64_t whole_seconds = seconds / 4;
      now_ += whole_seconds;
      const size_t node = Below(kNodes.size());
      if (agents_[node] && !Connected(*agents_[node]) && Below(4) == 0) Exchange(*agents_[node]);
      if (Below(2) == 0) dispatcher_->PickUpSpools(now_);
      dispatcher_->Tick(now_);
    }
  }

  void Pause() {
    const size_t before = dispatcher_->State().agents.size();
    dispatcher_->Tick(now_ += 3600);
    EXPECT_EQ(dispatcher_->State().agents.size(), before) << "a pause lost agents";
    for (const auto& agent : agents_) {
      if (agent) Disconnect(*agent);
    }
  }

  void Restart() {
    dispatcher_.reset();
    store_.reset();
    store_.emplace(File(), /*serving=*/false);
    dispatcher_.emplace(*store_, home_, server::Timeouts{}, now_);
    LoseSessions();
  }

  void LoseUncommitted() {
    dispatcher_->Reload(now_);
    LoseSessions();
  }

  void LoseSessions() {
    submitted_.clear();
    cancelling_.clear();
    for (const auto& agent : agents_) {
      if (agent) Disconnect(*agent);
    }
  }

  // One reply in ten is lost.
  void Commit() {
    const server::Changes changes = dispatcher_->Commit(now_);
    stored_.merge(std::exchange(submitted_, {}));
    cancelled_.merge(std::exchange(cancelling_, {}));
    CheckCommitted();
    for (const auto& agent : agents_) {
      if (!agent || !Connected(*agent) || !changes.agents.contains(agent->Id())) continue;
      const auto orders = dispatcher_->Orders(agent->Id());
      const bool arrives = Below(10) > 0;
      // An agent that was removed is told what was stored, before its link is closed.
      v1::SessionResponse last;
      if (!orders) last.set_acknowledged(changes.removed.at(agent->Id()));
      if (arrives) agent->Answer(orders.value_or(last));
      if (!arrives || !orders) Disconnect(*agent);
    }
  }

  void CheckCommitted() {
    for (states_->reset(); states_->executeStep();) {
      const std::string id = states_->getColumn(0).getString();
      const std::string state = states_->getColumn(1).getString();
      const std::string outcome = state == "failed" ? states_->getColumn(2).getString() : state;
      if (state != "queued" && state != "running") outcomes_.try_emplace(id, outcome);
      if (outcomes_.contains(id)) {
        EXPECT_EQ(outcomes_.at(id), outcome) << id << " changed its final state";
      } else {
        EXPECT_FALSE(cancelled_.contains(id.substr(0, id.find('-')))) << id << " goes on";
      }
    }
    std::map<std::string, std::string> run_of_host;
    for (const auto& [id, agent] : dispatcher_->State().agents) {
      if (agent.run_id.empty()) continue;
      const auto held = run_of_host.try_emplace(agent.hello.node().boot_id(), agent.run_id).first;
      EXPECT_EQ(held->second, agent.run_id) << "two runs share cores";
    }
  }

  // Without new faults, all work must end within a bounded time.
  void Heal() {
    for (int turn = 0; turn < 1000; ++turn) {
      RemoveAgentsThatLeft();
      for (size_t node = 0; node < kNodes.size(); ++node) {
        if (!agents_[node]) Start(node);
        for (int step = 0; step < 3; ++step) Work(*agents_[node]);
        Exchange(*agents_[node]);
      }
      dispatcher_->Tick(now_ += 2);
      Commit();
      if (dispatcher_->State().campaigns.empty() && dispatcher_->State().runs.empty()) return;
    }
    ADD_FAILURE() << "the work does not end";
  }

  void CheckEnd() {
    for (const char* sql : kViolations) {
      SQLite::Statement query(*reader_, sql);
      EXPECT_FALSE(query.executeStep()) << query.getColumn(0).getString() << " from " << sql;
    }
    EXPECT_EQ(reader_->execAndGet("PRAGMA integrity_check").getString(), "ok");
    EXPECT_EQ(reader_->execAndGet("SELECT count(*) FROM stored_campaigns").getInt(),
              stored_.size());
    SQLite::Statement windows(*reader_,
                              "SELECT count(*) FROM windows WHERE run_id = ? AND rank = ?");
    for (const auto& [rank, count] : truth_.acknowledged) {
      windows.reset();
      windows.bind(1, rank.first);
      windows.bind(2, rank.second);
      windows.executeStep();
      EXPECT_GE(windows.getColumn(0).getUInt(), count) << rank.first << " lost a window";
    }
    for (const auto& [id, outcome] : outcomes_) {
      ++seen_[outcome];
      const Truth::Run& facts = truth_.runs[id];
      EXPECT_TRUE(outcome != "succeeded" || (facts.ranks > 0 && facts.finished == facts.ranks))
          << id;
      EXPECT_TRUE(outcome != "diverged" || facts.failed_by_itself) << id;
      EXPECT_TRUE(!in_time_.contains(id) || outcome == "succeeded" || outcome == "cancelled")
          << id << " had finished, yet is " << outcome;
    }
  }

  std::mt19937_64 random_;
  fs::path home_;
  std::map<std::string, int>& seen_;
  double now_ = 0;
  std::optional<store::Store> store_;
  std::optional<server::Dispatcher> dispatcher_;
  std::optional<SQLite::Database> reader_;
  std::optional<SQLite::Statement> states_;

  Truth truth_;
  std::array<std::unique_ptr<Node>, kNodes.size()> agents_;
  int incarnations_ = 0;
  std::vector<v1::CampaignRequest> requests_;
  // Campaigns, before and after the commit.
  std::set<std::string> submitted_, stored_, cancelling_, cancelled_;
  // Runs whose ranks had all finished before the coordinator gave its verdict.
  std::set<std::string> in_time_;
  std::map<std::string, std::string> outcomes_;
};

class SimulationTest : public testing::TestWithParam<int> {};

TEST_P(SimulationTest, EveryHistoryKeepsTheInvariants) {
  // Commits wait for the disk, which only takes time here.
  const fs::path memory = fs::is_directory("/dev/shm") ? "/dev/shm" : fs::temp_directory_path();
  const fs::path home = memory / ("trainbench-" + RandomHex(12));
  const int count =
      ParseNumber<int>(Environment("TRAINBENCH_HISTORIES").value_or("")).value_or(2000);
  std::map<std::string, int> seen;
  for (int seed = GetParam(); seed < count && !HasFailure(); seed += kShards) {
    SCOPED_TRACE(Concat("seed ", seed));
    fs::create_directory(home);
    EXPECT_NO_THROW(History(seed, home, seen).Play());
    fs::remove_all(home);
  }
  if (count < 2000) return;  // A few histories need not reach every outcome.
  for (const char* outcome :
       {"succeeded", "cancelled", "diverged", "agent_lost", "interrupted", "no_agent"}) {
    EXPECT_GT(seen[outcome], 0) << "no history has a run that is " << outcome;
    RecordProperty(outcome, seen[outcome]);
  }
}

INSTANTIATE_TEST_SUITE_P(Shards, SimulationTest, testing::Range(0, kShards));

}  // namespace
}  // namespace trainbench::simulation
