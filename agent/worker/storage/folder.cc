#include "agent/worker/storage/folder.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <map>

#include "common/base/text.h"

namespace trainbench::worker::storage {
namespace {

FileSystem SystemOf(uint32_t magic) {
  const std::map<uint32_t, FileSystem> known = {
      {0xEF53, {.name = "ext4", .is_local = true}},
      {0x58465342, {.name = "XFS", .is_local = true}},
      {0x9123683E, {.name = "Btrfs", .is_local = true}},
      {0xF2F52010, {.name = "F2FS", .is_local = true}},
      {0x794C7630, {.name = "overlayfs", .is_local = true}},
      {0x01021994, {.name = "tmpfs", .is_local = true, .in_memory = true}},
      {0x858458F6, {.name = "ramfs", .is_local = true, .in_memory = true}},
      {0x2FC12FC1, {.name = "ZFS", .is_local = true, .has_own_cache = true}},
      {0x65735546, {.name = "FUSE", .has_own_cache = true}},
      {0x6969, {.name = "NFS"}},
      {0x0BD00BD0, {.name = "Lustre"}},
      {0x47504653, {.name = "GPFS"}},
      {0x19830326, {.name = "BeeGFS"}},
      {0x00C36400, {.name = "CephFS"}}};
  return known.contains(magic) ? known.at(magic) : FileSystem{Concat("type 0x", std::hex, magic)};
}

}  // namespace

Folder::Folder(std::string path)
    : path_(std::move(path)), folder_(open(path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  struct statfs facts = {};
  if (!folder_ || fstatfs(folder_.Get(), &facts) != 0) throw Problem("look");
  system_ = SystemOf(facts.f_type);
}

uint64_t Folder::FreeBytes() const {
  struct statfs facts = {};
  if (fstatfs(folder_.Get(), &facts) != 0) throw Problem("find the free space");
  // A file system without a limit reports no blocks at all.
  return facts.f_blocks == 0 ? UINT64_MAX : uint64_t{facts.f_bavail} * facts.f_frsize;
}

Descriptor Folder::NewFile() {
  constexpr int kFlags = O_RDWR | O_EXCL | O_CLOEXEC;
  if (passing_name_.empty()) {
    Descriptor file(openat(folder_.Get(), ".", kFlags | O_TMPFILE, 0600));
    if (file) return file;
    if (errno != EOPNOTSUPP && errno != EISDIR) throw Problem("create a file");
    passing_name_ = ".trainbench-" + RandomHex(32);
    StartSweeper();
  }
  Descriptor file(openat(folder_.Get(), passing_name_.c_str(), kFlags | O_CREAT, 0600));
  if (!file) throw Problem("create a file");
  if (unlinkat(folder_.Get(), passing_name_.c_str(), 0) != 0) throw Problem("remove a file");
  return file;
}

// A kill between creating a file and unlinking it would leave its name. So a process outside our
// group waits for our end of a pipe to close, and then removes that name.
void Folder::StartSweeper() {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw SystemError("make a pipe");
  const Descriptor output(ends[0]);
  sweeper_input_ = Descriptor(ends[1]);
  Words words = {"sh", "-c", R"(trap '' HUP INT TERM; read -r line; command -p rm -f -- "$0")",
                 path_ + '/' + passing_name_};
  std::array<char*, 5> arguments = {};
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.Get(), STDIN_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error =
      posix_spawn(nullptr, "/bin/sh", &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) throw SystemError("start /bin/sh");
}

Failure Folder::Problem(const std::string& action) const {
  const int error = errno;
  const std::string cause = Concat("cannot ", action, " in ", path_, ": ", std::strerror(error));
  switch (error) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return {Reason::kNoSpace, cause, "lower --set bytes=, or give another --set path="};
    case ENOENT:
    case ENOTDIR:
      return {Reason::kStorageError, cause, "give --set path= a folder that exists on every node"};
    case EACCES:
    case EPERM:
    case EROFS:
      return {Reason::kStorageError, cause,
              "give --set path= a folder in which the agent's user may write"};
    default:
      return {Reason::kStorageError, cause, "see the kernel's log on that node"};
  }
}

}  // namespace trainbench::worker::storage
