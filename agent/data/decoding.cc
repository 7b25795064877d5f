#include "agent/data/decoding.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <map>
#include <numeric>
#include <span>
#include <thread>

#include "agent/data/files/bytes.h"
#include "common/base/digest.h"
#include "common/base/npy.h"

namespace trainbench::data {
namespace {

constexpr Shape kShapeOfMixedImages{3, 224, 224};
constexpr size_t kNamedBadImages = 5;

enum class Use : uint8_t { kTrain, kTest, kSkipped };

// What remains in memory of a decoded sample. The members are in the order of sorting.
struct Entry {
  Use use = Use::kSkipped;
  uint64_t shuffle_key = 0;
  std::array<char, 32> digest{};
  int32_t label = 0;
  uint32_t slot = 0;

  auto operator<=>(const Entry&) const = default;
};

// Hashes some of the original pixels with FNV-1a. The key does not depend on the wanted shape, so a
// set that we cut has the same members in each split for every workload.
uint64_t ShuffleKey(const Image& image) {
  const int64_t pixels = image.shape.height * image.shape.width;
  uint64_t key = 0xcbf29ce484222325;
  for (int64_t i = 0, step = pixels / 1024 | 1; i < pixels; i += step) {
    key = (key ^ image.Row(0)[i * image.shape.channels]) * 0x100000001b3;
  }
  // The high bits decide the order, and FNV's last bytes hardly reach them.
  return (key ^ key >> 32) * 0x9e3779b97f4a7c15;
}

// Returns the shape that the images share, judging by a few from all over the set.
Shape OwnShape(const std::vector<Sample>& samples) {
  constexpr size_t kProbes = 32;
  std::optional<Shape> shape;
  for (size_t i = 0; i < samples.size(); i += samples.size() / kProbes + 1) {
    Shape seen;
    try {
      seen = samples[i].split->load(samples[i].index).shape;
    } catch (const InputError&) {
      continue;  // Decoding reports it.
    }
    if (shape && (shape->height != seen.height || shape->width != seen.width))
      return kShapeOfMixedImages;
    if (!shape || seen.channels > shape->channels) shape = seen;
  }
  return shape.value_or(kShapeOfMixedImages);
}

// The converted images, each in a slot of one file that ends up as the training inputs.
class Slots {
 public:
  Slots(const fs::path& folder, const Shape& shape)
      : folder_(folder), shape_(shape), file_(File::Create(folder / InputsFile("train"))) {}

  void Write(size_t slot, std::string_view image) const { file_.Write(Offset(slot), image); }

  // Moves the images into the order of `entries`, in place so that it takes no second copy.
  void Arrange(std::vector<Entry>& entries, Progress& progress) const {
    file_.Resize(Offset(entries.size()));
    size_t moved = 0;
    for (uint32_t start = 0; start < entries.size(); ++start) {
      if (entries[start].slot == start) continue;
      const std::string first = Read(start);
      for (uint32_t slot = start; entries[slot].slot != slot; ++moved) {
        const uint32_t from = std::exchange(entries[slot].slot, slot);
        Write(slot, from == start ? first : Read(from));
        slot = from;
        progress.Report(
            [&] { return Concat("shuffling ", moved, " of ", entries.size(), " images"); });
      }
    }
  }

  void Finish(std::span<const Entry> train, std::span<const Entry> test) const {
    if (!test.empty()) {
      const File inputs = File::Create(folder_ / InputsFile("test"));
      for (size_t i = 0; i < test.size(); ++i) inputs.Write(Offset(i), Read(train.size() + i));
      FinishSplit("test", inputs, test);
    }
    file_.Resize(Offset(train.size()));
    FinishSplit("train", file_, train);
  }

 private:
  uint64_t Offset(size_t slot) const { return kNpyHeaderBytes + slot * shape_.Bytes(); }
  std::string Read(size_t slot) const { return file_.Read(Offset(slot), shape_.Bytes()); }

  void FinishSplit(const std::string& split, const File& inputs,
                   std::span<const Entry> entries) const {
    inputs.Write(
        0, NpyHeader("|u1", {std::ssize(entries), shape_.height, shape_.width, shape_.channels}));
    inputs.Sync();
    std::string bytes = NpyHeader("<i8", {std::ssize(entries)});
    for (const Entry& entry : entries) {
      for (int shift = 0; shift < 64; shift += 8)
        bytes += static_cast<char>(int64_t{entry.label} >> shift);
    }
    const File labels = File::Create(folder_ / LabelsFile(split));
    labels.Write(0, bytes);
    labels.Sync();
  }

  fs::path folder_;
  Shape shape_;
  File file_;
};

// Calls `work` for 0 to count - 1. The first exception stops all threads and is thrown again.
void InParallel(size_t count, int threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::map<size_t, std::exception_ptr> failures;
  const auto run = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        failures[i] = std::current_exception();
        next = count;
      }
    }
  };
  std::vector<std::jthread> helpers;
  for (size_t i = 1; i < std::min<size_t>(threads, count); ++i) helpers.emplace_back(run);
  run();
  helpers.clear();
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

struct Decoded {
  std::vector<Entry> entries;
  std::array<std::atomic<uint64_t>, 3> channel_sums{};
  // Only the first few errors are kept, by slot.
  std::map<size_t, std::string> bad_images;
  // The number of 16-bit images, and all bits that are set in their high bytes.
  std::atomic<uint64_t> deep_images = 0;
  std::atomic<uint8_t> deep_bits = 0;
};

