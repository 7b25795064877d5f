#include "agent/data/progress.h"

#include "common/base/process.h"

namespace trainbench::data {

void Progress::Report(const std::function<std::string()>& describe) {
  const std::scoped_lock lock(mutex_);
  const double now = MonotonicSeconds();
  if (now < due_) return;
  due_ = now + 1;
  show_(describe());
}

}  // namespace trainbench::data
