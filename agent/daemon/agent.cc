#include "agent/daemon/agent.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace trainbench::agent {
namespace {

constexpr double kTickSeconds = 0.25;
// Each batch costs the coordinator a commit, on cores that a run may be using.
constexpr double kBatchSeconds = 1;
constexpr double kLongestRetrySeconds = 2;
// A coordinator answers every heartbeat. After a partition, TCP alone may resume too late for the
// lease, so a link that misses so many answers is replaced.
constexpr double kDeadLinkHeartbeats = 4;
constexpr double kFirstAnswerSeconds = 25;
// Slurm's KILL follows its TERM after as little as a few seconds.
constexpr double kGoodbyeSeconds = 2;

}  // namespace

Agent::Agent(const Site& site)
    : site_(site),
      incarnation_(site.hello.incarnation()),
      outbox_(SpoolFile(site.settings.home, incarnation_)) {}

void Agent::Run() {
  const std::string& job = site_.hello.allocation().job_id();
  const Subscription signals = site_.loop.OnSignal({SIGTERM, SIGINT, SIGHUP}, [&] {
    Leave(job.empty() ? "the agent was told to stop" : "Slurm is ending job " + job, true);
  });
  // Slurm signals the workers too, and this is a signal that they ignore.
  const Subscription drain = site_.loop.OnSignal({SIGURG}, [&] {
    draining_ = true;
    if (!run_) Leave("the agent is drained", false);
  });
  ticker_ = site_.loop.Every(kTickSeconds, [this] { Tick(); });
  Connect();
  site_.loop.Run();
  if (!fatal_.empty()) throw Error(fatal_, "");
}

void Agent::Connect() {
  std::optional<Connection> connection;
  try {
    connection = ReadConnection(site_.settings.connection_file);
  } catch (const Error& error) {
    return OnLinkEnded(error.what(),
                       run_ || !outbox_.Empty() ? Link::Ending::kBroken : Link::Ending::kRefused);
  }
  if (!connection) {
    return OnLinkEnded("no coordinator has written " + site_.settings.connection_file.string(),
                       Link::Ending::kBroken);
  }
  connection_ = *connection;
  link_unheard_s_ = 0;
  link_ = std::make_unique<Link>(
      site_.loop, connection_,
      Link::Callbacks{.orders = [this](const auto& orders) { OnOrders(orders); },
                      .writable = [this] { Flush(false); },
                      .ended = [this](const auto& why, auto ending) { OnLinkEnded(why, ending); }});
  v1::SessionRequest request;
  v1::Hello& hello = *request.mutable_hello() = site_.hello;
  hello.set_incarnation(incarnation_);
  if (hello.allocation().has_remaining_s()) {
    hello.mutable_allocation()->set_remaining_s(hello.allocation().remaining_s() -
                                                (MonotonicSeconds() - started_at_));
  }
  outbox_.Rewind();
  link_->Send(std::move(request));
}

void Agent::OnLinkEnded(const std::string& why, Link::Ending ending) {
  const bool was_joined = std::exchange(joined_, false);
  const bool is_news = std::exchange(last_problem_, why) != why;
  link_.reset();
  abandoned_link_ = false;
  // Space may return, and the spool may be on the same full disk.
  if (ending == Link::Ending::kCannotStore) unheard_s_ = 0;
  // Another program may have been given the port of a coordinator that died.
  const bool refused = ending == Link::Ending::kRefused ||
                       (ending == Link::Ending::kStranger && connection_ != proven_);
  if (refused && !goodbye_) {
    fatal_ = why;
    Leave("the agent was refused", true);
  }
  if (goodbye_) return ContinueLeaving();
  if (is_news) Log(why + "; trying again");
  if (was_joined && MonotonicSeconds() - joined_at_ > kLongestRetrySeconds) retry_s_ = 0;
  const double longest_s = orders_.heartbeat_s() > 0 ? orders_.heartbeat_s() : kLongestRetrySeconds;
  retry_s_ = std::max(0.05, std::min(retry_s_ * 1.5, longest_s));
  // Without the jitter, a thousand agents would all return at once.
  const double jitter = 0.5 + std::stoi(RandomHex(2), nullptr, 16) / 512.0;
  retry_ = site_.loop.After(retry_s_ * jitter, [this] { Connect(); });
}

void Agent::AllowForSuspension() {
  constexpr double kShortestSeconds = 5;
  const double now = MonotonicSeconds(), gap = now - std::exchange(ticked_at_, now);
  if (gap < kShortestSeconds || !site_.hello.allocation().has_remaining_s()) return;
  started_at_ += gap;
  if (link_) link_->Cancel();  // The next hello tells the coordinator.
}

void Agent::Tick() {
  const Settings& settings = site_.settings;
  AllowForSuspension();
  unsent_s_ += kTickSeconds;
  const double heartbeat_s = orders_.heartbeat_s();
  if (unsent_s_ >= (outbox_.HasUnsent() ? std::min(kBatchSeconds, heartbeat_s) : heartbeat_s)) {
    Flush(true);
  }
  link_unheard_s_ += kTickSeconds;
  // Packets to a host that has gone get no answer, so a successor's new address ends the wait.
  const bool moved =
      link_ && link_unheard_s_ > std::max(1.0, 2 * heartbeat_s) &&
      ReadFile(settings.connection_file).value_or(connection_.address).find(connection_.address) ==
          std::string::npos;
  const double patience_s =
      heartbeat_s > 0 ? std::max(2.0, kDeadLinkHeartbeats * heartbeat_s) : kFirstAnswerSeconds;
  if (link_ && (moved || link_unheard_s_ > patience_s)) link_->Cancel();

  unheard_s_ += kTickSeconds;
  if (unheard_s_ > settings.give_up_s && !goodbye_) {
    fatal_ = Concat("no coordinator for ", settings.give_up_s, " s: ", last_problem_,
                    "; start one, or raise --give-up");
    Leave("the agent lost its coordinator", true);
  }
  // The command that started us may have more campaigns to come.
  const bool commanded = getppid() == settings.command_pid;
  if (run_ || orders_.wanted() || !outbox_.Empty() || commanded) idle_s_ = 0;
  if (joined_) idle_s_ += kTickSeconds;
  if (joined_ && settings.idle_exit_s > 0 && idle_s_ > settings.idle_exit_s) {
    Leave("the agent is idle", false);
  }
}

