#pragma once

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <set>
#include <string>

#include "agent/daemon/agent.h"
#include "common/base/version.h"
#include "tests/unit/daemon/fake_platform.h"

namespace trainbench::simulation {

using run::Reason;

// What really happened, whatever the coordinator has heard of it.
struct Truth {
  struct Run {
    uint32_t ranks = 0;
    uint32_t finished = 0;
    bool broken = false;  // A rank has ended badly, which its peers notice.
    bool failed_by_itself = false;
    std::set<uint32_t> started;
  };
  std::map<std::string, Run> runs;
  // How many windows of each run and rank were acknowledged.
  std::map<std::pair<std::string, uint32_t>, uint32_t> acknowledged;
};

// Stands in for the supervisor of one rank that computes nothing. As with real processes, a rank
// that is stopped takes a while to end.
class FakeRun final : public agent::LocalRun {
 public:
  static constexpr uint64_t kSamplesPerWindow = 10;

  FakeRun(Truth::Run& facts, const v1::Assignment& assignment, agent::Emit emit)
      : facts_(facts),
        rank_(assignment.first_rank()),
        emit_(std::move(emit)),
        launched_(assignment.spec().nodes() == 1) {
    EXPECT_TRUE(facts_.started.insert(rank_).second) << assignment.run_id() << " started twice";
    facts_.ranks = assignment.spec().nodes();
    v1::RunEvent event;
    event.mutable_prepared()->set_work_hash("work");
    event.mutable_prepared()->set_store_host("store");
    Report(event);
  }

  // Only a crash destroys a run that has not been released.
  ~FakeRun() override {
    if (!released_) facts_.broken = true;
  }

  void Launch(const std::string& /*host*/, uint32_t /*port*/) override { launched_ = true; }

  void Stop(const v1::Failure& why) override {
    if (released_ || stopped_) return;
    stopped_ = why;
    if (launched_) return;
    facts_.broken = true;
    Release();
  }

  // Returns whether this step finished the last of the run's ranks.
  bool Work() {
    if (released_ || !launched_) return false;
    v1::RunEvent event;
    if (stopped_ || facts_.broken) {
      Fail(stopped_.value_or(agent::MakeFailure(Reason::kPeerLost, "", /*echo=*/true)));
    } else if (windows_ < 2) {
      event.mutable_worker()->mutable_window()->set_index(windows_++);
      event.mutable_worker()->mutable_window()->set_samples(kSamplesPerWindow);
      Report(event);
    } else {
      v1::Finished& finished = *event.mutable_rank_ended()->mutable_finished();
      finished.set_samples(windows_ * kSamplesPerWindow);
      finished.set_train_s(1);
      Report(event);
      Release();
      return ++facts_.finished == facts_.ranks;
    }
    return false;
  }

  void Diverge() {
    if (released_) return;
    facts_.failed_by_itself = true;
    Fail(agent::MakeFailure(Reason::kDiverged, ""));
  }

 private:
  void Fail(const v1::Failure& why) {
    facts_.broken = true;
    v1::RunEvent event;
    *event.mutable_rank_ended()->mutable_failure() = why;
    Report(event);
    Release();
  }

  void Release() {
    released_ = true;
    v1::RunEvent event;
    v1::Released& released = *event.mutable_released();
    if (stopped_) *released.mutable_failure() = *stopped_;
    Report(event);
  }

  void Report(v1::RunEvent event) {
    event.set_rank(rank_);
    emit_(std::move(event));
  }

  Truth::Run& facts_;
  uint32_t rank_;
  agent::Emit emit_;
  bool launched_;
  bool released_ = false;
  uint32_t windows_ = 0;
  std::optional<v1::Failure> stopped_;
};

// The real agent, with its session, outbox and spool, on a fake platform. It has a clock of its
// own, as a machine has.
class Node {
 public:
  Node(Truth& truth, const std::filesystem::path& home, const std::string& incarnation,
       const std::string& name, const std::string& host)
      : truth_(truth), config_{.home = home} {
    hello_.set_protocol_version(kProtocolVersion);
    hello_.set_incarnation(incarnation);
    hello_.set_name(name);
    hello_.mutable_node()->set_boot_id(host);
    hello_.mutable_node()->add_cpus(0);
    hello_.mutable_worker()->add_engines(Name(run::Engine::kLibTorch));
    world.platform.start_run = std::bind_front(&Node::StartRun, this);
    daemon.emplace(config_, hello_, world.platform);
    world.Advance(0);
  }

