#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace trainbench::worker {

// This many floats fill a cache line, and a whole number of vectors on every processor.
inline constexpr int64_t kLine = 16;

constexpr int64_t DivideUp(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t Padded(int64_t count) { return DivideUp(count, kLine) * kLine; }

// An array of whole cache lines that starts as zeros. A large one lies in huge pages.
class Floats {
 public:
  Floats() = default;
  explicit Floats(int64_t count);

  // Forgets the values if it has to grow.
  void Reserve(int64_t count) {
    if (count > count_) *this = Floats(count);
  }
  void Zero();

  float* Data() const { return values_.get(); }
  int64_t Count() const { return count_; }

 private:
  struct Free {
    void operator()(float* values) const { std::free(values); }
  };

  std::unique_ptr<float, Free> values_;
  int64_t count_ = 0;
};

// Places buffers in one block, where those that are never in use together share memory.
class MemoryPlan {
 public:
  // `buffer` is in use from the time `first` to `last`, inclusive. It must stay until Assign().
  void Add(float*& buffer, int64_t count, int first, int last);
  int64_t Size() const { return size_; }
  // Points the buffers into `block`, which holds Size() floats.
  void Assign(float* block) const;

 private:
  struct Place {
    float** buffer;
    int64_t offset, count;
    int first, last;
  };

  std::vector<Place> places_;  // These are sorted by offset.
  std::vector<Place> closed_;  // No later buffer shares these, which end below floor_.
  int64_t floor_ = 0;
  int64_t size_ = 0;
};

}  // namespace trainbench::worker
