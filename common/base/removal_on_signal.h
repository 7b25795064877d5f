#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace trainbench {

// While it lives, SIGINT, SIGTERM, SIGHUP, SIGQUIT and SIGPIPE remove these files and folders
// before they end the program. A signal that is ignored or handled is left alone, since destructors
// then run. Any thread may make one. Only the first eight that live at once have an effect.
class RemovalOnSignal {
 public:
  explicit RemovalOnSignal(std::vector<std::string> paths);
  RemovalOnSignal(const RemovalOnSignal&) = delete;
  RemovalOnSignal& operator=(const RemovalOnSignal&) = delete;
  ~RemovalOnSignal();

 private:
  std::atomic<const std::vector<std::string>*>* slot_ = nullptr;
};

}  // namespace trainbench