void Agent::Flush(bool even_if_empty) {
  if (!joined_ || awaiting_goodbye_ || !link_->Writable() ||
      !(even_if_empty || outbox_.HasUnsent()))
    return;
  v1::SessionRequest request;
  outbox_.Fill(request);
  link_->Send(std::move(request));
  unsent_s_ = 0;
}

// The coordinator has forgotten events that it acknowledged: its database was restored or
// replaced. It would wait for them for ever, so this agent returns as a new one.
void Agent::StartAfresh() {
  Log("the coordinator's database is not the one that this agent reported to; joining anew");
  incarnation_ = RandomHex(16);
  outbox_ = Outbox(SpoolFile(site_.settings.home, incarnation_));
  orders_.Clear();
  last_run_id_.clear();
  if (run_) run_->Stop(MakeFailure("stopped", "", /*echo=*/true));
  link_->Cancel();
}

void Agent::OnOrders(const v1::SessionResponse& orders) {
  if (abandoned_link_) return;
  if (!joined_ && orders.acknowledged() < outbox_.Acknowledged()) {
    abandoned_link_ = true;
    return StartAfresh();
  }
  unheard_s_ = link_unheard_s_ = 0;
  last_problem_ = "it has stopped answering";
  orders_ = orders;
  outbox_.Acknowledge(orders.acknowledged());
  if (!std::exchange(joined_, true)) {
    joined_at_ = MonotonicSeconds();
    proven_ = connection_;
    peer_ = link_->Peer();
    Log("joined the coordinator at " + connection_.address + " as " + site_.hello.name());
    Flush(false);
  }
  goodbye_ ? ContinueLeaving() : Reconcile();
}

void Agent::Reconcile() {
  const v1::Assignment& assignment = orders_.assignment();
  const std::string& run_id = assignment.run_id();
  if (run_) {
    if (run_->RunId() != run_id || assignment.stop()) {
      run_->Stop(MakeFailure("stopped", "stopped, since the run had ended", /*echo=*/true));
    } else if (!assignment.store_host().empty()) {
      run_->Launch(assignment.store_host(), assignment.store_port());
    }
    return;
  }
  if (run_id.empty() || run_id == last_run_id_) return;
  last_run_id_ = run_id;
  if (assignment.stop()) {
    v1::RunEvent event;
    event.mutable_released();
    return Report(run_id, std::move(event));
  }
  Log("starting " + run_id + ", " + assignment.spec().workload());
  // All agents of the run can work it out, also across a change of coordinator, and nobody else.
  const std::string secret = Sha256().Add(run_id).Add("\n").Add(proven_.token).Hex();
  run_ = std::make_unique<Supervisor>(site_, assignment, Meeting{peer_, secret},
                                      [this, run_id, as = incarnation_](v1::RunEvent event) {
                                        if (as == incarnation_)
                                          return Report(run_id, std::move(event));
                                        if (event.has_released()) AfterRelease(run_id);
                                      });
}

void Agent::AfterRelease(const std::string& run_id) {
  // Both go in one message, or the release would bring this agent another run to lose.
  awaiting_goodbye_ = (goodbye_ || draining_) && !said_goodbye_;
  // Not at once: the supervisor is the caller.
  site_.loop.Post([this, run_id] {
    awaiting_goodbye_ = false;
    if (run_ && run_->RunId() == run_id) run_.reset();
    if (draining_ && !goodbye_) return Leave("the agent is drained", false);
    goodbye_ ? ContinueLeaving() : Reconcile();
  });
}

void Agent::Report(const std::string& run_id, v1::RunEvent event) {
  if (event.has_released()) AfterRelease(run_id);
  event.set_run_id(run_id);
  if (outbox_.Add(std::move(event))) Flush(false);
}

void Agent::Leave(const std::string& why, bool interrupted) {
  if (goodbye_) return;
  Log("leaving: " + why);
  goodbye_.emplace().set_interrupted(interrupted);
  retry_.reset();
  if (run_) run_->Stop(MakeFailure("interrupted", "interrupted: " + why));
  impatience_ = site_.loop.After(kGoodbyeSeconds, [this] {
    if (link_) link_->Cancel();  // What is not acknowledged is in the spool.
  });
  ContinueLeaving();
}

void Agent::ContinueLeaving() {
  if (run_) return;
  // One that never joined has nothing to tell.
  if (!std::exchange(said_goodbye_, true) && (link_ || joined_at_ > 0)) {
    v1::RunEvent event;
    *event.mutable_goodbye() = *goodbye_;
    Report("", std::move(event));
  }
  if (!link_) return site_.loop.Stop();
  if (outbox_.Empty()) link_->Cancel();
}

}  // namespace trainbench::agent
