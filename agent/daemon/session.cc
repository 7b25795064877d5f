#include "agent/daemon/session.h"

#include <algorithm>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench::agent {
namespace {

// Each batch costs the coordinator a commit, on cores that a run may be using.
constexpr double kBatchSeconds = 1;
constexpr double kLongestRetrySeconds = 2;
// A coordinator answers every heartbeat. After a partition, TCP alone may resume too late for the
// lease, so a link that misses this many answers is replaced.
constexpr double kDeadLinkHeartbeats = 4;
constexpr double kFirstAnswerSeconds = 25;
// Slurm's KILL follows its TERM after as little as a few seconds.
constexpr double kGoodbyeSeconds = 2;
constexpr double kShortestSuspensionSeconds = 5;

}  // namespace

Session::Session(const Config& config, v1::Hello hello, const Platform& platform,
                 Callbacks callbacks)
    : config_(config),
      platform_(platform),
      callbacks_(std::move(callbacks)),
      hello_(std::move(hello)),
      outbox_(SpoolFile(config.home, hello_.incarnation())),
      timer_(platform.after(0, [this] { Connect(); })) {}

void Session::Connect() {
  std::optional<Connection> connection;
  try {
    connection = platform_.read_connection();
  } catch (const Error& error) {
    const bool has_work = callbacks_.has_run() || !AllStored();
    return OnLinkEnded(error.what(), has_work ? Link::Ending::kBroken : Link::Ending::kRefused);
  }
  if (!connection) {
    return OnLinkEnded("no coordinator has written " + config_.connection_file.string(),
                       Link::Ending::kBroken);
  }
  connection_ = *connection;
  link_unheard_s_ = 0;
  link_ = platform_.open_link(connection_, {.orders = std::bind_front(&Session::OnOrders, this),
                                            .writable = [this] { Flush(false); },
                                            .ended = std::bind_front(&Session::OnLinkEnded, this)});
  v1::SessionRequest request;
  *request.mutable_hello() = hello_;
  if (hello_.allocation().has_remaining_s()) {
    request.mutable_hello()->mutable_allocation()->set_remaining_s(
        hello_.allocation().remaining_s() - (platform_.now() - started_at_));
  }
  outbox_.Rewind();
  link_->Send(std::move(request));
}

void Session::OnOrders(const v1::SessionResponse& orders) {
  if (state_ == State::kAbandoned) return;
  // A database that was restored or replaced lacks events that were acknowledged. The coordinator
  // would wait for them for ever, so this agent returns as a new one.
  if (!Joined() && orders.acknowledged() < outbox_.Acknowledged()) {
    platform_.log(
        "the coordinator's database is not the one that this agent reported to; joining anew");
    state_ = State::kAbandoned;
    hello_.set_incarnation(platform_.random_hex(16));
    outbox_ = Outbox(SpoolFile(config_.home, hello_.incarnation()));
    heartbeat_s_ = 0;
    callbacks_.forgotten();
    return CancelLink();
  }
  unheard_s_ = link_unheard_s_ = 0;
  last_problem_ = "it has stopped answering";
  heartbeat_s_ = orders.heartbeat_s();
  outbox_.Acknowledge(orders.acknowledged());
  if (!Joined()) {
    state_ = State::kJoined;
    joined_at_ = platform_.now();
    joined_through_ = connection_;
    peer_ = link_->Peer();
    platform_.log(Concat("joined the coordinator at ", connection_.address, " as ", hello_.name()));
    Flush(false);
  }
  callbacks_.orders(orders);
}

void Session::OnLinkEnded(const std::string& why, Link::Ending ending) {
  if (Joined() && platform_.now() - *joined_at_ > kLongestRetrySeconds) retry_s_ = 0;
  state_ = State::kJoining;
  link_.reset();
  if (!retries_) return callbacks_.closed();
  // Space may return, and the spool may be on the same full disk.
  if (ending == Link::Ending::kCannotStore) unheard_s_ = 0;
  // A certificate that was right before may mean that another program has a dead server's port.
  if (ending == Link::Ending::kRefused ||
      (ending == Link::Ending::kWrongCertificate && connection_ != joined_through_)) {
    return callbacks_.failed("the agent was refused", why);
  }
  if (why != last_problem_) platform_.log(why + "; trying again");
  last_problem_ = why;
  const double longest_s = heartbeat_s_ > 0 ? heartbeat_s_ : kLongestRetrySeconds;
  retry_s_ = std::max(0.05, std::min(retry_s_ * 1.5, longest_s));
  // Without the jitter, a thousand agents would all return at once.
  const double jitter = 0.5 + std::stoi(platform_.random_hex(2), nullptr, 16) / 512.0;
  timer_ = platform_.after(retry_s_ * jitter, [this] { Connect(); });
}

void Session::AllowForSuspension() {
  const double now = platform_.now(), gap = now - std::exchange(ticked_at_, now);
  if (gap < kShortestSuspensionSeconds || !hello_.allocation().has_remaining_s()) return;
  started_at_ += gap;
  CancelLink();  // The next hello tells the coordinator how much time is left.
}

bool Session::CoordinatorMoved() const {
  try {
    return platform_.read_connection().value_or(connection_).address != connection_.address;
  } catch (const Error&) {
    return false;
  }
}

void Session::Tick() {
  AllowForSuspension();
  for (double* seconds : {&unsent_s_, &link_unheard_s_, &unheard_s_}) *seconds += kTickSeconds;
  if (unsent_s_ >= (outbox_.HasUnsent() ? std::min(kBatchSeconds, heartbeat_s_) : heartbeat_s_)) {
    Flush(true);
  }
  // Packets to a host that has gone get no answer, so a successor's new address ends the wait.
  const bool moved =
      link_ && link_unheard_s_ > std::max(1.0, 2 * heartbeat_s_) && CoordinatorMoved();
  const double timeout_s =
      heartbeat_s_ > 0 ? std::max(2.0, kDeadLinkHeartbeats * heartbeat_s_) : kFirstAnswerSeconds;
  if (moved || link_unheard_s_ > timeout_s) CancelLink();
  if (retries_ && unheard_s_ > config_.give_up_s) {
    callbacks_.failed("the agent lost its coordinator",
                      Concat("no coordinator for ", config_.give_up_s, " s: ", last_problem_,
                             "; start one, or raise --give-up"));
  }
}

void Session::Send(v1::RunEvent event, bool more_follows) {
  if (outbox_.Add(std::move(event)) && !more_follows) Flush(false);
}

void Session::Flush(bool even_if_empty) {
  if (!Joined() || !link_->Writable() || !(even_if_empty || outbox_.HasUnsent())) return;
  v1::SessionRequest request;
  outbox_.Fill(request);
  link_->Send(std::move(request));
  unsent_s_ = 0;
}

void Session::StopRetrying() {
  retries_ = false;
  timer_ = platform_.after(kGoodbyeSeconds, [this] { CancelLink(); });  // The spool has the rest.
}

void Session::CancelLink() {
  if (link_) link_->Cancel();
}

// Only the run's agents can derive the secret, and it survives a change of coordinator.
RunAccess Session::AccessTo(const std::string& run_id) const {
  return {peer_, Sha256().Add(run_id).Add("\n").Add(joined_through_.token).Hex()};
}

}  // namespace trainbench::agent
