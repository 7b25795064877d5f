#include "coordinator/store/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdio>

#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/store/database.h"

namespace trainbench::store {

namespace fs = std::filesystem;

namespace {

// Those of a client, which has few and one thread. A coordinator clears its own when it starts.
struct Doomed {
  std::atomic<bool> taken;
  std::array<char, PATH_MAX> file;
  std::array<char, PATH_MAX> journal;
};
std::array<Doomed, 4> doomed;

void RemoveAndDie(int number) {
  for (const Doomed& slot : doomed) {
    if (!slot.taken) continue;
    unlink(slot.file.data());
    unlink(slot.journal.data());
  }
  signal(number, SIG_DFL);
  raise(number);
}

// A signal that is handled or ignored lets the destructor run.
int RemoveOnSignals(const std::string& file) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_DFL) signal(number, RemoveAndDie);
  }
  for (Doomed& slot : doomed) {
    if (slot.taken.exchange(true)) continue;
    std::snprintf(slot.file.data(), PATH_MAX, "%s", file.c_str());
    std::snprintf(slot.journal.data(), PATH_MAX, "%s-journal", file.c_str());
    return static_cast<int>(&slot - doomed.data());
  }
  return -1;
}

mode_t Umask() {
  const mode_t mask = umask(0077);
  umask(mask);
  return mask;
}

}  // namespace

ScratchFile::ScratchFile(const fs::path& folder)
    : path_(folder / ("trainbench-" + RandomHex(12) + ".tmp")),
      slot_(RemoveOnSignals(path_)),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600)) {
  if (file_) return;
  if (slot_ >= 0) doomed.at(slot_).taken = false;
  throw SystemError("write in " + folder.string(), "check that folder");
}

ScratchFile::~ScratchFile() {
  unlink(path_.c_str());
  if (slot_ >= 0) doomed.at(slot_).taken = false;
}

void ScratchFile::Clear() { fs::resize_file(path_, 0); }

void ScratchFile::Append(std::string_view bytes) {
  if (!WriteAll(file_.Get(), bytes))
    throw SystemError("write " + path_.string(), "free some space");
}

void ScratchFile::Read(const std::function<bool(std::string_view)>& take) const {
  std::string chunk(1 << 20, '\0');
  for (off_t offset = 0;;) {
    const ssize_t count = pread(file_.Get(), chunk.data(), chunk.size(), offset);
    if (count < 0) throw SystemError("read " + path_.string());
    if (count == 0 || !take(std::string_view(chunk).substr(0, count))) return;
    offset += count;
  }
}

void ScratchFile::MoveTo(const fs::path& file) {
  fchmod(file_.Get(), 0666 & ~Umask());
  if (fsync(file_.Get()) != 0 || rename(path_.c_str(), file.c_str()) != 0) {
    throw SystemError("write " + file.string(), "check the folder's permissions and free space");
  }
}

void Snapshot(const fs::path& database, const ScratchFile& copy) {
  constexpr const char* kAdvice = "name a file that `trainbench export` wrote";
  try {
    SQLite::Database source = OpenForReading(database);
    if (CheckedVersion(source, kAdvice) == 0) throw Error(database.string() + " is empty", kAdvice);
    SQLite::Statement vacuum(source, "VACUUM INTO ?");
    vacuum.bind(1, fs::absolute(copy.Path()).string());
    vacuum.exec();
    if (IsOutdated(CheckedVersion(source))) const Database migrated(copy.Path());
  } catch (const SQLite::Exception& error) {
    throw Error(Concat("cannot copy ", database.string(), ": ", error.what()),
                "check that file, and the free space for " + copy.Path().string());
  }
}

void PrepareImport(const ScratchFile& copy, const std::string& site) {
  if (Trim(site).empty() || site.size() > 200 || ValidUtf8(site) != site) {
    throw InputError("the site's label is not valid", "give --site a name of 1 to 200 bytes");
  }
  try {
    const Database migrated(copy.Path());
  } catch (const std::exception& error) {
    throw InputError("cannot import the file: " + std::string(error.what()), "");
  }
}

}  // namespace trainbench::store
