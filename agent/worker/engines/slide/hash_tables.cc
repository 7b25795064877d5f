#include "agent/worker/engines/slide/hash_tables.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "agent/worker/events.h"
#include "common/base/random.h"

namespace trainbench::worker::slide {
namespace {

constexpr int kBinBits = 3, kBin = 1 << kBinBits;
constexpr int64_t kWidestPanel = 64;
// A search reads no more of a bucket, so that a crowded one cannot make it slow.
constexpr int32_t kBucketSize = 128;

}  // namespace

std::vector<Segment> SegmentsOf(int64_t width, int64_t panel) {
  std::vector<Segment> segments;
  for (int64_t first = 0; first < width; first += kMostDepth) {
    segments.push_back({first, first * panel, std::min(kMostDepth, width - first)});
  }
  return segments;
}

HashTables::Searcher::Searcher(const HashTables& tables)
    : transposed_(tables.width_ * kWidestPanel),
      sums_(tables.settings_.hashes * kWidestPanel),
      winners_(tables.settings_.hashes * kWidestPanel),
      votes_(tables.labels_),
      candidates_(tables.Tables() * kBucketSize + 1),
      by_votes_(tables.Tables() + 1) {}

HashTables::HashTables(const model::Sampling& settings, int64_t labels, int64_t width,
                       uint64_t seed, const Kernels& kernels)
    : settings_(settings),
      labels_(labels),
      width_(width),
      kernels_(kernels),
      code_bits_(settings.hashes * (settings.hash == model::HashFamily::kSimHash ? 1 : kBinBits)),
      bucket_bits_(std::min<int>(code_bits_, std::bit_width<uint64_t>(labels))),
      buckets_(Tables() * labels),
      members_(Tables() * labels),
      starts_(Tables() * ((1 << bucket_bits_) + 1)) {
  const int64_t hashes = Tables() * settings.hashes;
  if (settings.hash == model::HashFamily::kSimHash) {
    planes_.resize(hashes * width);
    Random(seed, Stream::kSampling).FillNormal(planes_);
    segments_ = SegmentsOf(width, kernels.panel);
    return;
  }
  for (uint32_t round = 0; std::ssize(bins_) < hashes * kBin; ++round) {
    for (const int64_t position : Random(seed, Stream::kSampling, round).Permutation(width)) {
      bins_.push_back(position);
    }
  }
}

void HashTables::SimHash(Searcher& searcher, int64_t table, uint32_t* codes) const {
  const int64_t panel = kernels_.panel;
  kernels_.multiply({.rows = settings_.hashes,
                     .columns = panel,
                     .segments = segments_,
                     .a = planes_.data() + table * settings_.hashes * width_,
                     .a_row = width_,
                     .a_step = 1,
                     .b = searcher.transposed_.Data(),
                     .b_step = panel,
                     .c = searcher.sums_.Data(),
                     .c_row = panel});
  for (int64_t hash = 0; hash < settings_.hashes; ++hash) {
    const float* sums = searcher.sums_.Data() + hash * panel;
    for (int64_t i = 0; i < panel; ++i) codes[i] = codes[i] << 1 | (sums[i] > 0 ? 1 : 0);
  }
}

// ReLU leaves many bins without a positive value. As in densified hashing, such a bin takes the
// winner of the next bin that has one.
void HashTables::WinnerTakeAll(Searcher& searcher, int64_t table, uint32_t* codes) const {
  const int64_t panel = kernels_.panel, hashes = settings_.hashes;
  Winner* const winners = searcher.winners_.data();
  for (int64_t hash = 0; hash < hashes; ++hash) {
    std::array<const float*, kBin> bin{};
    for (int i = 0; i < kBin; ++i) {
      bin[i] = searcher.transposed_.Data() + bins_[(table * hashes + hash) * kBin + i] * panel;
    }
    kernels_.largest(bin, /*relu=*/true, panel, searcher.sums_.Data(), winners + hash * panel);
  }
  std::array<Winner, kWidestPanel> next{};
  for (const bool final_round : {false, true}) {  // The first finds what the last bins borrow.
    for (int64_t hash = hashes - 1; hash >= 0; --hash) {
      const Winner* own = winners + hash * panel;
      for (int64_t i = 0; i < panel; ++i) next[i] = own[i] == kNoWinner ? next[i] : own[i];
      if (!final_round) continue;
      for (int64_t i = 0; i < panel; ++i) codes[i] = codes[i] << kBinBits | next[i];
    }
  }
}

void HashTables::Hash(Searcher& searcher, Vectors vectors, uint32_t* buckets, int64_t pitch) const {
  // Longer codes are mixed into the buckets that there are.
  const uint32_t mixer = code_bits_ > bucket_bits_ ? 0x9E3779B1 : 1;
  const int shift = code_bits_ > bucket_bits_ ? 32 - bucket_bits_ : 0;
  for (int64_t first = 0; first < vectors.count; first += kernels_.panel) {
    const int64_t count = std::min(kernels_.panel, vectors.count - first);
    kernels_.transpose(vectors.values + first * vectors.pitch, {count, width_, vectors.pitch},
                       searcher.transposed_.Data(), kernels_.panel);
    for (int64_t table = 0; table < Tables(); ++table) {
      std::array<uint32_t, kWidestPanel> codes{};
      const auto hash = planes_.empty() ? &HashTables::WinnerTakeAll : &HashTables::SimHash;
      (this->*hash)(searcher, table, codes.data());
      uint32_t* const out = buckets + table * pitch + first;
      for (int64_t i = 0; i < count; ++i) out[i] = codes[i] * mixer >> shift;
    }
  }
}

void HashTables::Rebuild(Vectors weights, ThreadPool& pool) {
  pool.Split(labels_, kernels_.panel, [&](Range part) {
    Searcher searcher(*this);
    Hash(searcher, {weights.values + part.first * weights.pitch, part.Count(), weights.pitch},
         buckets_.data() + part.first, labels_);
  });
  const int64_t count = 1 << bucket_bits_;
  pool.ForEach(Tables(), [&](int64_t table) {
    const uint32_t* const buckets = buckets_.data() + table * labels_;
    int32_t* const starts = starts_.data() + table * (count + 1);
    int32_t* const members = members_.data() + table * labels_;
    std::fill_n(starts, count + 1, 0);
    for (int64_t label = 0; label < labels_; ++label) ++starts[buckets[label]];
    std::partial_sum(starts, starts + count + 1, starts);
    for (int32_t label = 0; label < labels_; ++label) members[--starts[buckets[label]]] = label;
    NoteProgress();
  });
}

void HashTables::Find(Searcher& searcher, const uint32_t* buckets, int64_t pitch, size_t most,
                      std::vector<int32_t>& labels) const {
  if (labels.size() >= most) return;
  uint16_t* const votes = searcher.votes_.data();
  int32_t* const candidates = searcher.candidates_.data();
  const size_t given = labels.size();
  for (const int32_t label : labels) votes[label] = 1;  // A given label then never counts as new.
  size_t found = 0;
  for (int64_t table = 0; table < Tables(); ++table) {
    const int32_t* start = &starts_[table * ((1 << bucket_bits_) + 1) + buckets[table * pitch]];
    const int32_t* const members = members_.data() + table * labels_ + start[0];
    const int32_t size = start[1] - start[0];
    // A crowded bucket is read from another place each time.
    searcher.turn_ = searcher.turn_ * 1664525 + 1013904223;
    int32_t at = size > kBucketSize ? (searcher.turn_ >> 8) % size : 0;
    for (int32_t left = std::min(size, kBucketSize); left > 0; --left) {
      candidates[found] = members[at];
      found += votes[members[at]]++ == 0 ? 1 : 0;
      if (++at == size) at = 0;
    }
  }

  // All with more than `least` votes fit, and `ties` of those with just so many.
  std::ranges::fill(searcher.by_votes_, 0);
  for (size_t i = 0; i < found; ++i) ++searcher.by_votes_[votes[candidates[i]]];
  int64_t least = Tables(), ties = most - given;
  for (; least > 0 && searcher.by_votes_[least] < ties; --least) ties -= searcher.by_votes_[least];
  for (size_t i = 0; i < found; ++i) {
    const int64_t own = std::exchange(votes[candidates[i]], 0);
    if (own > least || (own == least && ties-- > 0)) labels.push_back(candidates[i]);
  }
  for (size_t i = 0; i < given; ++i) votes[labels[i]] = 0;
}

}  // namespace trainbench::worker::slide
