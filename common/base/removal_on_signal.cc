#include "common/base/removal_on_signal.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>

namespace trainbench {
namespace {

using Paths = std::vector<std::string>;

// Whoever takes a pointer out owns it, so that no thread frees paths that the handler is reading.
std::array<std::atomic<const Paths*>, 8> slots;

// fs::remove_all allocates memory, which a signal handler must not. This never follows a link.
void RemoveTree(int parent, const char* name) {
  const int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (folder >= 0) {
    constexpr size_t kBytes = 2048;
    alignas(dirent64) std::array<char, kBytes + sizeof(dirent64)> entries{};
    for (long size; (size = syscall(SYS_getdents64, folder, entries.data(), kBytes)) > 0;) {
      for (long at = 0; at < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
        const std::string_view own = entry->d_name;
        if (own != "." && own != "..") RemoveTree(folder, entry->d_name);
        at += entry->d_reclen;
      }
    }
    close(folder);
  }
  unlinkat(parent, name, folder >= 0 ? AT_REMOVEDIR : 0);
}

void RemoveAndEnd(int number) {
  // The main thread must do it, so that it cannot create another file meanwhile.
  if (syscall(SYS_gettid) != getpid()) {
    const int cause = errno;
    syscall(SYS_tgkill, getpid(), getpid(), number);
    errno = cause;
    return;
  }
  for (auto& slot : slots) {
    const Paths* paths = slot.exchange(nullptr);
    if (paths == nullptr) continue;
    for (const std::string& path : *paths) RemoveTree(AT_FDCWD, path.c_str());
  }
  std::signal(number, SIG_DFL);
  raise(number);
}

}  // namespace

RemovalOnSignal::RemovalOnSignal(std::vector<std::string> paths) {
  struct sigaction action{};
  action.sa_handler = RemoveAndEnd;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
    struct sigaction before{};
    sigaction(number, nullptr, &before);
    if (before.sa_handler == SIG_DFL) sigaction(number, &action, nullptr);
  }
  const auto* owned = new Paths(std::move(paths));
  for (auto& slot : slots) {
    if (const Paths* empty = nullptr; !slot.compare_exchange_strong(empty, owned)) continue;
    slot_ = &slot;
    return;
  }
  delete owned;
}

RemovalOnSignal::~RemovalOnSignal() {
  if (slot_ != nullptr) delete slot_->exchange(nullptr);
}

}  // namespace trainbench
