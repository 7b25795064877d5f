#include "agent/worker/storage/contents.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <future>

#include "agent/worker/events.h"
#include "common/base/text.h"

namespace trainbench::worker::storage {
namespace {

// A block is the noise with its own key mixed into every word, which is far quicker than any disk.
constexpr int64_t kBlockBytes = 1 << 20;
// Direct reads get no read-ahead, so several are in flight.
constexpr int64_t kReadBytes = 4 << 20, kReaders = 4;
constexpr int64_t kAlignment = 64 << 10, kHugePage = 2 << 20;
constexpr int64_t kWord = sizeof(uint64_t);

uint64_t KeyAt(const File& file, int64_t offset) {
  return file.key + offset / kBlockBytes * 0x9E3779B97F4A7C15;
}

}  // namespace

// No two ranks or runs may write the same data, so --seed has no part in it.
Contents::Contents(Folder& folder)
    : folder_(folder),
      random_(std::stoull(RandomHex(16), nullptr, 16)),
      noise_(kBlockBytes / kWord) {
  std::ranges::generate(noise_, std::ref(random_));
  for (int64_t i = 0; i < kReaders; ++i) {
    void* memory = std::aligned_alloc(kHugePage, kReadBytes);
    if (memory == nullptr) throw std::bad_alloc();
    // A direct read into scattered pages is split into many requests. The rate would then depend
    // on which pages the process happened to get.
    madvise(memory, kReadBytes, MADV_HUGEPAGE);
    buffers_.emplace_back(static_cast<uint64_t*>(std::memset(memory, 1, kReadBytes)), std::free);
  }
}

File Contents::Write(int64_t bytes) {
  File file{folder_.NewFile(), bytes, random_()};
  uint64_t* block = buffers_[0].get();
  for (int64_t offset = 0; offset < bytes; offset += kBlockBytes) {
    const int64_t size = std::min(kBlockBytes, bytes - offset);
    const uint64_t key = KeyAt(file, offset);
    std::transform(noise_.data(), noise_.data() + size / kWord, block,
                   [key](uint64_t word) { return word ^ key; });
    if (!WriteAll(file.descriptor.Get(), std::string_view(reinterpret_cast<char*>(block), size)))
      throw folder_.Problem("write a file");
    NoteProgress();
  }
  if (fsync(file.descriptor.Get()) != 0) throw folder_.Problem("fsync a file");
  return file;
}

// A file system may refuse or ignore either call, so FetchedBytes() has the last word.
void Contents::Evict(const File& file) const {
  posix_fadvise(file.descriptor.Get(), 0, 0, POSIX_FADV_DONTNEED);
  fcntl(file.descriptor.Get(), F_SETFL, O_DIRECT);
}

void Contents::Read(const File& file, bool verify) {
  std::atomic<int64_t> next = 0;
  const auto read = [&](uint64_t* buffer) {
    for (int64_t offset = 0; (offset = next.fetch_add(kReadBytes)) < file.bytes;)
      ReadPart(file, offset, buffer, verify);
  };
  std::vector<std::future<void>> others;
  for (int64_t i = 1; i < kReaders && i * kReadBytes < file.bytes; ++i)
    others.push_back(std::async(std::launch::async, read, buffers_[i].get()));
  read(buffers_[0].get());
  for (std::future<void>& other : others) other.get();
}

void Contents::ReadPart(const File& file, int64_t offset, uint64_t* buffer, bool verify) const {
  const int64_t size = std::min(kReadBytes, file.bytes - offset);
  // A direct read must ask for whole sectors, also at the file's end.
  const int64_t asked = (size + kAlignment - 1) / kAlignment * kAlignment;
  int64_t got = 0;
  for (ssize_t count = 1; got < size && count > 0; got += count) {
    count = TEMP_FAILURE_RETRY(pread(file.descriptor.Get(), reinterpret_cast<char*>(buffer) + got,
                                     asked - got, offset + got));
    if (count < 0) throw folder_.Problem("read a file");
  }
  uint64_t difference = got != size;
  for (int64_t at = 0; verify && at < size; at += kBlockBytes) {
    const uint64_t key = KeyAt(file, offset + at);
    const uint64_t* block = buffer + at / kWord;
    const int64_t words = std::min(kBlockBytes, size - at) / kWord;
    for (int64_t i = 0; i < words; ++i) difference |= block[i] ^ noise_[i] ^ key;
  }
  if (difference != 0) {
    throw Failure(
        Reason::kWrongResult,
        Concat("a file in ", folder_.Path(), " did not read back as it was written, in the ",
               FormatBytes(size), " from byte ", offset),
        "have the file system and this node's memory checked");
  }
  NoteProgress();
}

int64_t FetchedBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock * 512;
}

}  // namespace trainbench::worker::storage
