#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/event_loop.h"
#include "common/protocol/connection.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

// One session with the coordinator. For the loop's thread. It must live until `ended` is called,
// which may destroy it.
class Link {
 public:
  enum class Ending {
    kBroken,
    kCannotStore,  // The coordinator lives, but its disk fails it.
    kStranger,     // Whoever answers has another certificate.
    kRefused,
  };

  struct Callbacks {
    std::function<void(const v1::SessionResponse&)> orders;
    // The last request is on its way, and another can be sent.
    std::function<void()> writable;
    std::function<void(const std::string& why, Ending)> ended;
  };

  Link(EventLoop& loop, const Connection& connection, Callbacks callbacks);
  ~Link();

  // The coordinator's address that answered, once it has.
  std::string Peer() const;
  bool Writable() const;
  void Send(v1::SessionRequest request);
  void Cancel();

 private:
  class Stream;
  std::unique_ptr<Stream> stream_;
};

}  // namespace trainbench::agent
