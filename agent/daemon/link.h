#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/event_loop.h"
#include "common/protocol/connection.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

// One stream to the coordinator. No callback is made from within one of its methods. It must live
// until `ended` is called, which may destroy it.
class Link {
 public:
  // With kCannotStore, the coordinator is alive but cannot write to its disk.
  enum class Ending { kBroken, kCannotStore, kWrongCertificate, kRefused };

  struct Callbacks {
    std::function<void(const v1::SessionResponse&)> orders;
    // The last request is on its way, and another can be sent.
    std::function<void()> writable;
    std::function<void(const std::string& why, Ending)> ended;
  };

  virtual ~Link() = default;
  // Returns the address from which the coordinator has answered.
  virtual std::string Peer() const = 0;
  virtual bool Writable() const = 0;
  virtual void Send(v1::SessionRequest request) = 0;
  virtual void Cancel() = 0;
};

std::unique_ptr<Link> OpenGrpcLink(EventLoop& loop, const Connection& connection,
                                   Link::Callbacks callbacks);

}  // namespace trainbench::agent
