#include "agent/daemon/link.h"

#include <absl/strings/str_replace.h>

#include "common/protocol/channel.h"
#include "common/protocol/interfaces.h"
#include "trainbench/v1/services.grpc.pb.h"

namespace trainbench::agent {
namespace {

Link::Ending EndingOf(const grpc::Status& status) {
  if (status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED)
    return Link::Ending::kCannotStore;
  if (IsWrongCertificate(status)) return Link::Ending::kStranger;
  return IsRefusal(status) ? Link::Ending::kRefused : Link::Ending::kBroken;
}

}  // namespace

// Its reactions only post to the loop. A hold keeps the call open for writes from there, until
// the loop has heard that reading failed.
class Link::Stream final : public grpc::ClientBidiReactor<v1::SessionRequest, v1::SessionResponse> {
 public:
  Stream(EventLoop& loop, const Connection& connection, Callbacks callbacks)
      : loop_(loop),
        connection_(connection),
        callbacks_(std::move(callbacks)),
        stub_(v1::AgentService::NewStub(OpenChannel(connection))) {
    Authorise(context_, connection);
    stub_->async()->Session(&context_, this);
    AddHold();
    StartRead(&response_);
    StartCall();
  }

  // gRPC gives it as a URI, such as "ipv6:%5B::1%5D:7420".
  std::string Peer() const {
    const std::string uri = context_.peer();
    return HostOf(absl::StrReplaceAll(uri.substr(uri.find(':') + 1),
                                      {{"%5B", ""}, {"%5D", ""}, {"::ffff:", ""}}));
  }

  bool Writable() const { return !writing_ && !broken_; }

  void Send(v1::SessionRequest request) {
    request_ = std::move(request);
    writing_ = true;
    StartWrite(&request_);
  }

  void Cancel() { context_.TryCancel(); }

 private:
  void OnReadDone(bool ok) override {
    loop_.Post([this, ok] {
      if (!ok) {
        broken_ = true;
        return RemoveHold();
      }
      callbacks_.orders(response_);
      StartRead(&response_);
    });
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return;
    loop_.Post([this] {
      writing_ = false;
      if (!broken_) callbacks_.writable();
    });
  }

  void OnDone(const grpc::Status& status) override {
    loop_.Post([ended = callbacks_.ended, why = DescribeFailure(status, connection_),
                ending = EndingOf(status)] { ended(why, ending); });
  }

  EventLoop& loop_;
  const Connection connection_;
  const Callbacks callbacks_;
  std::unique_ptr<v1::AgentService::Stub> stub_;
  grpc::ClientContext context_;
  v1::SessionRequest request_;
  v1::SessionResponse response_;
  bool writing_ = false;
  bool broken_ = false;
};

Link::Link(EventLoop& loop, const Connection& connection, Callbacks callbacks)
    : stream_(std::make_unique<Stream>(loop, connection, std::move(callbacks))) {}

Link::~Link() = default;

std::string Link::Peer() const { return stream_->Peer(); }
bool Link::Writable() const { return stream_->Writable(); }
void Link::Send(v1::SessionRequest request) { stream_->Send(std::move(request)); }
void Link::Cancel() { stream_->Cancel(); }

}  // namespace trainbench::agent
