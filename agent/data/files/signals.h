#pragma once

#include <csignal>
#include <string>
#include <utility>
#include <vector>

namespace trainbench::data {

// While it lives, SIGINT, SIGTERM, SIGHUP and SIGPIPE remove these files and folders before they
// end the program. A signal that is ignored, as under nohup, stays so. Only one may exist at a
// time.
class RemovalOnSignal {
 public:
  explicit RemovalOnSignal(std::vector<std::string> paths);
  RemovalOnSignal(const RemovalOnSignal&) = delete;
  RemovalOnSignal& operator=(const RemovalOnSignal&) = delete;
  ~RemovalOnSignal();

 private:
  std::vector<std::string> paths_;
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

}  // namespace trainbench::data
