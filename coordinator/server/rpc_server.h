#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "coordinator/server/credentials.h"

namespace trainbench {
class EventLoop;
}

namespace trainbench::server {

class Hub;

// The gRPC services. Their handlers check the token and translate; the hub does the rest.
class RpcServer {
 public:
  // `listen` is HOST:PORT, where port 0 takes a free one. Throws Error if it is taken.
  RpcServer(EventLoop& loop, Hub& hub, const std::filesystem::path& database,
            const Credentials& credentials, const std::string& listen, bool local);
  ~RpcServer();

  int Port() const;

  // Ends all calls, running the loop until they have. Close the hub first.
  void Shutdown();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace trainbench::server
