#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "common/base/process.h"

namespace trainbench::data {

// Passes on what the program is doing, at most once a second. Thread-safe.
class Progress {
 public:
  explicit Progress(std::function<void(const std::string&)> show) : show_(std::move(show)) {}

  // `describe` is called only when a report is due.
  void Report(const std::function<std::string()>& describe) {
    const std::scoped_lock lock(mutex_);
    const double now = MonotonicSeconds();
    if (now < due_) return;
    due_ = now + 1;
    show_(describe());
  }

 private:
  std::function<void(const std::string&)> show_;
  std::mutex mutex_;
  double due_ = 0;
};

}  // namespace trainbench::data