void AddChannelSums(const Image& image, Decoded& decoded) {
  const uint8_t* end = image.Row(image.shape.height);
  const int64_t channels = image.shape.channels;
  for (int64_t c = 0; c < channels; ++c) {
    uint64_t sum = 0;
    for (const uint8_t* pixel = image.Row(0); pixel < end; pixel += channels) sum += pixel[c];
    decoded.channel_sums[c] += sum;
  }
}

void DecodeAll(const Selection& selection, const DecodingOptions& options, const Shape& shape,
               const Slots* slots, Progress& progress, Decoded& decoded) {
  const size_t count = selection.samples.size();
  decoded.entries.resize(count);
  std::mutex mutex;
  InParallel(count, options.threads, [&](size_t slot) {
    progress.Report([&] { return Concat("decoding ", slot, " of ", count, " images"); });
    const Sample& sample = selection.samples[slot];
    Entry& entry = decoded.entries[slot];
    entry.slot = slot;
    Image image;
    try {
      image = sample.split->load(sample.index);
    } catch (const InputError& error) {
      if (!options.recipe.skip_bad)
        throw InputError(error.what(), "replace or remove it, or pass --skip-bad");
      const std::scoped_lock lock(mutex);
      decoded.bad_images[slot] = error.what();
      if (decoded.bad_images.size() > kNamedBadImages)
        decoded.bad_images.erase(std::prev(decoded.bad_images.end()));
      return;
    }
    entry.use = selection.cut || slot < selection.train ? Use::kTrain : Use::kTest;
    entry.label = sample.label;
    if (image.deep) {
      ++decoded.deep_images;
      decoded.deep_bits |=
          std::reduce(image.Row(0), image.Row(image.shape.height), 0, std::bit_or());
    }
    entry.shuffle_key = ShuffleKey(image);
    image = Convert(std::move(image), shape);
    Sha256().Add(image.bytes).Hex().copy(entry.digest.data(), entry.digest.size());
    AddChannelSums(image, decoded);
    if (slots != nullptr) slots->Write(slot, image.bytes);
  });
}

// Scanners and microscopes keep 10 to 14 bits in 16, and the high byte of those is almost black.
void RequireWholeRange(const Decoded& decoded) {
  constexpr int kMostNarrowBits = 14;
  const int bits = 8 + std::bit_width(decoded.deep_bits.load());
  if (decoded.deep_images == 0 || bits > kMostNarrowBits) return;
  throw InputError(Concat("the samples of ", Counted(decoded.deep_images, "16-bit image"),
                          " use only the low ", bits, " bits, and so would be almost black"),
                   Concat("pass --layout bits=", bits,
                          " to take that as their whole range, or bits=16 to keep them dark"));
}

std::string Fingerprint(const Prepared& prepared, std::span<const Entry> entries) {
  Sha256 digest;
  digest.Add(Concat("trainbench images 1 ", prepared.shape.Text(), " ", prepared.class_names.size(),
                    " ", prepared.train, " ", prepared.test, "\n"));
  for (const Entry& entry : entries) {
    digest.Add({entry.digest.data(), entry.digest.size()})
        .Add(std::to_string(entry.label))
        .Add("\n");
  }
  return digest.Hex();
}

}  // namespace

void RequireRoom(const Selection& selection, const Shape& shape, const fs::path& folder) {
  const size_t count = selection.samples.size();
  // For a moment the test images are in both files.
  RequireSpace(folder, (2 * count - selection.train) * (shape.Bytes() + 8),
               Concat("decoding ", count, " images to ", shape.Text()));
}

Prepared Decode(const Selection& selection, const DecodingOptions& options, Progress& progress) {
  const Shape shape = options.recipe.shape ? *options.recipe.shape : OwnShape(selection.samples);
  Parsing("the wanted image", [&] { CheckShape(shape); }, "choose another workload or size");
  const int64_t count = std::ssize(selection.samples);
  const auto wanted_train = static_cast<int64_t>(selection.train);
  std::optional<Slots> slots;
  if (!options.folder.empty()) {
    RequireRoom(selection, shape, options.folder);
    slots.emplace(options.folder, shape);
  }
  Decoded decoded;
  DecodeAll(selection, options, shape, slots ? &*slots : nullptr, progress, decoded);
  if (options.recipe.layout.bits == 0) RequireWholeRange(decoded);
  std::vector<Entry>& entries = decoded.entries;
  std::ranges::sort(entries);

  Prepared prepared{
      .shape = shape, .class_names = selection.class_names, .warnings = selection.warnings};
  const int64_t kept = count - std::ranges::count(entries, Use::kSkipped, &Entry::use);
  prepared.train = selection.cut ? (kept * wanted_train + count / 2) / count
                                 : std::ranges::count(entries, Use::kTrain, &Entry::use);
  prepared.test = kept - prepared.train;
  if (prepared.train == 0) {
    throw InputError("no training image can be read: " + decoded.bad_images.begin()->second,
                     "check the files");
  }
  if (kept < count) {
    Words named;
    for (const auto& [slot, message] : decoded.bad_images) named.push_back(message);
    prepared.warnings.push_back(Concat("skipped ", count - kept, " of ", count,
                                       " images: ", Join(named, "; "),
                                       count - kept > std::ssize(named) ? "; and others" : ""));
  }
  for (int64_t c = 0; c < shape.channels; ++c) {
    prepared.channel_means.push_back(static_cast<double>(decoded.channel_sums[c]) /
                                     (kept * shape.height * shape.width));
  }
  const std::span<const Entry> stored = std::span(entries).first(kept);
  prepared.fingerprint = Fingerprint(prepared, stored);
  if (slots) {
    slots->Arrange(entries, progress);
    slots->Finish(stored.first(prepared.train), stored.subspan(prepared.train));
  }
  return prepared;
}

}  // namespace trainbench::data
