#include "agent/data/prepare.h"

#include <algorithm>

#include "agent/data/decoding.h"
#include "agent/data/layouts/recognise.h"
#include "agent/data/named.h"
#include "agent/data/tokens/prepare.h"
#include "common/base/digest.h"
#include "common/base/ranges.h"

namespace trainbench::data {
namespace {

// Raise these when any source would decode to something else. Downloads have their own, because a
// result may be all that is left of one.
constexpr int kDecoderVersion = 3;
constexpr int kDownloadDecoderVersion = 1;

// Without a workload, tokens are described as samples of this length.
constexpr int64_t kNominalLength = 256;

struct Origin {
  std::string source;
  std::optional<datasets::KnownSet> set;
  fs::path path;
  // A download is known by its checksums, so it need not be there while its result is.
  bool download = false;
  Listing listing;
  fs::path outside_table;
  // Local files that have the set's name, but not its content.
  Words rejected;
};

std::string KeyOf(const Origin& origin, const Recipe& recipe) {
  const std::string layout = recipe.layout.Text();
  return Sha256()
      .Add(Concat(origin.download ? kDownloadDecoderVersion : kDecoderVersion, '\0', origin.source,
                  '\0', origin.listing.stamp, '\0', recipe.shape.value_or(Shape()).Text(), ' ',
                  recipe.limit, ' ', recipe.limit == 0 ? 0 : recipe.seed, ' ', recipe.skip_bad,
                  layout.empty() ? "" : " ", layout))
      .Hex();
}

Origin LocateKnown(const datasets::KnownSet& set, const Recipe& recipe, const Cache& cache) {
  if (!recipe.layout.Text().empty()) {
    throw InputError("--layout cannot change how " + set.name + " is read",
                     "leave it out, or give the data's path, such as ./" + set.name);
  }
  Origin origin{.source = set.name, .set = set};
  // Files get a record under a set's name only after their checksums were found right.
  const auto checked = [&](const Listing& listing) {
    return cache.Find(KeyOf({.source = set.name, .listing = listing}, recipe)).has_value();
  };
  LocalCopy copy = IsDownloaded(set, cache) ? LocalCopy() : FindLocalCopy(set, checked);
  origin.download = copy.location.empty();
  origin.path = origin.download ? cache.Downloads(set.name) : copy.location;
  origin.listing = std::move(copy.listing);
  origin.rejected = std::move(copy.rejected);
  if (origin.download) {
    for (const auto& pin : set.files) origin.listing.stamp += pin.sha256;
  }
  return origin;
}

Origin Locate(const std::string& source, const Recipe& recipe, const Cache& cache,
              Progress& progress) {
  if (const auto set = FindKnownSet(source)) return LocateKnown(*set, recipe, cache);
  Origin origin{.source = source,
                .path = source,
                .listing = ListSource(source, cache.Root(), progress),
                .outside_table = OutsideTable(source, recipe.layout)};
  if (const fs::path& table = origin.outside_table; !table.empty())
    origin.listing.stamp += ListFiles(table.parent_path(), {table.filename()}).stamp;
  return origin;
}

// Custom pins may stand for any files, so their content is compared with the published set's.
void CompareWithKnown(const Origin& origin, const Dataset& dataset, Selection& selection) {
  const datasets::KnownSet& set = *origin.set;
  for (const auto& [role, split] : dataset.splits) {
    if (split.labels.empty() || std::ranges::max(split.labels) < set.classes) continue;
    throw InputError(
        Concat(origin.path.string(), " holds the label ", std::ranges::max(split.labels), ", but ",
               set.name, " has ", set.classes, " classes"),
        "check the files that TRAINBENCH_DATA_PINS gives it");
  }
  const Selection whole = Select(dataset, {.skip_bad = true}, origin.path);
  if (const size_t test = whole.samples.size() - whole.train;
      whole.train != set.train || test != set.test) {
    selection.warnings.push_back(Concat(origin.path.string(), " has ", whole.train,
                                        " training and ", test, " test images, but the published ",
                                        set.name, " has ", set.train, " and ", set.test));
  }
}

// A word that changes nothing would let the user believe that it did.
void RequireUse(const LayoutSpec& spec, const Dataset& dataset) {
  const bool files = dataset.family == Family::kImageFiles;
  const bool arrays = dataset.family == Family::kArrays;
  const bool any = dataset.family != Family::kFixed;
  for (const auto& [word, given, used] : {std::tuple("classes", spec.classes, files || arrays),
                                          {"prefix", spec.prefix, files},
                                          {"suffix", spec.suffix, files},
                                          {"table", !spec.table.empty(), files},
                                          {"file", !spec.file.empty(), files},
                                          {"split", !spec.split.empty(), any},
                                          {"keep", !spec.kept.empty(), any},
                                          {"bits", spec.bits != 0, files || arrays},
                                          {"parts", spec.parts, any},
                                          {"label", !spec.label.empty(), any},
                                          {"test", !spec.test.empty(), any}}) {
    if (given && !used) {
      throw InputError(
          Concat("'", word, "' of --layout does not apply to ", dataset.layout, " files"),
          "leave it out");
    }
  }
}

// Adds what the selection and the decoding leave out to `dataset`.
Prepared DecodeImages(const Origin& origin, Dataset& dataset, const Request& request,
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
  Prepared prepared = Decode(selection,
                             {.recipe = request.recipe,
                              .threads = request.Threads(),
                              .folder = request.store ? scratch.Folder() : fs::path()},
                             progress);
  dataset.left_out = selection.left_out;
  if (const size_t bad = selection.samples.size() - prepared.train - prepared.test; bad > 0)
    dataset.left_out.push_back({bad, Counted(bad, "unreadable image")});
  const auto mention = [&](const char* text) {
    dataset.labelling += Concat(dataset.labelling.empty() ? "" : ", ", text);
  };
  if (selection.cut) {
    mention("cut 70/30");
  } else if (selection.samples.back().split == &dataset.splits[Role::kValidation]) {
    mention("tested on the validation split");
  }
  return prepared;
}

Prepared DecodeOrigin(Origin& origin, const Request& request, Scratch& scratch,
                      Progress& progress) {
  const LayoutSpec& spec = request.recipe.layout;
  if (spec.bits > kAllBits)
    throw InputError(Concat("images cannot have ", spec.bits, " bits"),
                     "give a number from 8 to 16");
  Dataset dataset =
      OpenDataset(origin.listing.root, {spec, scratch, progress, origin.outside_table});
  RequireUse(spec, dataset);
  const bool writes = request.store && !request.only_check;
  Prepared prepared =
      dataset.sparse_files.empty()
          ? DecodeImages(origin, dataset, request, scratch, progress)
          : DecodeSparse(dataset, request.recipe, writes ? scratch.Folder() : fs::path(), progress);
  prepared.source = origin.source;
  prepared.location = origin.path;
  prepared.layout = dataset.layout;
  prepared.understanding =
      scratch.WithOriginalPaths(Understanding(prepared, dataset.labelling, dataset.left_out));
  for (const LeftOut& item : dataset.left_out) prepared.left_out += item.count;
  for (std::string& warning : prepared.warnings) warning = scratch.WithOriginalPaths(warning);
  return prepared;
}

Prepared FindOrDecode(const std::string& source, const Request& request, const Cache& cache,
                      Progress& progress) {
  Origin origin = Locate(source, request.recipe, cache, progress);
  const std::string key = KeyOf(origin, request.recipe);
  const auto cached = [&] {
    std::optional<Prepared> found = cache.Find(key);
    if (found && found->understanding.empty()) found->understanding = Understanding(*found, "", {});
    return found && (!request.store || cache.StoredBytes(*found)) ? found : std::nullopt;
  };
  if (auto prepared = cached()) return *prepared;
  cache.Create();
  const Descriptor lock = cache.Lock(key, progress, "decoding " + origin.source);
  if (auto prepared = cached()) return *prepared;

  if (origin.download) {
    Fetch(*origin.set, request.mirror, origin.rejected, cache, progress);
    const Words names = Mapped(origin.set->files, &datasets::PinnedFile::name);
    origin.listing.root = ListFiles(origin.path, names).root;
  }
  Scratch scratch(cache.ScratchParent());
  Prepared prepared;
  try {
    prepared = DecodeOrigin(origin, request, scratch, progress);
  } catch (const NoDataSet& error) {
    throw NoDataSet(scratch.WithOriginalPaths(error.what()), "");
  } catch (const InputError& error) {
    throw InputError(scratch.WithOriginalPaths(error.what()), "");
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

// Returns nothing unless the source is text or tokens that a language model could read.
std::optional<Prepared> TryTokens(const std::string& source, const Request& request,
                                  const Cache& cache, Progress& progress) {
  try {
    return PrepareTokens(source, request, cache, progress);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

int Request::Threads() const {
  if (threads > 0) return threads;
  constexpr int kMostUseful = 32;
  const int allowed = AllowedCpus().size();
  const int granted =
      ParseNumber<int>(Environment("SLURM_CPUS_PER_TASK").value_or("")).value_or(allowed);
  return std::clamp(std::min(allowed, granted), 1, kMostUseful);
}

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
  const std::string source = ResolveSource(request.source);
  if (FindKnownSet(source)) {
    if (request.recipe.length == 0) return FindOrDecode(source, request, cache, progress);
    throw InputError(source + " holds images, but this workload reads tokens or text",
                     "give the path of a text file or of .bin files");
  }
  if (request.recipe.length > 0) return PrepareTokens(source, request, cache, progress);
  Request as_tokens = request;
  as_tokens.recipe.length = kNominalLength;
  as_tokens.only_check = request.only_check || !request.any_kind;
  as_tokens.recipe.skip_bad = false;
  try {
    return FindOrDecode(source, request, cache, progress);
  } catch (const InputError& error) {
    const bool nothing = dynamic_cast<const NoDataSet*>(&error) != nullptr;
    // CIFAR-100 and nanoGPT both have a train.bin.
    const bool suspect =
        nothing || std::string_view(error.what()).find(".bin") != std::string::npos;
    const bool tokens = suspect && HoldsOnlyTokenFiles(source, cache, progress);
    if (tokens && request.any_kind) return PrepareTokens(source, as_tokens, cache, progress);
    const auto text =
        nothing && !tokens ? TryTokens(source, as_tokens, cache, progress) : std::nullopt;
    if (!text && !tokens) throw;
    if (request.any_kind) return *text;
    throw InputError(
        Concat(source, " holds ", tokens ? "tokens" : "text", ", but this workload reads ",
               request.recipe.shape ? "images" : "sparse samples"),
        "choose a language model, such as llama-small, or other data");
  }
}

}  // namespace trainbench::data
