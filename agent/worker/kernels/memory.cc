#include "agent/worker/kernels/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace trainbench::worker {

Floats::Floats(int64_t count) : count_(Padded(count)) {
  constexpr int64_t kHugePage = 2 << 20;
  if (count == 0) return;
  const int64_t wanted = count_ * sizeof(float);
  const int64_t unit = wanted >= kHugePage / 4 ? kHugePage : kLine * sizeof(float);
  const int64_t bytes = DivideUp(wanted, unit) * unit;
  values_.reset(static_cast<float*>(std::aligned_alloc(unit, bytes)));
  if (!values_) throw std::bad_alloc();
  if (unit == kHugePage) madvise(Data(), bytes, MADV_HUGEPAGE);
  Zero();
}

void Floats::Zero() { std::fill_n(Data(), count_, 0.0F); }

void MemoryPlan::Add(float*& buffer, int64_t count, int first, int last) {
  count = Padded(count);
  int64_t offset = floor_;
  for (const Place& place : places_) {
    if (place.last < first || place.first > last) continue;
    if (offset + count <= place.offset) break;
    offset = std::max(offset, place.offset + place.count);
  }
  places_.insert(std::ranges::upper_bound(places_, offset, {}, &Place::offset),
                 {&buffer, offset, count, first, last});
  size_ = std::max(size_, offset + count);
  // Searching among all would take a very deep model quadratic time, to save very little.
  constexpr size_t kMostOpenPlaces = 512;
  if (places_.size() <= kMostOpenPlaces) return;
  const Place& lowest = closed_.emplace_back(places_.front());
  floor_ = std::max(floor_, lowest.offset + lowest.count);
  places_.erase(places_.begin());
}

void MemoryPlan::Assign(float* block) const {
  for (const auto* places : {&closed_, &places_}) {
    for (const Place& place : *places) *place.buffer = block + place.offset;
  }
}

}  // namespace trainbench::worker
