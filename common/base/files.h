#pragma once

#include <sys/types.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace trainbench {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor();

  int Get() const { return descriptor_; }
  int Release() { return std::exchange(descriptor_, -1); }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

// Returns the file's content, or nothing if it cannot be read.
std::optional<std::string> ReadFile(const std::filesystem::path& path);

// Returns false, with errno set, unless every byte was written.
bool WriteAll(int descriptor, std::string_view bytes);

// Readers see the old content or the new, never a part. Throws Error.
void WriteFileAtomically(const std::filesystem::path& path, std::string_view content,
                         mode_t mode = 0644);

// Returns nothing for an unset or empty variable.
std::optional<std::string> Environment(const char* name);

// These return `option`, TRAINBENCH_HOME or TRAINBENCH_CACHE, or the XDG default, made absolute.
std::filesystem::path HomeDirectory(const std::string& option);
std::filesystem::path CacheDirectory(const std::string& option);

// Returns the path of another of our programs, which are installed side by side.
std::filesystem::path SiblingProgram(const std::string& name);

// Returns TRAINBENCH_WORKER, or else the worker beside this program. It need not exist.
std::filesystem::path WorkerProgram();

// Returns the folder of the worker's source and the acceptance tests, which may be missing.
std::filesystem::path SourceDirectory();

// Returns hexadecimal digits from the system's entropy, for ids and tokens.
std::string RandomHex(size_t digits);

std::string HostName();

// Compares whole components. Both paths must be canonical.
template <typename Folders>
bool LiesUnder(const std::filesystem::path& path, const Folders& folders) {
  return std::ranges::any_of(folders, [&](const std::filesystem::path& folder) {
    return std::ranges::mismatch(folder, path).in1 == folder.end();
  });
}

}  // namespace trainbench
