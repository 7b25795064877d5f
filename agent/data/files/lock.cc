#include "agent/data/files/lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>

#include "common/base/process.h"

namespace trainbench::data {

Descriptor TryLock(const fs::path& path, mode_t mode) {
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, mode));
  if (lock && flock(lock.Get(), LOCK_EX | LOCK_NB) == 0) return lock;
  const int cause = errno;
  lock = Descriptor();
  errno = cause;
  return lock;
}

Descriptor AwaitLock(const fs::path& path, Progress& progress, const std::string& activity) {
  while (true) {
    Descriptor lock = TryLock(path, 0666);
    if (lock || errno != EWOULDBLOCK) return lock;
    progress.Report([&] { return "waiting for another process that is " + activity; });
    SleepSeconds(0.05);
  }
}

}  // namespace trainbench::data
