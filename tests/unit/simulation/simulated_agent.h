#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "agent/daemon/outbox.h"
#include "common/base/version.h"

namespace trainbench::simulation {

// What really happened, whatever the coordinator has heard of it.
struct Truth {
  struct Run {
    uint32_t ranks = 0;
    uint32_t finished = 0;
    bool broken = false;  // A rank has ended badly, which its peers notice.
    bool failed_by_itself = false;
  };
  std::map<std::string, Run> runs;
  // How many windows of each run and rank were acknowledged.
  std::map<std::pair<std::string, uint32_t>, uint32_t> acknowledged;
};

// An agent with one rank that computes nothing, and the real outbox and spool.
class Agent {
 public:
  static constexpr uint64_t kSamplesPerWindow = 10;

  Agent(Truth& truth, const std::filesystem::path& home, const std::string& incarnation,
        const std::string& name, const std::string& host)
      : outbox(SpoolFile(home, incarnation)), truth_(truth) {
    hello.set_protocol_version(kProtocolVersion);
    hello.set_incarnation(incarnation);
    hello.set_name(name);
    hello.mutable_node()->set_boot_id(host);
    hello.mutable_node()->add_cpus(0);
    hello.mutable_worker()->add_engines("libtorch");
  }

  const std::string& Id() const { return hello.incarnation(); }

  void Obey(const v1::SessionResponse& orders) {
    outbox.Acknowledge(orders.acknowledged());
    for (; !windows_.empty() && windows_.front().sequence() <= orders.acknowledged();
         windows_.pop_front()) {
      ++truth_.acknowledged[{windows_.front().run_id(), windows_.front().rank()}];
    }
    const v1::Assignment& wanted = orders.assignment();
    if (working_ && (wanted.run_id() != run_.run_id() || wanted.stop())) Fail("stopped", true);
    if (wanted.run_id().empty()) return;
    if (wanted.run_id() == run_.run_id()) {
      launched_ = launched_ || !wanted.store_host().empty();
      return;
    }
    run_ = wanted;
    v1::RunEvent event;
    if (wanted.stop()) return Release();
    working_ = true;
    launched_ = wanted.spec().nodes() == 1;
    next_window_ = 0;
    Facts().ranks = wanted.spec().nodes();
    event.mutable_prepared()->set_work_hash("work");
    event.mutable_prepared()->set_store_host("store");
    Report(event);
  }

  // Returns the id of its run if this step finished the last of the run's ranks.
  std::optional<std::string> Work() {
    if (!working_ || !launched_) return std::nullopt;
    v1::RunEvent event;
    if (Facts().broken) {
      Fail("peer_lost", true);
    } else if (next_window_ < 2) {
      event.mutable_worker()->mutable_window()->set_index(next_window_++);
      event.mutable_worker()->mutable_window()->set_samples(kSamplesPerWindow);
      windows_.push_back(Report(event));
    } else {
      v1::Finished& finished = *event.mutable_rank_ended()->mutable_finished();
      finished.set_samples(next_window_ * kSamplesPerWindow);
      finished.set_train_s(1);
      Report(event);
      Release();
      if (++Facts().finished == Facts().ranks) return run_.run_id();
    }
    return std::nullopt;
  }

  void Fail(const std::string& reason, bool echo = false) {
    if (!working_) return;
    v1::RunEvent event;
    event.mutable_rank_ended()->mutable_failure()->set_reason(reason);
    event.mutable_rank_ended()->mutable_failure()->set_echo(echo);
    Facts().broken = true;
    if (reason == "diverged") Facts().failed_by_itself = true;
    Report(event);
    Release();
  }

  void Leave() {
    Fail("interrupted");
    v1::RunEvent event;
    event.mutable_goodbye();
    Report(event);
  }

  void Crash() {
    if (working_) Facts().broken = true;
  }

  v1::Hello hello;
  agent::Outbox outbox;
  bool connected = false;
  // Sent, and not yet handled by the coordinator.
  std::deque<v1::SessionRequest> wire;

 private:
  Truth::Run& Facts() { return truth_.runs[run_.run_id()]; }

  void Release() {
    v1::RunEvent event;
    event.mutable_released();
    Report(event);
    working_ = false;
  }

  v1::RunEvent Report(v1::RunEvent event) {
    event.set_run_id(run_.run_id());
    event.set_rank(run_.first_rank());
    event.set_sequence(++sequence_);
    outbox.Add(event);
    return event;
  }

  Truth& truth_;
  v1::Assignment run_;
  bool working_ = false;
  bool launched_ = false;
  uint32_t next_window_ = 0;
  uint64_t sequence_ = 0;
  std::deque<v1::RunEvent> windows_;  // Not yet acknowledged.
};

}  // namespace trainbench::simulation
