#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace trainbench {

// Destroying it ends the callbacks. It must not outlive its loop.
using Subscription = std::shared_ptr<void>;

// The one thread that owns a daemon's state. It keeps Asio's slow headers in a single file.
// Only Post and Offload may be called from other threads.
class EventLoop {
 public:
  using Task = std::function<void()>;

  EventLoop();
  ~EventLoop();

  // Runs until Stop(), and can then be run again.
  void Run();
  void Stop();

  void Post(Task task);
  // Runs a task that may block on a second thread, after those offloaded before it.
  void Offload(Task task);

  [[nodiscard]] Subscription After(double seconds, Task task);
  [[nodiscard]] Subscription Every(double seconds, Task task);
  [[nodiscard]] Subscription OnSignal(const std::vector<int>& signals, Task task);
  // Calls `task` for as long as the descriptor is readable, and makes it non-blocking.
  [[nodiscard]] Subscription OnReadable(int descriptor, Task task);

 private:
  struct Asio;
  std::unique_ptr<Asio> asio_;
};

}  // namespace trainbench
