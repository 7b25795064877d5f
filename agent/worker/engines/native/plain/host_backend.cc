#include <cstring>
#include <vector>

#include "agent/worker/engines/native/plain/backend.h"
#include "agent/worker/events.h"
#include "agent/worker/kernels/memory.h"
#include "agent/worker/kernels/thread_pool.h"

namespace trainbench::worker::native {
namespace {

float At(const Factor& factor, int64_t product, int64_t row, int64_t column) {
  if (factor.transposed) std::swap(row, column);
  return factor.values[product * factor.stride + column * factor.pitch + row];
}

class HostBackend : public Backend {
 public:
  explicit HostBackend(ThreadPool& pool) : pool_(pool) {}

  float* Allocate(int64_t count) override { return blocks_.emplace_back(count).Data(); }
  const float* Share(const float* values, int64_t /*count*/) override { return values; }
  void Upload(const void* from, size_t bytes, void* to) override { std::memcpy(to, from, bytes); }
  void Download(const void* from, size_t bytes, void* to) override { std::memcpy(to, from, bytes); }

  void Map(const Element& element, int64_t count) override {
    std::visit([&](const auto& one) { pool_.ForEach(count, one); }, element);
  }

  void Multiply(const Gemm& gemm) override {
    pool_.ForEach(gemm.products * gemm.n, [&](int64_t i) {
      const int64_t product = i / gemm.n, column = i % gemm.n;
      float* c = gemm.c + product * gemm.c_stride + column * gemm.c_pitch;
      for (int64_t row = 0; row < gemm.m; ++row) {
        double sum = gemm.add ? c[row] : 0;
        for (int64_t k = 0; k < gemm.k; ++k) {
          sum += At(gemm.a, product, row, k) * At(gemm.b, product, k, column);
        }
        c[row] = sum;
      }
      NoteProgress();
    });
  }

 private:
  ThreadPool& pool_;
  std::vector<Floats> blocks_;
};

}  // namespace

std::unique_ptr<Backend> MakeHostBackend(ThreadPool& pool) {
  return std::make_unique<HostBackend>(pool);
}

}  // namespace trainbench::worker::native
