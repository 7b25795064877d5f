#include "agent/data/layouts/archives.h"

#include <algorithm>
#include <map>

#include "agent/data/files/archive.h"
#include "agent/data/images/decode.h"

namespace trainbench::data {
namespace {

// Returns "train" for "train.tar.gz".
std::string StemOf(const fs::path& archive) {
  const fs::path stem = archive.stem();
  return stem.extension() == ".tar" ? stem.stem() : stem;
}

bool MayHoldSamples(const std::string& name) {
  return HasImageSuffix(name) || RoleOf(name) != Role::kUnnamed || name.starts_with("data_batch") ||
         IsOneOf(SuffixOf(name),
                 {".npy", ".npz", ".csv", ".tsv", ".tar", ".tgz", ".zip", ".gz", ".7z"});
}

// An archive of one file, such as train.csv.zip, stands for that file, and any other for a folder
// of its name. So train.zip and test.zip become splits, and ImageNet's tar files classes.
void UnpackInto(const fs::path& archive, const fs::path& parent, Context& context) {
  const fs::path unpacked = context.scratch.NewPath(archive);
  Unpack(archive, unpacked, context.progress);
  const std::vector<fs::path> content(fs::directory_iterator(unpacked), {});
  const std::string only = content.size() == 1 ? content[0].filename() : "";
  // This is the name that numpy.savez gives an array which has none.
  const bool array = only == "arr_0.npy";
  fs::path target = parent / (StemOf(archive) + (array ? ".npy" : ""));
  const fs::path& source = array || only == StemOf(archive) ? content[0] : unpacked;
  // Beside a folder of its name it keeps its suffix, so that messages name what the user has.
  if (fs::exists(fs::symlink_status(target)) && fs::is_directory(source))
    target = parent / archive.filename();
  while (fs::exists(fs::symlink_status(target))) target += "_";
  fs::rename(source, target);
  context.unpacked.insert(target.filename());
}

}  // namespace

std::set<fs::path> ArchivesIn(const Folder& root) {
  std::set<fs::path> archives;
  ForEachFile(root, [&](const Folder& folder, const std::string& name) {
    if (HasImageSuffix(name)) return;
    // Office files and PyTorch's are zip archives too. Annotations are too many to open.
    if (!IsOneOf(SuffixOf(name), {".xlsx", ".docx", ".pptx", ".ods", ".pt", ".pth", ".keras",
                                  ".xml", ".json", ".txt", ".cls"}) &&
        IsArchive(folder.path / name)) {
      archives.insert(folder.path / name);
    }
  });
  return archives;
}

std::vector<LeftOut> DropUnpacked(const Folder& root, std::set<fs::path>& archives) {
  if (archives.empty()) return {};
  // People move what they unpack, so a file is known by its name and size.
  std::multimap<std::pair<std::string, uint64_t>, const Folder*> present;
  ForEachFile(root, [&](const Folder& folder, const std::string& name) {
    std::error_code broken;
    present.emplace(std::pair(name, fs::file_size(folder.path / name, broken)), &folder);
  });
  const auto is_present = [&](const ArchiveEntry& entry) {
    return present.contains({entry.path.filename(), entry.size});
  };
  std::vector<LeftOut> left_out;
  std::erase_if(archives, [&](const fs::path& archive) {
    std::vector<ArchiveEntry> samples = ListArchive(archive);
    std::erase_if(samples,
                  [](const ArchiveEntry& entry) { return !MayHoldSamples(entry.path.filename()); });
    if (samples.empty()) return true;
    const size_t absent = samples.size() - std::ranges::count_if(samples, is_present);
    if (2 * absent >= samples.size()) return false;
    // Uncompressed images and arrays agree in name and size by chance, so the content must tell.
    const ArchiveEntry& probe = *std::ranges::find_if(samples, is_present);
    const std::string content = ReadArchiveEntry(archive, probe);
    const auto [first, last] = present.equal_range({probe.path.filename(), probe.size});
    const bool same = std::any_of(first, last, [&](const auto& file) {
      return File::Open(file.second->path / file.first.first).Read(0, content.size()) == content;
    });
    if (same && absent > 0) {
      left_out.push_back({absent,
                          Concat(Counted(absent, "file"), " of ", archive.string(),
                                 " that its unpacked copy lacks"),
                          "unpack it again"});
    }
    return same;
  });
  return left_out;
}

void Expand(const Folder& folder, const std::set<fs::path>& archives, const fs::path& copy,
            Context& context) {
  CreatePrivateFolder(copy);
  const auto holds_archive = [&](const Folder& inner) {
    const auto next = archives.lower_bound(inner.path);
    return next != archives.end() && next->native().starts_with(inner.path.native() + "/");
  };
  for (const Folder& inner : folder.folders) {
    if (holds_archive(inner)) {
      Expand(inner, archives, copy / inner.Name(), context);
    } else {
      fs::create_directory_symlink(inner.path, copy / inner.Name());
    }
  }
  for (const std::string& name : folder.files) {
    if (!archives.contains(folder.path / name)) fs::create_symlink(folder.path / name, copy / name);
  }
  for (const std::string& name : folder.files) {
    if (archives.contains(folder.path / name)) UnpackInto(folder.path / name, copy, context);
  }
}

}  // namespace trainbench::data
