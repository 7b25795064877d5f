#include "agent/data/cache.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "agent/data/files/scratch.h"
#include "agent/data/json.h"
#include "common/base/npy.h"

namespace trainbench::data {
namespace {

std::map<std::string, uint64_t> FileSizes(const Prepared& prepared) {
  if (prepared.features > 0) return prepared.sparse_file_bytes;
  std::map<std::string, uint64_t> sizes;
  if (prepared.token_bytes > 0) return sizes;
  for (const auto& [split, samples] :
       {std::pair("train", prepared.train), {"test", prepared.test}}) {
    if (samples == 0) continue;
    sizes[InputsFile(split)] = kNpyHeaderBytes + samples * prepared.shape.Bytes();
    sizes[LabelsFile(split)] = kNpyHeaderBytes + samples * sizeof(int64_t);
  }
  return sizes;
}

uint64_t BytesBelow(const fs::path& folder) {
  uint64_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code vanished;
    const uint64_t size = entry->is_symlink(vanished) ? 0 : entry->file_size(vanished);
    if (!vanished) bytes += size;
  }
  return bytes;
}

}  // namespace

void Cache::Create() const {
  for (const char* name : {"decoded", "records", "scratch", "locks"}) {
    std::error_code error;
    fs::create_directories(root_ / name, error);
    if (error) errno = error.value();
    if (error || access((root_ / name).c_str(), W_OK) != 0) {
      throw SystemError("write to the cache " + root_.parent_path().string(),
                        "point --cache or TRAINBENCH_CACHE at a folder that you may write");
    }
  }
}

Descriptor Cache::Lock(const std::string& key, Progress& progress,
                       const std::string& activity) const {
  while (true) {
    Descriptor lock = TryLock(root_ / "locks" / key, 0666);
    if (lock || errno != EWOULDBLOCK) return lock;
    progress.Report([&] { return "waiting for another process that is " + activity; });
    SleepSeconds(0.05);
  }
}

std::optional<Prepared> Cache::Find(const std::string& key) const {
  return ReadRecord(root_ / "records" / (key + ".json"));
}

std::optional<uint64_t> Cache::StoredBytes(const Prepared& prepared) const {
  uint64_t bytes = 0;
  for (const auto& [name, size] : FileSizes(prepared)) {
    std::error_code missing;
    if (fs::file_size(FolderOf(prepared) / name, missing) != size) return std::nullopt;
    bytes += size;
  }
  return bytes;
}

std::vector<fs::path> Cache::Entries(const char* folder) const {
  std::error_code missing;
  return {fs::directory_iterator(root_ / folder, missing), {}};
}

std::map<std::string, Prepared> Cache::Stored() const {
  std::map<std::string, Prepared> distinct;
  for (const fs::path& record : Entries("records")) {
    const std::optional<Prepared> prepared = ReadRecord(record);
    if (prepared && StoredBytes(*prepared))
      distinct[prepared->source + "\n" + prepared->fingerprint] = *prepared;
  }
  return distinct;
}

void Cache::Store(const Prepared& prepared, const fs::path& folder) const {
  // On NFS, replacing a file would break the runs that have it mapped.
  if (StoredBytes(prepared)) return;
  fs::create_directories(FolderOf(prepared));
  for (const auto& [name, size] : FileSizes(prepared))
    Publish(folder / name, FolderOf(prepared) / name);
}

void Cache::Record(const std::string& key, const Prepared& prepared) const {
  WriteFileAtomically(root_ / "records" / (key + ".json"), ToRecord(prepared), 0666);
}

uint64_t Cache::Clean(const std::string& source, bool downloads) const {
  const uint64_t before = BytesBelow(root_);
  std::set<std::string> wanted;
  std::set<std::string> unwanted;
  for (const fs::path& record : Entries("records")) {
    if (record.extension() != ".json") continue;
    const std::optional<Prepared> prepared = ReadRecord(record);
    const bool keep = prepared && !source.empty() && prepared->source != ValidUtf8(source);
    if (prepared) (keep ? wanted : unwanted).insert(prepared->fingerprint);
    if (!keep) fs::remove(record);
  }
  for (const fs::path& folder : Entries("decoded")) {
    const std::string name = folder.filename();
    if (source.empty() || (unwanted.contains(name) && !wanted.contains(name)))
      fs::remove_all(folder);
  }
  for (const fs::path& folder : Entries("downloads")) {
    if (downloads && (source.empty() || folder.filename() == source)) fs::remove_all(folder);
  }
  Scratch::Sweep(ScratchParent());
  return before - std::min(before, BytesBelow(root_));
}

}  // namespace trainbench::data