  const std::string& Id() const { return hello_.incarnation(); }

  // Lets the agent's time pass until it sends a request, but for at most `seconds`.
  void AwaitRequest(double seconds) {
    const auto sent = [&] { return std::pair(world.ended_links, world.wire.size()); };
    const auto before = sent();
    world.FinishWrite();
    const double until = world.now + seconds;
    while (world.now < until && (sent() == before || world.wire.empty())) world.Advance(0.25);
  }

  // Takes the requests that are on their way.
  std::deque<v1::SessionRequest> TakeRequests() {
    for (const v1::SessionRequest& request : world.wire) {
      if (request.has_hello()) delivered_.clear();
      for (const v1::RunEvent& event : request.events()) {
        delivered_.push_back(event);
        NoteWindow(event);
      }
    }
    return std::exchange(world.wire, {});
  }

  // Makes the network bring all events of this link once more.
  void RepeatRequests() {
    v1::SessionRequest again;
    again.mutable_events()->Add(delivered_.begin(), delivered_.end());
    for (const v1::SessionRequest& request : world.wire)
      again.mutable_events()->MergeFrom(request.events());
    if (!again.events().empty()) world.wire.push_back(again);
  }

  void Answer(const v1::SessionResponse& orders) {
    for (; acknowledged_ < orders.acknowledged(); ++acknowledged_) {
      const auto window = windows_.find(acknowledged_ + 1);
      if (window != windows_.end()) ++truth_.acknowledged[window->second];
    }
    world.Answer(orders);
  }

  // Returns the id of its run if this step finished the last of the run's ranks.
  std::optional<std::string> Work() {
    auto finished = run_ != nullptr && run_->Work() ? std::optional(run_id_) : std::nullopt;
    world.Advance(0);
    return finished;
  }

  void Diverge() {
    if (run_ != nullptr) run_->Diverge();
    world.Advance(0);
  }

 private:
  std::unique_ptr<FakeRun> StartRun(const v1::Assignment& assignment,
                                    const agent::RunAccess& /*access*/, const agent::Emit& emit) {
    EXPECT_EQ(run_, nullptr) << "an agent has two runs";
    run_id_ = assignment.run_id();
    auto run = std::make_unique<FakeRun>(
        truth_.runs[run_id_], assignment, [this, emit](const v1::RunEvent& event) {
          if (event.has_released()) run_ = nullptr;
          emit(event);
          if (!event.has_rank_ended()) return;
          // A coordinator may read windows from the spool, and acknowledge them though none was
          // sent.
          for (const v1::RunEvent& kept : ReadSpool(SpoolFile(config_.home, Id())))
            NoteWindow(kept);
        });
    run_ = run.get();
    return run;
  }

  void NoteWindow(const v1::RunEvent& event) {
    if (event.worker().has_window()) windows_[event.sequence()] = {event.run_id(), event.rank()};
  }

  Truth& truth_;
  agent::Config config_;
  v1::Hello hello_;
  FakeRun* run_ = nullptr;  // It is null once the run is released.
  std::string run_id_;
  std::vector<v1::RunEvent> delivered_;
  // The run and rank of each window, by its sequence.
  std::map<uint64_t, std::pair<std::string, uint32_t>> windows_;
  uint64_t acknowledged_ = 0;

 public:
  agent::FakePlatform world;
  std::optional<agent::Agent> daemon;
  // While the coordinator has a session with the agent, this is the number of that link.
  std::optional<int> session;
};

}  // namespace trainbench::simulation
