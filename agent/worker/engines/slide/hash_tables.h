#pragma once

#include <vector>

#include "agent/worker/kernels/kernels.h"
#include "agent/worker/kernels/thread_pool.h"

namespace trainbench::worker::slide {

// Vectors of floats, each `pitch` after the one before and padded to whole lines.
struct Vectors {
  const float* values;
  int64_t count;
  int64_t pitch;
};

// Returns the segments that multiply vectors of `width` values with a panel of transposed ones.
std::vector<Segment> SegmentsOf(int64_t width, int64_t panel);

// Locality-sensitive hash tables of the labels' weights. They find the labels whose weights point
// most nearly as a query does, without computing its product with each.
class HashTables {
 public:
  // One thread's memory.
  class Searcher {
   public:
    explicit Searcher(const HashTables& tables);

   private:
    friend class HashTables;

    Floats transposed_, sums_;
    std::vector<Winner> winners_;
    std::vector<uint16_t> votes_;  // By label; zero between searches.
    std::vector<int32_t> candidates_;
    std::vector<int64_t> by_votes_;
    uint32_t turn_ = 0;
  };

  // The tables hold `labels` vectors of `width` values. The kernels must outlive it.
  HashTables(const model::Sampling& settings, int64_t labels, int64_t width, uint64_t seed,
             const Kernels& kernels);

  int64_t Tables() const { return settings_.tables; }

  // Writes the bucket of vector i in table t to buckets[t * pitch + i].
  void Hash(Searcher& searcher, Vectors vectors, uint32_t* buckets, int64_t pitch) const;
  void Rebuild(Vectors weights, ThreadPool& pool);

  // Appends the labels in a query's buckets, as Hash() wrote them, that `labels` does not have yet.
  // It stops at `most` in all, and prefers those that are in several of the buckets.
  void Find(Searcher& searcher, const uint32_t* buckets, int64_t pitch, size_t most,
            std::vector<int32_t>& labels) const;

 private:
  // These compute one table's codes for the panel of vectors that the searcher has transposed.
  void SimHash(Searcher& searcher, int64_t table, uint32_t* codes) const;
  void WinnerTakeAll(Searcher& searcher, int64_t table, uint32_t* codes) const;

  model::Sampling settings_;
  int64_t labels_;
  int64_t width_;
  const Kernels& kernels_;
  int code_bits_;
  int bucket_bits_;
  std::vector<float> planes_;  // SimHash: a normal vector for each hash.
  std::vector<Segment> segments_;
  std::vector<int64_t> bins_;  // Winner-take-all: the positions that each hash compares.
  // By table: each label's bucket, the labels in order of bucket, and where each bucket starts.
  std::vector<uint32_t> buckets_;
  std::vector<int32_t> members_;
  std::vector<int32_t> starts_;
};

}  // namespace trainbench::worker::slide
