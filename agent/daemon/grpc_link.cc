#include <absl/strings/str_replace.h>

#include "agent/daemon/link.h"
#include "common/protocol/channel.h"
#include "common/protocol/interfaces.h"
#include "trainbench/v1/services.grpc.pb.h"

namespace trainbench::agent {
namespace {

Link::Ending EndingOf(const grpc::Status& status) {
  if (status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED)
    return Link::Ending::kCannotStore;
  if (IsWrongCertificate(status)) return Link::Ending::kWrongCertificate;
  return IsRefusal(status) ? Link::Ending::kRefused : Link::Ending::kBroken;
}

// gRPC's reactions only post to the loop. A hold keeps the call open for the loop's writes, until
// the loop has learnt that reading failed.
class GrpcLink final : public Link,
                       public grpc::ClientBidiReactor<v1::SessionRequest, v1::SessionResponse> {
 public:
  GrpcLink(EventLoop& loop, const Connection& connection, Callbacks callbacks)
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

  // gRPC gives the peer as a URI, such as "ipv6:%5B::1%5D:7420".
  std::string Peer() const override {
    const std::string uri = context_.peer();
    return HostOf(absl::StrReplaceAll(uri.substr(uri.find(':') + 1),
                                      {{"%5B", ""}, {"%5D", ""}, {"::ffff:", ""}}));
  }

  bool Writable() const override { return !writing_ && !broken_; }

  void Send(v1::SessionRequest request) override {
    request_ = std::move(request);
    writing_ = true;
    StartWrite(&request_);
  }

  void Cancel() override { context_.TryCancel(); }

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

}  // namespace

std::unique_ptr<Link> OpenGrpcLink(EventLoop& loop, const Connection& connection,
                                   Link::Callbacks callbacks) {
  return std::make_unique<GrpcLink>(loop, connection, std::move(callbacks));
}

}  // namespace trainbench::agent
