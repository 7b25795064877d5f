#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "agent/worker/engines/native/elements.h"
#include "agent/worker/precision.h"

namespace trainbench::worker {
class ThreadPool;
}  // namespace trainbench::worker

namespace trainbench::worker::native {

// A matrix of a batch of products, in cuBLAS's terms: stored column by column.
struct Factor {
  const float* values;
  int64_t pitch;       // From one stored column to the next.
  int64_t stride = 0;  // From one product to the next.
  bool transposed = false;
};

// cublasSgemmStridedBatched: c [m, n] = a [m, k] * b [k, n], plus c if `add`.
struct Gemm {
  int64_t m, n, k;
  Factor a, b;
  float* c;
  int64_t c_pitch;
  int64_t c_stride = 0;
  int64_t products = 1;
  bool add = false;
};

// Where a plain network computes. Work may be queued until Wait(). Memory lasts as long as this.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual float* Allocate(int64_t count) = 0;
  // Returns where the backend can read these values of the host, which it may copy or use in place.
  virtual const float* Share(const float* values, int64_t count) = 0;
  virtual void Upload(const void* from, size_t bytes, void* to) = 0;
  virtual void Download(const void* from, size_t bytes, void* to) = 0;

  // Calls the element with every index below `count`.
  virtual void Map(const Element& element, int64_t count) = 0;
  virtual void Multiply(const Gemm& gemm) = 0;
  virtual void Wait() {}

  // Both return nothing on the host.
  virtual std::optional<Gpu> OwnGpu() const { return std::nullopt; }
  virtual std::optional<uint64_t> DeviceBytes() const { return std::nullopt; }
};

std::unique_ptr<Backend> MakeHostBackend(ThreadPool& pool);

// Throws kUnsupported if there is no GPU, or this build has no CUDA.
std::unique_ptr<Backend> MakeCudaBackend(bool allow_tf32);

}  // namespace trainbench::worker::native
