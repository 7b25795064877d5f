#pragma once

#include <grpcpp/support/server_callback.h>

#include <array>
#include <memory>
#include <optional>

#include "coordinator/server/hub.h"

// These classes make gRPC's reactors the hub's outlets. Their callbacks only post to the loop.
namespace trainbench::server {

inline grpc::Status ToGrpc(const CallStatus& status) {
  using enum grpc::StatusCode;
  // These are in the order of CallStatus::Code.
  constexpr std::array kCodes = {OK, INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNAVAILABLE};
  return {kCodes.at(status.code), status.message};
}

// Writes one message at a time and keeps only the latest of those that wait, so a peer that does
// not read costs no memory. It owns itself until gRPC is done with it.
template <typename Reactor, typename Message>
class LatestStream : public Reactor, public Outlet<Message> {
 public:
  void Send(Message message) override {
    if (status_) return;
    waiting_ = std::move(message);
    Advance();
  }

  void Close(const CallStatus& status) override {
    if (status_) return;
    status_ = status;
    Advance();
  }

 protected:
  explicit LatestStream(EventLoop& loop) : loop_(loop), self_(this) {}

  // This runs on the loop's thread, when nothing more will be sent or received.
  virtual void Gone() = 0;

  void Post(EventLoop::Task task) {
    loop_.Post([alive = self_, task = std::move(task)] { task(); });
  }
  std::shared_ptr<Outlet<Message>> Self() const { return weak_.lock(); }
  bool Closed() const { return status_.has_value(); }

 private:
  void Advance() {
    if (writing_ || finished_) return;
    if (waiting_) {
      writing_ = std::exchange(waiting_, std::nullopt);
      this->StartWrite(&*writing_);
    } else if (status_) {
      finished_ = true;
      this->Finish(ToGrpc(*status_));
    }
  }

  void OnWriteDone(bool ok) override {
    Post([this, ok] {
      writing_.reset();
      if (!ok) waiting_.reset();
      if (!ok && !status_) status_ = CallStatus{CallStatus::kTryAgain};
      Advance();
    });
  }

  void OnCancel() override {
    Post([this] { Close({CallStatus::kTryAgain}); });
  }

  void OnDone() override {
    loop_.Post([this, last = std::move(self_)] { Gone(); });
  }

  EventLoop& loop_;
  std::shared_ptr<Outlet<Message>> self_;
  const std::weak_ptr<Outlet<Message>> weak_ = self_;
  std::optional<Message> writing_;
  std::optional<Message> waiting_;
  std::optional<CallStatus> status_;
  bool finished_ = false;
};

class SessionStream final
    : public LatestStream<grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>,
                          v1::SessionResponse> {
 public:
  SessionStream(EventLoop& loop, Hub& hub) : LatestStream(loop), hub_(hub) { StartRead(&request_); }

 private:
  // The next read starts only when this message is handled, which holds back a fast agent.
  void OnReadDone(bool ok) override {
    Post([this, ok] {
      if (!ok) Close({});
      if (!Closed()) hub_.FromAgent(Self(), request_);
      if (!Closed()) StartRead(&request_);
    });
  }

  void Gone() override { hub_.AgentGone(Self()); }

  Hub& hub_;
  v1::SessionRequest request_;
};

class WatchStream final
    : public LatestStream<grpc::ServerWriteReactor<v1::WatchResponse>, v1::WatchResponse> {
 public:
  WatchStream(EventLoop& loop, Hub& hub, const std::string& campaign_id)
      : LatestStream(loop), hub_(hub) {
    Post([this, campaign_id] { hub_.Watch(Self(), campaign_id); });
  }

 private:
  void Gone() override { hub_.WatcherGone(Self()); }

  Hub& hub_;
};

// A call that is refused before it begins.
template <typename Reactor>
class RefusedStream final : public Reactor {
 public:
  explicit RefusedStream(const grpc::Status& status) { this->Finish(status); }
  void OnDone() override { delete this; }
};

}  // namespace trainbench::server
