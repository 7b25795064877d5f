#include "agent/data/tokens/prepare.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "agent/data/images/decode.h"
#include "agent/data/layouts/recognise.h"
#include "agent/data/selection.h"
#include "agent/data/tokens/scan.h"
#include "common/base/digest.h"

namespace trainbench::data {
namespace {

// Raise it when any source would give other tokens or splits.
constexpr int kScannerVersion = 1;
// A login node is not the place to read more.
constexpr int64_t kMostBytesToCheck = 256 << 20;
// A test never reads more than a part of them, so more would only be lost to training.
constexpr int64_t kMostHeldOutTokens = 1 << 24;

Listing List(const fs::path& source, const Cache& cache, Progress& progress) {
  std::error_code unreadable;
  if (!fs::is_regular_file(source, unreadable)) return ListSource(source, cache.Root(), progress);
  Words names = {source.filename()};
  if (HasIndex(source)) names.push_back(IndexOf(source).filename());
  return ListFiles(source.parent_path(), names);
}

int64_t SamplesIn(int64_t tokens, int64_t length) {
  return std::max<int64_t>(tokens - 1, 0) / length;
}

// Returns how many tokens at the end of the only split serve the test.
int64_t HeldOut(int64_t tokens, int64_t length) {
  const int64_t tail = std::max(std::min(tokens / 10, kMostHeldOutTokens), length + 1);
  return SamplesIn(tokens - tail, length) > 0 ? tail : 0;
}

std::string LayoutOf(const TokenFile& file) {
  if (file.format == "text") return "text, one token for each byte";
  return Concat(file.format, " of ", 8 * file.token_bytes, " bits");
}

// Returns the cache's record of the corpus, which holds for every length and limit.
std::optional<Prepared> FindOrScan(const std::string& source, const Listing& listing,
                                   const Corpus& corpus, const Request& request, const Cache& cache,
                                   Progress& progress) {
  const std::string key = Sha256()
                              .Add(Concat("tokens ", kScannerVersion, '\0', source, '\0',
                                          listing.stamp, '\0', request.recipe.layout.Text()))
                              .Hex();
  if (auto found = cache.Find(key)) return found;
  Prepared record{.source = source,
                  .location = source,
                  .layout = LayoutOf(corpus.train[0]),
                  .train = CountTokens(corpus.train),
                  .test = CountTokens(corpus.test),
                  .token_bytes = corpus.train[0].token_bytes};
  if (request.only_check && (record.train + record.test) * record.token_bytes > kMostBytesToCheck)
    return std::nullopt;
  cache.Create();
  const Descriptor lock = cache.Lock(key, progress, "checking " + source);
  if (auto found = cache.Find(key)) return found;
  const Scan train = ScanTokens(corpus.train, request.Threads(), progress);
  const Scan test = ScanTokens(corpus.test, request.Threads(), progress);
  if (List(source, cache, progress).stamp != listing.stamp)
    throw InputError(source + " changed while it was read", "run again once it is written");
  record.fingerprint = Sha256().Add(Concat("tokens ", train.digest, ' ', test.digest)).Hex();
  record.labels = std::max(train.largest_token, test.largest_token) + 1;
  cache.Record(key, record);
  return record;
}

// Returns where the worker finds `tokens` tokens from number `first` on. Several files are listed
// in a file of the cache's `folder`.
TokenSplit SplitOf(const TokenFiles& files, int64_t first, int64_t tokens, int64_t length,
                   const fs::path& folder) {
  if (tokens == 0) return {};
  TokenSplit split{.tokens = tokens,
                   .samples = SamplesIn(tokens, length),
                   .file = files[0].path,
                   .offset = first * files[0].token_bytes};
  // The worker counts whole tokens from the start of a lone file.
  if (files.size() == 1 && files[0].header_bytes % files[0].token_bytes == 0) {
    split.offset += files[0].header_bytes;
    return split;
  }
  nlohmann::json list = nlohmann::json::array();
  for (const TokenFile& file : files) list.push_back({file.path.string(), file.header_bytes});
  const std::string text = list.dump();
  split.list = folder / (Sha256().Add(text).Hex() + ".json");
  if (ReadFile(split.list) != text) {
    fs::create_directories(folder);
    WriteFileAtomically(split.list, text, 0666);
  }
  return split;
}

std::string Sentence(const Prepared& prepared, const Corpus& corpus, int64_t held_out) {
  const size_t files = corpus.train.size() + corpus.test.size();
  std::string text =
      Concat("Read as ", prepared.layout, files > 1 ? Concat(", in ", files, " files") : "",
             held_out > 0 ? Concat(", with the last ", held_out, " tokens held out") : "", ": ",
             prepared.train, " training and ", prepared.test, " test samples of length ",
             prepared.length, ", with tokens up to ", prepared.labels - 1);
  Words texts;
  for (const LeftOut& item : corpus.left_out) texts.push_back(item.text);
  return text + (texts.empty() ? "" : "; left out " + Join(texts, ", and ")) + ".";
}

}  // namespace

Prepared PrepareTokens(const std::string& source, const Request& request, const Cache& cache,
                       Progress& progress) {
  const Recipe& recipe = request.recipe;
  const int64_t length = recipe.length;
  const Listing listing = List(source, cache, progress);
  Corpus corpus = OpenCorpus(listing.root, source, recipe, progress);
  const int64_t tokens = CountTokens(corpus.train);
  if (SamplesIn(tokens, length) == 0) {
    throw InputError(Concat(source, " is too short: it has ", Counted(tokens, "training token"),
                            ", and a sample of length ", length, " takes ", length + 1),
                     "give more data, or shorten the samples with --set length=N");
  }
  const auto record = FindOrScan(source, listing, corpus, request, cache, progress);
  if (!record) return {};

  Prepared prepared = *record;
  const fs::path folder = cache.FolderOf(*record);
  const int64_t held_out = corpus.test.empty() ? HeldOut(tokens, length) : 0;
  prepared.length = length;
  prepared.train_split = SplitOf(corpus.train, 0, tokens - held_out, length, folder);
  prepared.test_split = corpus.test.empty()
                            ? SplitOf(corpus.train, tokens - held_out, held_out, length, folder)
                            : SplitOf(corpus.test, 0, record->test, length, folder);
  prepared.train = prepared.train_split.samples;
  prepared.test = prepared.test_split.samples;
  prepared.warnings = corpus.warnings;
  if (prepared.test == 0) {
    prepared.warnings.push_back(Concat(source, " has too few tokens for a test sample of length ",
                                       length, ", so runs have no test; give more data"));
  }
  // The worker chooses the samples by the same limit and seed.
  if (recipe.limit > 0) {
    const auto limit = static_cast<int64_t>(std::min<uint64_t>(recipe.limit, INT64_MAX));
    if (limit < prepared.train) {
      prepared.fingerprint =
          Sha256().Add(Concat(record->fingerprint, ' ', limit, ' ', recipe.seed)).Hex();
    }
    const int64_t all = prepared.train + prepared.test;
    prepared.train = std::min(prepared.train, limit);
    prepared.test = std::min(prepared.test, limit);
    if (const int64_t beyond = all - prepared.train - prepared.test; beyond > 0)
      corpus.left_out.push_back(BeyondLimit(beyond));
  }
  for (const LeftOut& item : corpus.left_out) prepared.left_out += item.count;
  prepared.understanding = Sentence(prepared, corpus, held_out);
  return prepared;
}

bool HoldsOnlyTokenFiles(const std::string& source, const Cache& cache, Progress& progress) {
  bool tokens = false, images = false;
  ForEachFile(List(source, cache, progress).root,
              [&](const Folder& folder, const std::string& name) {
                if (SuffixOf(name) == ".bin") {
                  (IsTokenFile(folder.path / name) ? tokens : images) = true;
                } else if (HasImageSuffix(name) || IsOneOf(SuffixOf(name), {".npy", ".npz"})) {
                  images = true;
                }
              });
  return tokens && !images;
}

}  // namespace trainbench::data
