#include "common/base/files.h"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

namespace fs = std::filesystem;

fs::path UserDirectory(const std::string& option, const char* own_variable,
                       const char* xdg_variable, const char* below_home) {
  if (!option.empty()) return fs::absolute(option);
  if (const auto own = Environment(own_variable)) return fs::absolute(*own);
  if (const auto xdg = Environment(xdg_variable)) return fs::absolute(*xdg) / "trainbench";
  if (const auto home = Environment("HOME")) return fs::absolute(*home) / below_home / "trainbench";
  throw InputError("HOME is not set", Concat("set it, or ", own_variable));
}

}  // namespace

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::optional<std::string> ReadFile(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t count = read(file.Get(), buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count > 0) content.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
}

bool WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count > 0) bytes.remove_prefix(count);
    if (count < 0 && errno != EINTR) return false;
  }
  return true;
}

void WriteFileAtomically(const fs::path& path, std::string_view content, mode_t mode) {
  const std::string draft = path.string() + "." + RandomHex(8) + ".tmp";
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file && WriteAll(file.Get(), content) && fsync(file.Get()) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  throw SystemError("write " + path.string(), "check the folder's permissions and free space");
}

std::optional<std::string> Environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path HomeDirectory(const std::string& option) {
  return UserDirectory(option, "TRAINBENCH_HOME", "XDG_DATA_HOME", ".local/share");
}

fs::path CacheDirectory(const std::string& option) {
  return UserDirectory(option, "TRAINBENCH_CACHE", "XDG_CACHE_HOME", ".cache");
}

fs::path SiblingProgram(const std::string& name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

fs::path WorkerProgram() {
  return fs::absolute(
      Environment("TRAINBENCH_WORKER").value_or(SiblingProgram("trainbench-worker")));
}

fs::path SourceDirectory() {
  return SiblingProgram("../share/trainbench/source").lexically_normal();
}

std::string RandomHex(size_t digits) {
  std::string hex(digits, '\0');
  if (getentropy(hex.data(), hex.size()) != 0) throw SystemError("draw random numbers");
  for (char& digit : hex) digit = "0123456789abcdef"[digit & 15];
  return hex;
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace trainbench
