#include "coordinator/store/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/store/database.h"

namespace trainbench::store {

namespace fs = std::filesystem;

ScratchFile::ScratchFile(const fs::path& folder)
    : path_(folder / ("trainbench-" + RandomHex(12) + ".tmp")),
      removal_({path_.string(), path_.string() + "-journal"}),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600)) {
  if (!file_) throw SystemError("write in " + folder.string(), "check that folder");
}

ScratchFile::~ScratchFile() { unlink(path_.c_str()); }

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
  const mode_t mask = umask(0077);  // Only setting the mask reveals it.
  umask(mask);
  fchmod(file_.Get(), 0666 & ~mask);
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

void CheckSiteLabel(const std::string& site) {
  if (Trim(site).empty() || site.size() > 200 || ValidUtf8(site) != site) {
    throw InputError("the site's label is not valid", "give --site a name of 1 to 200 bytes");
  }
}

void MigrateImport(const ScratchFile& copy) {
  try {
    const Database migrated(copy.Path());
  } catch (const std::exception& error) {
    throw InputError("cannot import the file: " + std::string(error.what()), "");
  }
}

}  // namespace trainbench::store
