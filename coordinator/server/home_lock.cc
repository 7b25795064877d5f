#include "coordinator/server/home_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>

#include "common/base/error.h"
#include "common/base/program.h"
#include "common/base/text.h"

// A record is the file owners/N, holding role, host, pid and the seconds until it is stale, on a
// line each. Its release cuts it to one byte, which works on a full disk too.
namespace trainbench::server {
namespace {

namespace fs = std::filesystem;

std::vector<uint64_t> RecordNumbers(const fs::path& directory) {
  std::vector<uint64_t> numbers;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(directory, ignored)) {
    if (const auto n = ParseNumber<uint64_t>(entry.path().filename().string()))
      numbers.push_back(*n);
  }
  std::ranges::sort(numbers);
  return numbers;
}

HomeLock::Owner ReadOwner(const fs::path& record) {
  const std::string text = ReadFile(record).value_or("");
  if (text.size() == 1) return {.role = "released"};
  const std::vector<std::string> lines = Split(text, '\n');
  // An empty record is being written just now.
  if (lines.size() < 5) return {};
  return {lines[0], lines[1], lines[2],
          ParseNumber<double>(lines[3]).value_or(HomeLock::kStaleSeconds)};
}

// This uses the filesystem's clock, since those of the hosts may differ.
double AgeSeconds(const fs::path& record, int lock) {
  // Opening the file refreshes NFS caches.
  const Descriptor file(open(record.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat then{};
  struct stat now{};
  if (fstat(file.Get(), &then) != 0 || futimens(lock, nullptr) != 0 || fstat(lock, &now) != 0) {
    return 0;
  }
  return (now.st_mtime - then.st_mtime) + (now.st_mtim.tv_nsec - then.st_mtim.tv_nsec) / 1e9;
}

// Returns whether the record's owner may still write. On this host, having the file lock says no.
bool IsHeld(const fs::path& record, int lock, bool locked) {
  const HomeLock::Owner owner = ReadOwner(record);
  if (owner.role == "released") return !locked;
  return !(locked && owner.host == HostName()) && AgeSeconds(record, lock) < owner.stale_s;
}

Descriptor OpenLock(const fs::path& file) {
  return Descriptor(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
}

// A suspended process keeps its lock, so we replace the file with one that we have locked.
Descriptor ReplaceLock(const fs::path& file) {
  const fs::path next = file.string() + "." + RandomHex(8);
  Descriptor lock = OpenLock(next);
  if (!lock || flock(lock.Get(), LOCK_EX) != 0 || rename(next.c_str(), file.c_str()) != 0) {
    throw SystemError("replace " + file.string(), "check the home's permissions and free space");
  }
  return lock;
}

bool IsReplaced(int lock, const fs::path& file) {
  struct stat ours{};
  struct stat named{};
  return fstat(lock, &ours) != 0 || stat(file.c_str(), &named) != 0 || ours.st_ino != named.st_ino;
}

bool Renew(int record, const fs::path& directory, uint64_t number) {
  futimens(record, nullptr);
  const std::vector<uint64_t> numbers = RecordNumbers(directory);
  return !numbers.empty() && numbers.back() == number;
}

[[noreturn]] void GiveUp(const fs::path& directory) {
  Log("another coordinator has taken over " + directory.parent_path().string() +
      ", or the home is gone");
  _exit(1);  // Even closing the database would write to it.
}

}  // namespace

std::optional<HomeLock> HomeLock::TryAcquire(const fs::path& home, const std::string& role,
                                             double stale_s, bool displace) {
  const fs::path directory = home / "owners";
  std::error_code ignored;  // open() reports it.
  fs::create_directories(directory, ignored);
  const std::string advice = "choose another --home";
  Descriptor lock = OpenLock(home / "lock");
  if (!lock) throw SystemError("use the home " + home.string(), advice);
  const bool locked = flock(lock.Get(), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno != EWOULDBLOCK) {
    throw SystemError(
        "lock the home " + home.string(),
        "its filesystem must allow locks (on Lustre, flock or localflock); " + advice);
  }

  if (!locked && !displace) return std::nullopt;

  const std::vector<uint64_t> numbers = RecordNumbers(directory);
  const uint64_t number = numbers.empty() ? 1 : numbers.back() + 1;
  const auto path = [&](uint64_t n) { return directory / std::to_string(n); };
  const auto is_held = [&] {
    return (number > 1 ? IsHeld(path(number - 1), lock.Get(), locked) : !locked) ||
           IsReplaced(lock.Get(), home / "lock");
  };
  if (is_held()) return std::nullopt;
  Descriptor record(open(path(number).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!record && errno == EEXIST) return std::nullopt;
  if (!record)
    throw SystemError("write in the home " + home.string(), "free some space, or " + advice);
  // The owner renews and then looks for a successor, so at least one of us sees the other.
  if (is_held()) {
    fs::remove(path(number), ignored);
    return std::nullopt;
  }
  if (!locked) lock = ReplaceLock(home / "lock");
  HomeLock held(std::move(lock), std::move(record), directory, number, stale_s);
  // Without the text, the record still keeps other hosts out while it is fresh.
  WriteAll(held.record_.Get(), Concat(role, '\n', HostName(), '\n', getpid(), '\n', stale_s, '\n'));
  fsync(held.record_.Get());
  // Our listing may have been so old that the number was used and cleared away since.
  if (!Renew(held.record_.Get(), directory, number)) return std::nullopt;
  for (const uint64_t old : numbers) fs::remove(path(old), ignored);
  const std::chrono::duration<double> period(held.RenewSeconds());
  held.renewer_ = std::jthread([=, own = held.record_.Get()](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock waiting(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(waiting, stop, period, [&] { return stop.stop_requested(); })) {
      if (!Renew(own, directory, number)) GiveUp(directory);
    }
  });
  return held;
}

std::optional<HomeLock::Owner> HomeLock::LastOwner(const fs::path& home) {
  const std::vector<uint64_t> numbers = RecordNumbers(home / "owners");
  if (numbers.empty()) return std::nullopt;
  return ReadOwner(home / "owners" / std::to_string(numbers.back()));
}

std::optional<HomeLock::Owner> HomeLock::SilentOwner(const fs::path& home) {
  const std::vector<uint64_t> numbers = RecordNumbers(home / "owners");
  if (numbers.empty()) return std::nullopt;
  const fs::path record = home / "owners" / std::to_string(numbers.back());
  Owner owner = ReadOwner(record);
  const double age = AgeSeconds(record, OpenLock(home / "lock").Get());
  if (owner.role == "released" || age < 2 * owner.stale_s / kRenewals) return std::nullopt;
  return owner;
}

HomeLock::~HomeLock() {
  renewer_ = {};  // It would end this process on seeing the next owner.
  if (record_ && ftruncate(record_.Get(), 1) == 0) fsync(record_.Get());
}

void HomeLock::RenewOrExit() const {
  if (!Renew(record_.Get(), directory_, number_)) GiveUp(directory_);
}

}  // namespace trainbench::server
