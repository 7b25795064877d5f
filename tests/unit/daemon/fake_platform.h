#pragma once

#include <deque>
#include <map>
#include <utility>

#include "agent/daemon/platform.h"

namespace trainbench::agent {

// Gives an Agent a clock that moves only when told to, and links whose other end is the test. The
// test supplies `platform.start_run`.
class FakePlatform {
 public:
  FakePlatform() = default;
  FakePlatform(const FakePlatform&) = delete;

  // Runs the timers that fall due within `seconds`.
  void Advance(double seconds) {
    const double until = now + seconds;
    while (!timers_.empty() && timers_.begin()->first <= until) {
      const auto timer = timers_.extract(timers_.begin());
      now = std::max(now, timer.key());
      if (const auto task = timer.mapped().lock()) (*task)();
    }
    now = until;
  }

  bool HasLink() const { return link_ != nullptr; }

  // These three act for the network. They do nothing without a link.
  void Answer(const v1::SessionResponse& orders) {
    if (link_ != nullptr && !link_->cancelled) link_->callbacks.orders(orders);
    Advance(0);
  }
  void FinishWrite() {
    if (link_ != nullptr && std::exchange(link_->writing, false)) link_->callbacks.writable();
    Advance(0);
  }
  void EndLink(Link::Ending ending = Link::Ending::kBroken) {
    if (link_ == nullptr) return;
    wire.clear();
    ++ended_links;
    const auto ended = link_->callbacks.ended;  // The call destroys the link.
    ended("the link ended", ending);
    Advance(0);
  }

  double now = 0;
  std::optional<Connection> connection = Connection{.address = "coordinator:1", .token = "token"};
  // What the agent has sent on its present link, and the test has not taken.
  std::deque<v1::SessionRequest> wire;
  int ended_links = 0;
  // It is set once the agent has left, and is empty after an orderly end.
  std::optional<std::string> exit_error;

  Platform platform{
      .now = [this] { return now; },
      .after = [this](double seconds, const Task& task) { return After(seconds, task); },
      .random_hex = [](size_t digits) { return std::string(digits, 'f'); },
      .log = [](const std::string&) {},
      .read_connection = [this] { return connection; },
      .open_link =
          [this](const Connection&, const Link::Callbacks& callbacks) {
            return std::make_unique<FakeLink>(*this, callbacks);
          },
      .command_is_running = [] { return false; },
      .exit = [this](const std::string& error) { exit_error = error; }};

 private:
  using Task = std::function<void()>;

  struct FakeLink final : Link {
    FakeLink(FakePlatform& platform, Callbacks agent)
        : owner(platform), callbacks(std::move(agent)) {
      if (std::exchange(owner.link_, this) != nullptr) throw std::logic_error("a second link");
    }
    ~FakeLink() override { owner.link_ = nullptr; }

    std::string Peer() const override { return "192.0.2.1"; }
    bool Writable() const override { return !writing; }
    void Send(v1::SessionRequest request) override {
      if (std::exchange(writing, true)) throw std::logic_error("two writes at once");
      owner.wire.push_back(std::move(request));
    }
    void Cancel() override {
      if (!cancelled) cancelled = owner.After(0, [this] { owner.EndLink(); });
    }

    FakePlatform& owner;
    Callbacks callbacks;
    bool writing = false;
    Subscription cancelled;
  };

  Subscription After(double seconds, const Task& task) {
    auto kept = std::make_shared<Task>(task);
    timers_.emplace(now + seconds, kept);
    return kept;
  }

  std::multimap<double, std::weak_ptr<Task>> timers_;
  FakeLink* link_ = nullptr;
};

}  // namespace trainbench::agent
