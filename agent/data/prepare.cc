#include "agent/data/prepare.h"

#include <sched.h>

#include <algorithm>

#include "agent/data/decoding.h"
#include "agent/data/files/lock.h"
#include "agent/data/layouts/recognise.h"
#include "agent/data/named.h"
#include "agent/data/sparse.h"
#include "common/catalog/datasets/names.h"
#include "common/core/digest.h"
#include "common/core/error.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

// Raise it when any source would decode to something else.
constexpr int kDecoderVersion = 1;

int AllowedThreads() {
  constexpr int kMostUseful = 32;
  cpu_set_t mask;
  const int allowed =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : kMostUseful;
  const int granted =
      ParseNumber<int>(Environment("SLURM_CPUS_PER_TASK").value_or("")).value_or(allowed);
  return std::clamp(std::min(allowed, granted), 1, kMostUseful);
}

struct Origin {
  std::string source;
  std::optional<datasets::KnownSet> set;
  fs::path path;
  // A download is known by its checksums, so it need not be there while its result is.
  bool download = false;
  Listing listing;
};

Origin Locate(const std::string& source, const Cache& cache, Progress& progress) {
  Origin origin{.source = source, .set = FindKnownSet(source), .path = source};
  if (origin.set) {
    const auto copy = IsDownloaded(*origin.set, cache) ? std::nullopt : FindLocalCopy(*origin.set);
    origin.download = !copy;
    origin.path = copy.value_or(cache.Downloads(source));
  }
  if (origin.download) {
    for (const auto& pin : origin.set->files) origin.listing.stamp += pin.sha256;
  } else {
    origin.listing = ListSource(origin.path, cache.Root(), progress);
  }
  return origin;
}

std::string KeyOf(const Origin& origin, const Recipe& recipe) {
  return Sha256()
      .Add(Concat(kDecoderVersion, '\0', origin.source, '\0', origin.listing.stamp, '\0',
                  recipe.shape.value_or(Shape()).Text(), ' ', recipe.limit, ' ',
                  recipe.limit == 0 ? 0 : recipe.seed, ' ', recipe.skip_bad))
      .Hex();
}

// A copy that was only found by its name may be anything.
void CompareWithKnown(const Origin& origin, const Dataset& dataset, Selection& selection) {
  const datasets::KnownSet& set = *origin.set;
  for (const auto& [role, part] : dataset.parts) {
    if (part.labels.empty() || std::ranges::max(part.labels) < set.classes) continue;
    throw InputError(
        Concat(origin.path.string(), " holds the label ", std::ranges::max(part.labels), ", but ",
               set.name, " has ", set.classes, " classes"),
        "run `trainbench data fetch --force " + set.name + "` for a checked copy");
  }
  const Selection whole = Select(dataset, {}, origin.path);
  if (const size_t test = whole.samples.size() - whole.train;
      whole.train != set.train || test != set.test) {
    selection.warnings.push_back(Concat(origin.path.string(), " has ", whole.train,
                                        " training and ", test, " test images, but the published ",
                                        set.name, " has ", set.train, " and ", set.test));
  }
}

Prepared DecodeImages(const Origin& origin, const Dataset& dataset, const Request& request,
                      const Scratch& scratch, Progress& progress) {
  Selection selection = Select(dataset, request.recipe, origin.path);
  if (origin.set) {
    CompareWithKnown(origin, dataset, selection);
  } else if (selection.cut) {
    selection.warnings.push_back(OneSplitWarning(origin.source));
  }
  if (request.only_check) {
    if (request.recipe.shape) RequireRoom(selection, *request.recipe.shape, scratch.Folder());
    return {};
  }
  return Decode(selection,
                {.recipe = request.recipe,
                 .threads = request.threads > 0 ? request.threads : AllowedThreads(),
                 .folder = request.store ? scratch.Folder() : fs::path()},
                progress);
}

Prepared DecodeOrigin(Origin& origin, const Request& request, Scratch& scratch,
                      Progress& progress) {
  const Dataset dataset = OpenDataset(origin.listing.root, scratch, progress);
  const bool writes = request.store && !request.only_check;
  Prepared prepared =
      dataset.sparse_files.empty()
          ? DecodeImages(origin, dataset, request, scratch, progress)
          : DecodeSparse(dataset, request.recipe, writes ? scratch.Folder() : fs::path(), progress);
  prepared.source = origin.source;
  prepared.location = origin.path;
  prepared.layout = dataset.layout;
  for (std::string& warning : prepared.warnings) warning = scratch.Explain(warning);
  return prepared;
}

}  // namespace

std::string ResolveSource(const std::string& source) {
  if (FindKnownSet(source)) return source;
  if (source == "synthetic") {
    throw InputError("synthetic data is drawn by each run and has no files",
                     "name a data set or a path");
  }
  std::error_code ignored;
  if (source.find('/') == std::string::npos && !fs::exists(source, ignored)) {
    throw UnknownNameError("data set", source, datasets::Names());
  }
  const fs::path path = fs::absolute(source);
  // A linked file keeps its own name, which may say which split it is.
  const fs::path real = fs::is_directory(path, ignored)
                            ? fs::canonical(path, ignored)
                            : fs::canonical(path.parent_path(), ignored) / path.filename();
  return ignored ? path : real;
}

Prepared Prepare(const Request& request, const Cache& cache, Progress& progress) {
  Origin origin = Locate(ResolveSource(request.source), cache, progress);
  const std::string key = KeyOf(origin, request.recipe);
  const auto cached = [&] {
    const std::optional<Prepared> found = cache.Find(key);
    return found && (!request.store || cache.StoredBytes(*found)) ? found : std::nullopt;
  };
  if (auto prepared = cached()) return *prepared;
  cache.Create();
  const Descriptor lock = AwaitLock(cache.Lock(key), progress, "decoding " + origin.source);
  if (auto prepared = cached()) return *prepared;

  if (origin.download) {
    Fetch(*origin.set, request.mirror, cache, progress);
    std::vector<std::string> names;
    for (const auto& pin : origin.set->files) names.push_back(pin.name);
    origin.listing.root = ListFiles(origin.path, names).root;
  }
  Scratch scratch(cache.ScratchParent());
  Prepared prepared;
  try {
    prepared = DecodeOrigin(origin, request, scratch, progress);
  } catch (const InputError& error) {
    throw InputError(scratch.Explain(error.what()), "");
  }
  if (request.only_check) return prepared;
  if (request.store) cache.Store(prepared, scratch.Folder());
  // A run asks for the shape by its numbers.
  if (!request.recipe.shape && prepared.features == 0) {
    Recipe shaped = request.recipe;
    shaped.shape = prepared.shape;
    cache.Record(KeyOf(origin, shaped), prepared);
  }
  cache.Record(key, prepared);
  return prepared;
}

}  // namespace trainbench::data
