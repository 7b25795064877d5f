#include "agent/daemon/agent.h"

#include "common/base/text.h"

namespace trainbench::agent {

Agent::Agent(const Config& config, const v1::Hello& hello, const Platform& platform)
    : config_(config),
      platform_(platform),
      session_(config, hello, platform,
               {.orders = std::bind_front(&Agent::OnOrders, this),
                .forgotten = [this] { OnForgotten(); },
                .failed = [this](const auto& why, const auto& error) { Leave(why, true, error); },
                .closed = [this] { ContinueLeaving(); },
                .has_run = [this] { return run_ != nullptr; }}),
      ticker_(platform.after(Session::kTickSeconds, [this] { Tick(); })) {}

void Agent::Tick() {
  ticker_ = platform_.after(Session::kTickSeconds, [this] { Tick(); });
  session_.Tick();
  // The command that started this agent may have more campaigns to come.
  if (run_ || orders_.wanted() || !session_.AllStored() || platform_.command_is_running())
    idle_s_ = 0;
  if (!session_.Joined()) return;
  idle_s_ += Session::kTickSeconds;
  if (config_.idle_exit_s > 0 && idle_s_ > config_.idle_exit_s) Leave("the agent is idle", false);
}

void Agent::OnOrders(const v1::SessionResponse& orders) {
  orders_ = orders;
  if (state_ >= State::kStoppingRun) return ContinueLeaving();
  Reconcile();
}

void Agent::OnForgotten() {
  orders_.Clear();
  run_id_.clear();
  if (run_) run_->Stop(MakeFailure(Reason::kStopped, "", /*echo=*/true));
}

void Agent::Reconcile() {
  const v1::Assignment& assignment = orders_.assignment();
  if (run_) {
    if (assignment.run_id() != run_id_ || assignment.stop()) {
      run_->Stop(MakeFailure(Reason::kStopped, "stopped, since the run had ended", /*echo=*/true));
    } else if (!assignment.store_host().empty()) {
      run_->Launch(assignment.store_host(), assignment.store_port());
    }
    return;
  }
  if (assignment.run_id().empty() || assignment.run_id() == run_id_) return;
  run_id_ = assignment.run_id();
  if (assignment.stop()) {
    v1::RunEvent event;
    event.mutable_released();
    return Report(std::move(event));
  }
  platform_.log(Concat("starting ", run_id_, ", ", assignment.spec().workload()));
  run_ = platform_.start_run(assignment, session_.AccessTo(run_id_),
                             std::bind_front(&Agent::OnRunEvent, this));
}

void Agent::OnRunEvent(v1::RunEvent event) {
  if (!event.has_released()) return Report(std::move(event));
  // The run is the caller, so it cannot be destroyed yet.
  release_ = platform_.after(0, [this, event = std::move(event)] { OnReleased(event); });
}

void Agent::OnReleased(const v1::RunEvent& event) {
  // An agent that leaves sends the release and its goodbye in one message. Given the release
  // alone, the coordinator would assign it another run, which would then be lost.
  Report(event, /*more_follows=*/state_ != State::kServing);
  run_.reset();
  if (state_ == State::kServing) return Reconcile();
  if (state_ == State::kDraining) return Drain();
  ContinueLeaving();
}

void Agent::Report(v1::RunEvent event, bool more_follows) {
  if (run_id_.empty()) return;
  event.set_run_id(run_id_);
  session_.Send(std::move(event), more_follows);
}

void Agent::Drain() {
  if (!run_) return Leave("the agent is drained", /*interrupted=*/false);
  if (state_ == State::kServing) state_ = State::kDraining;
}

void Agent::Leave(const std::string& why, bool interrupted, const std::string& error) {
  if (state_ >= State::kStoppingRun) return;
  state_ = State::kStoppingRun;
  error_ = error;
  platform_.log("leaving: " + why);
  goodbye_.mutable_goodbye()->set_interrupted(interrupted);
  session_.StopRetrying();
  if (run_) run_->Stop(MakeFailure(Reason::kInterrupted, "interrupted: " + why));
  ContinueLeaving();
}

void Agent::ContinueLeaving() {
  if (state_ == State::kStoppingRun && !run_) {
    state_ = State::kSayingGoodbye;
    // No coordinator knows an agent that has never joined, unless its hello is on the way.
    if (session_.HasLink() || session_.EverJoined()) session_.Send(goodbye_);
  }
  if (state_ != State::kSayingGoodbye) return;
  if (session_.AllStored()) session_.CancelLink();
  if (session_.HasLink()) return;
  state_ = State::kGone;
  platform_.exit(error_);
}

}  // namespace trainbench::agent
