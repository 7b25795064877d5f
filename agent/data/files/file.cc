#include "agent/data/files/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr const char* kSpaceAdvice =
    "free some with `trainbench data clean`, or point --cache at a larger disk";

}  // namespace

InputError UnreadableError(const fs::path& path) {
  return {SystemError("read " + path.string()).what(), "check the path and its permissions"};
}

File File::Open(const fs::path& path) {
  Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!descriptor) throw UnreadableError(path);
  return {std::move(descriptor), path};
}

File File::Create(const fs::path& path) {
  Descriptor descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!descriptor)
    throw SystemError("create " + path.string(), "point --cache at a folder that you may write");
  return {std::move(descriptor), path};
}

uint64_t File::Size() const {
  struct stat status{};
  if (fstat(descriptor_.Get(), &status) != 0) throw UnreadableError(path_);
  return status.st_size;
}

std::string File::Read(uint64_t offset, uint64_t count) const {
  std::string bytes(count, '\0');
  for (uint64_t done = 0; done < count;) {
    const ssize_t step =
        TEMP_FAILURE_RETRY(pread(descriptor_.Get(), &bytes[done], count - done, offset + done));
    if (step < 0) throw UnreadableError(path_);
    if (step == 0) throw InputError(path_.string() + " is cut off", kDamageAdvice);
    done += step;
  }
  return bytes;
}

void File::Write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t step =
        TEMP_FAILURE_RETRY(pwrite(descriptor_.Get(), bytes.data(), bytes.size(), offset));
    if (step < 0) throw SystemError("write " + path_.string(), kSpaceAdvice);
    bytes.remove_prefix(step);
    offset += step;
  }
}

void File::Resize(uint64_t size) const {
  if (ftruncate(descriptor_.Get(), size) != 0)
    throw SystemError("resize " + path_.string(), kSpaceAdvice);
}

void File::Sync() const {
  if (fdatasync(descriptor_.Get()) != 0) throw SystemError("write " + path_.string(), kSpaceAdvice);
}

std::shared_ptr<const char> File::Map() const {
  const uint64_t size = Size();
  if (size == 0) return nullptr;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_.Get(), 0);
  if (start == MAP_FAILED) throw UnreadableError(path_);
  return {static_cast<const char*>(start), [=](const char*) { munmap(start, size); }};
}

void CreatePrivateFolder(const fs::path& path, std::error_code& error) {
  if (fs::is_directory(path, error)) return;
  if (path.has_relative_path()) CreatePrivateFolder(path.parent_path(), error);
  if (!error && mkdir(path.c_str(), 0700) != 0) error.assign(errno, std::generic_category());
}

void CreatePrivateFolder(const fs::path& path) {
  std::error_code error;
  CreatePrivateFolder(path, error);
  if (error) throw Error("cannot create " + path.string() + ": " + error.message(), kSpaceAdvice);
}

void Publish(const fs::path& from, const fs::path& to) {
  const mode_t mask = umask(0077);
  umask(mask);
  chmod(from.c_str(), 0666 & ~mask);  // Some filesystems have no modes.
  fs::rename(from, to);
}

void RequireSpace(const fs::path& folder, uint64_t bytes, const std::string& purpose) {
  std::error_code unknown;
  const uint64_t free = fs::space(folder, unknown).available;
  if (unknown || bytes <= free) return;
  throw Error(Concat(purpose, " needs ", FormatBytes(bytes), " of space, but the cache's disk has ",
                     FormatBytes(free)),
              kSpaceAdvice);
}

Descriptor TryLock(const fs::path& path, mode_t mode) {
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, mode));
  if (lock && flock(lock.Get(), LOCK_EX | LOCK_NB) == 0) return lock;
  const int cause = errno;
  lock = Descriptor();
  errno = cause;
  return lock;
}

}  // namespace trainbench::data
