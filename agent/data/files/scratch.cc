#include "agent/data/files/scratch.h"

#include <boost/algorithm/string/replace.hpp>
#include <chrono>

#include "agent/data/files/inflater.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

fs::path LockOf(const fs::path& folder) { return folder.string() + ".lock"; }

void Remove(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
  fs::remove(LockOf(folder), ignored);
}

}  // namespace

Scratch::Scratch(const fs::path& parent)
    : folder_(parent / (RandomHex(12) + "@" + HostName())), removal_({folder_, LockOf(folder_)}) {
  Sweep(parent);
  lock_ = TryLock(LockOf(folder_), 0600);  // No sweep must see the folder unlocked.
  CreatePrivateFolder(folder_);
}

Scratch::~Scratch() { Remove(folder_); }

void Scratch::Sweep(const fs::path& parent) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(48);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.is_directory(ignored)) continue;
    // Another node's lock may be invisible here.
    const bool ours = entry.path().string().ends_with("@" + HostName());
    if ((ours || entry.last_write_time(ignored) < long_ago) &&
        TryLock(LockOf(entry.path()), 0600)) {
      Remove(entry.path());
    }
  }
}

fs::path Scratch::NewPath(const fs::path& origin) {
  fs::path path = folder_ / Concat(origins_.size(), "-copy");
  origins_.emplace_back(path, WithOriginalPaths(origin));
  return path;
}

fs::path Scratch::Gunzipped(const fs::path& path) {
  Inflater in(path);
  if (!in.Gzipped()) return path;
  const File out = File::Create(NewPath(path));
  uint64_t size = 0;
  for (std::string_view chunk; !(chunk = in.Next()).empty(); size += chunk.size()) {
    out.Write(size, chunk);
  }
  return out.Path();
}

std::string Scratch::WithOriginalPaths(std::string message) const {
  for (const auto& [path, origin] : origins_) boost::replace_all(message, path, origin);
  return message;
}

}  // namespace trainbench::data
