#include "agent/data/named.h"

#include <algorithm>
#include <map>

#include "agent/data/download.h"
#include "agent/data/layouts/layout.h"
#include "agent/data/pins.h"

namespace trainbench::data {
namespace {

using Form = std::vector<datasets::PinnedFile>;

std::vector<std::string> SearchPath() {
  if (const auto own = Environment("TRAINBENCH_DATA_PATH")) return Split(*own, ':');
  const std::string home = Environment("HOME").value_or("");
  return {"/usr/share/datasets",
          Environment("KERAS_HOME").value_or(home + "/.keras") + "/datasets",
          Environment("TORCH_HOME").value_or(home + "/.cache/torch") + "/datasets",
          "data",  // Where torchvision's examples put them.
          home + "/data",
          home + "/datasets"};
}

// Returns the names of the files at or a little below `path`, by their folder.
std::map<fs::path, Words> FilesAt(const fs::path& path) {
  constexpr int kMostDepth = 2;
  std::error_code error;
  if (fs::is_regular_file(path, error)) return {{path.parent_path(), {path.filename()}}};
  constexpr auto kOptions = fs::directory_options::follow_directory_symlink |
                            fs::directory_options::skip_permission_denied;
  std::map<fs::path, Words> files;
  for (fs::recursive_directory_iterator entry(path, kOptions, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry.depth() == kMostDepth) entry.disable_recursion_pending();
    const std::string name = entry->path().filename();
    if (std::error_code broken; entry->is_regular_file(broken) && !IsStray(name))
      files[entry->path().parent_path()].push_back(name);
  }
  // A plain file comes before its gzipped copy.
  for (auto& [folder, names] : files) std::ranges::sort(names);
  return files;
}

// Returns the files that each pin may be. Names tell the splits apart, so only a file that is the
// whole set may have any name.
std::vector<Words> Candidates(const Form& form, const fs::path& folder, const Words& names) {
  std::vector<Words> candidates;
  for (const datasets::PinnedFile& pin : form) {
    Words& own = candidates.emplace_back();
    for (const std::string& name : names) {
      std::error_code ignored;
      if (form.size() == 1 ? fs::file_size(folder / name, ignored) == pin.bytes
                           : SameButForGzip(name, pin.name)) {
        own.push_back(name);
      }
    }
    if (own.empty()) return {};
  }
  return candidates;
}

std::optional<Listing> FindForm(const datasets::KnownSet& set, const Form& form,
                                const fs::path& folder, const Words& names,
                                const std::function<bool(const Listing&)>& checked) {
  const std::vector<Words> candidates = Candidates(form, folder, names);
  if (candidates.empty()) return std::nullopt;
  Words chosen;
  for (const Words& own : candidates) chosen.push_back(own[0]);
  for (const std::string& name : set.class_name_files) {
    if (form.size() > 1 && std::ranges::count(names, name) > 0) chosen.push_back(name);
  }
  if (Listing listing = ListFiles(folder, chosen); checked && checked(listing)) return listing;
  for (size_t i = 0; i < form.size(); ++i) {
    const auto sound = std::ranges::find_if(
        candidates[i], [&](const std::string& name) { return Matches(folder / name, form[i]); });
    if (sound == candidates[i].end()) return std::nullopt;
    chosen[i] = *sound;
  }
  return ListFiles(folder, chosen);
}

std::vector<std::string> FolderUrls(const datasets::KnownSet& set, std::string mirror) {
  if (mirror.empty()) mirror = Environment("TRAINBENCH_MIRROR").value_or("");
  if (mirror.empty()) return set.urls;
  mirror = MirrorUrl(mirror);
  return {mirror + set.name + "/", mirror};
}

}  // namespace

std::optional<datasets::KnownSet> FindKnownSet(const std::string& name) {
  const auto found = std::ranges::find(datasets::KnownSets(), name, &datasets::KnownSet::name);
  if (found == datasets::KnownSets().end()) return std::nullopt;
  datasets::KnownSet set = *found;
  if (auto pins = CustomPins(name); !pins.empty())
    set.other_forms.push_back(std::exchange(set.files, std::move(pins)));
  return set;
}

bool IsDownloaded(const datasets::KnownSet& set, const Cache& cache) {
  std::error_code ignored;
  return std::ranges::all_of(set.files, [&](const auto& pin) {
    return fs::exists(cache.Downloads(set.name) / pin.name, ignored);
  });
}

LocalCopy FindLocalCopy(const datasets::KnownSet& set,
                        const std::function<bool(const Listing&)>& checked) {
  std::vector<Form> forms = set.other_forms;
  forms.push_back(set.files);
  LocalCopy copy;
  for (const std::string& parent : SearchPath()) {
    for (const std::string& name : set.local_names) {
      std::error_code missing;
      const fs::path path = fs::canonical(parent, missing) / name;
      if (missing) break;
      const std::map<fs::path, Words> files = FilesAt(path);
      for (const auto& [folder, names] : files) {
        for (const Form& form : forms) {
          if (auto listing = FindForm(set, form, folder, names, checked))
            return {.location = path, .listing = std::move(*listing)};
        }
      }
      if (!files.empty() && std::ranges::count(copy.rejected, path.native()) == 0)
        copy.rejected.push_back(path);
    }
  }
  return copy;
}

void Fetch(const datasets::KnownSet& set, const std::string& mirror,
           const std::vector<std::string>& rejected, const Cache& cache, Progress& progress) {
  const std::vector<std::string> folders = FolderUrls(set, mirror);
  cache.Create();
  const Descriptor lock = cache.Lock(set.name, progress, "downloading " + set.name);
  for (const datasets::PinnedFile& pin : set.files) {
    std::vector<std::string> urls = folders;
    for (std::string& url : urls) url += pin.name;
    try {
      Download(pin, urls, cache.Downloads(set.name), progress);
    } catch (const Error& error) {
      if (rejected.empty()) throw;
      throw Error(Concat("no files with the checksums of ", set.name, " are in ",
                         Join(rejected, " or "), ", and trainbench ", error.what()),
                  "");
    }
  }
}

}  // namespace trainbench::data
