// The storage loop on real files, with the faults of other file systems planted in its system
// calls.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "agent/worker/storage/contents.h"
#include "agent/worker/storage/measure.h"
#include "common/base/process.h"

namespace trainbench::worker::storage {

enum class Fault : uint8_t { kNone, kNoTmpfile, kKilledWithName, kFlippedBit, kCachedReads };
Fault fault = Fault::kNone;

// These take the place of the C library's.
int OpenAt(int folder, const char* name, int flags, int mode) __asm__("openat");
int OpenAt(int folder, const char* name, int flags, int mode) {
  if ((fault == Fault::kNoTmpfile || fault == Fault::kKilledWithName) &&
      (flags & O_TMPFILE) == O_TMPFILE) {
    errno = EOPNOTSUPP;
    return -1;
  }
  const int file = syscall(SYS_openat, folder, name, flags, mode);
  if (fault == Fault::kKilledWithName && file >= 0) kill(0, SIGKILL);
  return file;
}

ssize_t ReadAt(int file, char* buffer, size_t size, off_t offset) __asm__("pread");
ssize_t ReadAt(int file, char* buffer, size_t size, off_t offset) {
  const ssize_t count = syscall(SYS_pread64, file, buffer, size, offset);
  if (fault == Fault::kFlippedBit && offset > 0 && count > 0) buffer[count - 1] ^= 1;
  return count;
}

int Advise(int file, off_t offset, off_t size, int advice) __asm__("posix_fadvise");
int Advise(int file, off_t offset, off_t size, int advice) {
  return fault == Fault::kCachedReads ? 0 : syscall(SYS_fadvise64, file, offset, size, advice);
}

int Control(int file, int command, intptr_t argument) __asm__("fcntl");
int Control(int file, int command, intptr_t argument) {
  if (fault == Fault::kCachedReads && command == F_SETFL) argument &= ~O_DIRECT;
  return syscall(SYS_fcntl, file, command, argument);
}

namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

class StorageTest : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(path); }
  void TearDown() override {
    fault = Fault::kNone;
    EXPECT_TRUE(fs::is_empty(path));
    fs::remove_all(path);
  }

  // Returns the metrics by name.
  json RunOnce() {
    json metrics;
    Events events([&](const std::string& line) {
      json event = json::parse(line);
      if (event.contains("metric")) metrics[event["metric"].value("name", "")] = event["metric"];
    });
    SoloGroup group;
    const Finished finished =
        Measure({MonotonicSeconds, group, events}, {.length = {.steps = 1}}, {path, 5'000'000}, {});
    EXPECT_EQ(finished.samples, 5);
    return metrics;
  }

  fs::path path = fs::absolute(testing::TempDir()) / ("it's $HOME " + RandomHex(8));
};

TEST_F(StorageTest, ReadsFromACacheHaveNoRate) {
  fault = Fault::kCachedReads;
  json metrics = RunOnce();
  EXPECT_LT(metrics["fetched_share"]["value"], 1);
  for (const char* name : {"read_bytes_per_s", "small_reads_per_s"}) {
    EXPECT_FALSE(metrics[name].contains("value"));
    EXPECT_THAT(metrics[name].value("missing_reason", ""), HasSubstr(path.string()));
  }
  EXPECT_GT(metrics["write_bytes_per_s"]["value"], 0);
}

TEST_F(StorageTest, OneFlippedBitFailsTheRun) {
  fault = Fault::kFlippedBit;
  try {
    RunOnce();
    FAIL();
  } catch (const Failure& failure) {
    EXPECT_EQ(failure.reason, Reason::kWrongResult);
    EXPECT_THAT(failure.what(), HasSubstr("from byte 4194304"));
  }
}

TEST_F(StorageTest, NoWordOfTwoFilesComesTwice) {
  Folder folder(path);
  Contents contents(folder);
  std::vector<uint64_t> words(150'000), seen;
  for (int i = 0; i < 2; ++i) {
    const File file = contents.Write(8 * words.size());
    ASSERT_EQ(pread(file.descriptor.Get(), words.data(), file.bytes, 0), file.bytes);
    seen.insert(seen.end(), words.begin(), words.end());
  }
  std::ranges::sort(seen);
  EXPECT_EQ(std::ranges::adjacent_find(seen), seen.end());
}

TEST_F(StorageTest, WorksWithoutTmpfile) {
  fault = Fault::kNoTmpfile;
  EXPECT_GT(RunOnce()["small_writes_per_s"]["value"], 0);
}

TEST_F(StorageTest, AKillBeforeTheUnlinkLeavesNoName) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    // The agent kills a worker's whole group.
    if (setpgid(0, 0) != 0) _exit(1);
    fault = Fault::kKilledWithName;
    Folder(path).NewFile();
    _exit(0);
  }
  close(ends[1]);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
  char unused = 0;
  EXPECT_EQ(read(ends[0], &unused, 1), 0);  // All that the child started have ended.
  close(ends[0]);
  EXPECT_TRUE(fs::is_empty(path));
}

}  // namespace
}  // namespace trainbench::worker::storage
