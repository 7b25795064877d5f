#include "agent/daemon/agent.h"

#include <gmock/gmock.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "tests/unit/daemon/fake_platform.h"

namespace trainbench::agent {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using enum Agent::State;

// Writes down what the agent asks of it, and ends only when the test says so.
class FakeRun final : public LocalRun {
 public:
  explicit FakeRun(Words& calls) : calls_(calls) {}
  void Launch(const std::string& host, uint32_t /*port*/) override {
    calls_.push_back("launch " + host);
  }
  void Stop(const v1::Failure& why) override { calls_.push_back("stop " + why.reason()); }

 private:
  Words& calls_;
};

class AgentTest : public testing::Test {
 protected:
  AgentTest() {
    hello_.set_incarnation("first");
    world_.platform.start_run = [this](const v1::Assignment& assignment, const RunAccess&,
                                       const Emit& emit) {
      calls_.push_back("start " + assignment.run_id());
      emit_ = emit;
      return std::make_unique<FakeRun>(calls_);
    };
  }
  ~AgentTest() override { std::filesystem::remove_all(config_.home); }

  void Start() {
    agent_.emplace(config_, hello_, world_.platform);
    world_.Advance(0);
  }

  // Starts the agent, takes its hello, and assigns it the run, if one is named.
  void Join(const std::string& run_id = "") {
    Start();
    ASSERT_THAT(Sent(), ElementsAre("hello first"));
    Order(run_id);
  }

  void Order(const std::string& run_id, uint64_t acknowledged = 0) {
    orders_.set_heartbeat_s(2);
    orders_.set_acknowledged(acknowledged);
    orders_.mutable_assignment()->set_run_id(run_id);
    world_.Answer(orders_);
  }

  void Release() {
    v1::RunEvent event;
    event.mutable_released();
    emit_(event);
    world_.Advance(0);
  }

  // Takes the requests from the wire, and sums up each in a few words.
  Words Sent() {
    Words requests;
    for (; !world_.wire.empty(); world_.FinishWrite()) {
      const v1::SessionRequest request = world_.wire.front();
      world_.wire.pop_front();
      Words parts;
      if (request.has_hello()) parts.push_back("hello " + request.hello().incarnation());
      for (const v1::RunEvent& event : request.events()) {
        if (event.has_released()) parts.push_back("released " + event.run_id());
        if (event.has_goodbye())
          parts.emplace_back(event.goodbye().interrupted() ? "interrupted" : "goodbye");
      }
      requests.push_back(parts.empty() ? "heartbeat" : trainbench::Join(parts, ", "));
    }
    return requests;
  }

  // Lets time pass while the coordinator repeats its orders every second.
  void Serve(int seconds) {
    for (int i = 0; i < seconds; ++i) {
      world_.Answer(orders_);
      world_.Advance(1);
    }
  }

