#include "agent/data/files/listing.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "common/base/digest.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr size_t kMostDepth = 32;

class Lister {
 public:
  Lister(const fs::path& excluded, Progress* progress) : progress_(progress) {
    if (struct stat status{}; stat(excluded.c_str(), &status) == 0) {
      closed_.emplace_back(status.st_dev, status.st_ino);
    }
  }

  std::string Stamp() { return stamp_.Hex(); }

  void Add(Folder& folder, const std::string& name) {
    const std::string path = folder.path.native() + "/" + name;
    if (++entries_ > kMostEntries || closed_.size() > kMostDepth) {
      throw InputError(Concat(path, " is beyond the limits of ", kMostEntries, " files and ",
                              kMostDepth, " levels"),
                       "name the data set's own folder");
    }
    if (progress_ != nullptr && entries_ % 10'000 == 0) {
      progress_->Report([&] { return Concat("listing ", entries_, " files"); });
    }
    // A broken link stays in the list, so that it is reported if it was meant to be an image.
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || S_ISREG(status.st_mode)) {
      const std::array<int64_t, 5> facts = {status.st_size, status.st_mtim.tv_sec,
                                            status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                                            status.st_ctim.tv_nsec};
      stamp_.Add({path.c_str(), path.size() + 1});
      stamp_.Add({reinterpret_cast<const char*>(facts.data()), sizeof facts});
      folder.files.push_back(name);
    } else if (S_ISDIR(status.st_mode) &&
               std::ranges::count(closed_, Id(status.st_dev, status.st_ino)) == 0) {
      folder.folders.push_back(Enter(path));
    }
  }

  Folder Enter(const fs::path& path) {
    std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(path.c_str()), closedir);
    struct stat status{};
    if (!stream || fstat(dirfd(stream.get()), &status) != 0) {
      throw InputError(SystemError("list " + path.string()).what(), "check its permissions");
    }
    std::vector<std::string> names;
    while (const dirent* entry = readdir(stream.get())) {
      if (!IsStray(entry->d_name)) names.emplace_back(entry->d_name);
    }
    stream.reset();
    std::ranges::sort(names, NaturalLess);
    Folder folder{.path = path};
    folder.files.reserve(names.size());
    closed_.emplace_back(status.st_dev, status.st_ino);
    for (const std::string& name : names) Add(folder, name);
    closed_.pop_back();
    return folder;
  }

 private:
  using Id = std::pair<dev_t, ino_t>;

  Progress* progress_;
  Sha256 stamp_;
  // These are not entered: the excluded folder, and those that we are inside.
  std::vector<Id> closed_;
  size_t entries_ = 0;
};

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }

// Removes the leading digits from `text`, and returns them without leading zeros.
std::string_view TakeNumber(std::string_view& text) {
  while (text.starts_with('0')) text.remove_prefix(1);
  const std::string_view digits =
      text.substr(0, std::ranges::find_if_not(text, IsDigit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

}  // namespace

Listing ListFolder(const fs::path& path, const fs::path& excluded, Progress& progress) {
  Lister lister(excluded, &progress);
  return {.root = lister.Enter(path), .stamp = lister.Stamp()};
}

Listing ListFiles(const fs::path& folder, const std::vector<std::string>& names) {
  Lister lister("", nullptr);
  Folder root{.path = folder};
  for (const std::string& name : names) lister.Add(root, name);
  return {.root = std::move(root), .stamp = lister.Stamp()};
}

bool PathEndsLike(const fs::path& path, const std::string& pattern) {
  const std::string own = pattern.starts_with("./") ? pattern.substr(2) : pattern;
  const std::string& text = path.native();
  size_t start = text.size();
  for (auto left = std::ranges::count(own, '/'); left >= 0 && start > 0; --left) {
    start = text.rfind('/', start - 1);
    if (start == std::string::npos) return false;
  }
  const char* end = text.c_str() + start + 1;
  return text == own || own == end || fnmatch(own.c_str(), end, FNM_PATHNAME) == 0;
}

size_t Prune(Folder& folder, const std::string& pattern) {
  size_t count = std::erase_if(folder.files, [&](const std::string& name) {
    // NumPy shows the arrays of an .npz file without their suffix.
    return PathEndsLike(folder.path / name, pattern) ||
           (name.ends_with(".npy") && PathEndsLike(folder.path / fs::path(name).stem(), pattern));
  });
  std::erase_if(folder.folders, [&](const Folder& inner) {
    if (!PathEndsLike(inner.path, pattern)) return false;
    ForEachFile(inner, [&](const Folder&, const std::string&) { ++count; });
    return true;
  });
  for (Folder& inner : folder.folders) count += Prune(inner, pattern);
  return count;
}

bool IsStray(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" ||
         name == "desktop.ini" || name == "@eaDir" || name == "lost+found" ||
         name.starts_with("~$");
}

bool NaturalLess(std::string_view left, std::string_view right) {
  std::string_view a = left;
  std::string_view b = right;
  while (!a.empty() && !b.empty()) {
    if (IsDigit(a[0]) && IsDigit(b[0])) {
      const std::string_view x = TakeNumber(a);
      const std::string_view y = TakeNumber(b);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (a[0] != b[0]) {
      return a.substr(0, 1) < b.substr(0, 1);
    } else {
      a.remove_prefix(1);
      b.remove_prefix(1);
    }
  }
  return a.empty() && b.empty() ? left < right : a.empty();
}

}  // namespace trainbench::data