  Config config_{.home = std::filesystem::temp_directory_path() / ("agent-" + RandomHex(12))};
  v1::Hello hello_;
  FakePlatform world_;
  v1::SessionResponse orders_;
  Words calls_;
  Emit emit_;
  std::optional<Agent> agent_;
};

TEST_F(AgentTest, StartsARunOnceHoweverOftenItIsOrdered) {
  Join("r1");
  Order("r1");
  orders_.mutable_assignment()->set_store_host("store");
  Order("r1");
  Release();
  Order("r1");
  EXPECT_THAT(calls_, ElementsAre("start r1", "launch store"));
  EXPECT_THAT(Sent(), ElementsAre("released r1"));
}

TEST_F(AgentTest, StartsTheNextRunOnlyWhenTheLastIsReleased) {
  Join("r1");
  Order("r2");
  EXPECT_THAT(calls_, ElementsAre("start r1", "stop stopped"));
  Release();
  EXPECT_EQ(calls_.back(), "start r2");
}

TEST_F(AgentTest, ReleasesARunThatEndedBeforeItBegan) {
  orders_.mutable_assignment()->set_stop(true);
  Join("r1");
  EXPECT_THAT(calls_, IsEmpty());
  EXPECT_THAT(Sent(), ElementsAre("released r1"));
}

TEST_F(AgentTest, AnInterruptedAgentStopsItsRunAndSaysGoodbyeWithTheRelease) {
  Join("r1");
  agent_->Leave("a signal", true);
  agent_->Drain();
  EXPECT_EQ(agent_->CurrentState(), kStoppingRun);
  Release();
  EXPECT_EQ(agent_->CurrentState(), kSayingGoodbye);
  EXPECT_THAT(Sent(), ElementsAre("released r1, interrupted"));
  Order("r2", 1);
  EXPECT_EQ(agent_->CurrentState(), kSayingGoodbye);
  Order("r2", 2);
  EXPECT_EQ(agent_->CurrentState(), kGone);
  EXPECT_EQ(world_.exit_error, "");
  EXPECT_THAT(calls_, ElementsAre("start r1", "stop interrupted"));
}

TEST_F(AgentTest, ADrainedAgentLetsItsRunFinish) {
  Join("r1");
  agent_->Drain();
  Order("r1");
  EXPECT_EQ(agent_->CurrentState(), kDraining);
  Release();
  EXPECT_THAT(Sent(), ElementsAre("released r1, goodbye"));
  EXPECT_THAT(calls_, ElementsAre("start r1"));
}

TEST_F(AgentTest, AGoodbyeThatNobodyAcknowledgesStaysInTheSpool) {
  Join();
  agent_->Drain();
  world_.Advance(1.9);
  EXPECT_EQ(agent_->CurrentState(), kSayingGoodbye);
  world_.Advance(0.2);
  EXPECT_EQ(world_.exit_error, "");
  EXPECT_TRUE(ReadSpool(SpoolFile(config_.home, "first")).at(0).has_goodbye());
}

TEST_F(AgentTest, AnAgentThatNeverJoinedLeavesAtOnceWithoutASpool) {
  world_.connection.reset();
  Start();
  agent_->Leave("a signal", true);
  EXPECT_EQ(world_.exit_error, "");
  EXPECT_THAT(ListSpools(config_.home), IsEmpty());
}

TEST_F(AgentTest, LeavesWhenIdleAndNeitherWantedNorCommanded) {
  config_.idle_exit_s = 3;
  orders_.set_wanted(true);
  Join();
  Serve(5);
  orders_.set_wanted(false);
  world_.platform.command_is_running = [] { return true; };
  Serve(5);
  world_.platform.command_is_running = [] { return false; };
  Serve(2);
  EXPECT_EQ(agent_->CurrentState(), kServing);
  Serve(2);
  EXPECT_EQ(Sent().back(), "goodbye");
}

TEST_F(AgentTest, ReplacesASilentLinkAndSendsItsEventsAgain) {
  Join("r1");
  Release();
  EXPECT_THAT(Sent(), ElementsAre("released r1"));
  world_.Advance(8);
  EXPECT_THAT(Sent(), ElementsAre("heartbeat"));
  world_.Advance(0.5);
  EXPECT_THAT(Sent(), ElementsAre("hello first"));
  Order("r1");
  EXPECT_THAT(Sent(), ElementsAre("released r1"));
}

TEST_F(AgentTest, FollowsACoordinatorToItsNewAddressSooner) {
  Join();
  world_.connection->address = "successor:1";
  world_.Advance(4.5);
  EXPECT_THAT(Sent(), ElementsAre("hello first"));
}

TEST_F(AgentTest, GivesUpOnAnAbsentCoordinatorButNotOnItsFullDisk) {
  config_.give_up_s = 10;
  Join("r1");
  for (int i = 0; i < 10; ++i) {
    world_.EndLink(Link::Ending::kCannotStore);
    world_.Advance(3);
  }
  EXPECT_EQ(agent_->CurrentState(), kServing);
  world_.Advance(10);
  EXPECT_EQ(calls_.back(), "stop interrupted");
  Release();
  EXPECT_THAT(world_.exit_error.value(), HasSubstr("no coordinator for 10 s"));
}

TEST_F(AgentTest, OnlyARefusalOrAnUnprovenCertificateEndsIt) {
  const struct {
    const char* name;
    bool joined;
    Link::Ending ending;
    bool ends;
  } cases[] = {
      {"a broken link", false, Link::Ending::kBroken, false},
      {"a refusal", true, Link::Ending::kRefused, true},
      {"a wrong certificate", false, Link::Ending::kWrongCertificate, true},
      {"another program on the port", true, Link::Ending::kWrongCertificate, false},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    world_.exit_error.reset();
    Start();
    if (c.joined) Order("");
    world_.EndLink(c.ending);
    world_.Advance(0.25);
    EXPECT_EQ(world_.exit_error.value_or(""), c.ends ? "the link ended" : "");
    EXPECT_EQ(world_.HasLink(), !c.ends);
  }
}

TEST_F(AgentTest, ABadConnectionFileEndsItOnlyOnceItsWorkIsStored) {
  Join("r1");
  world_.platform.read_connection = []() -> std::optional<Connection> { throw Error("bad", ""); };
  world_.EndLink();
  world_.Advance(5);
  Release();
  world_.Advance(5);
  EXPECT_EQ(agent_->CurrentState(), kServing);
  Start();
  EXPECT_EQ(world_.exit_error, "bad");
}

TEST_F(AgentTest, ReturnsAsANewAgentToADatabaseThatHasForgottenIt) {
  Join("r1");
  Release();
  Order("r2", 1);
  world_.EndLink();
  world_.Advance(0.1);
  Order("r2", 0);
  EXPECT_EQ(calls_.back(), "stop stopped");
  world_.Advance(0.1);
  EXPECT_THAT(Sent(), ElementsAre("hello ffffffffffffffff"));
  Order("r2", 0);
  Release();
  EXPECT_THAT(Sent(), IsEmpty()) << "the old run's events mean nothing to this database";
  EXPECT_EQ(calls_.back(), "start r2");
}

TEST_F(AgentTest, ASuspensionDoesNotUseUpTheJobsTime) {
  hello_.mutable_allocation()->set_remaining_s(100);
  Join();
  Serve(10);
  world_.now += 3600;
  world_.Advance(0.1);
  EXPECT_NEAR(world_.wire.at(0).hello().allocation().remaining_s(), 90, 0.5);
}

}  // namespace
}  // namespace trainbench::agent
