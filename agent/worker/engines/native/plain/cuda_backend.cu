// Everything here only passes calls on, since the tests reach it only where there is a GPU.
#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <vector>

#include "agent/worker/engines/native/plain/backend.h"
#include "agent/worker/failure.h"

namespace trainbench::worker::native {
namespace {

void Check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise a later launch would report it again.
  if (status == cudaErrorMemoryAllocation) {
    throw OnDevice({Reason::kOutOfMemory, "the GPU's memory ran out",
                    "use a smaller --batch or model"});
  }
  throw Failure(Reason::kEngineError, std::string("CUDA failed: ") + cudaGetErrorString(status),
                "");
}

void Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) Check(cudaErrorMemoryAllocation);
  throw Failure(Reason::kEngineError,
                std::string("cuBLAS failed: ") + cublasGetStatusString(status), "");
}

template <typename One>
__global__ void MapKernel(One element, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) element(i);
}

struct Launcher {
  int64_t count;

  template <typename One>
  void operator()(const One& element) const {
    constexpr int kThreads = 256;
    MapKernel<<<static_cast<unsigned>((count + kThreads - 1) / kThreads), kThreads>>>(element,
                                                                                      count);
  }
};

cublasOperation_t OperationOf(const Factor& factor) {
  return factor.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// All work is on the default stream.
class CudaBackend : public Backend {
 public:
  explicit CudaBackend(bool allow_tf32) {
    Check(cublasCreate(&blas_));
    if (allow_tf32) Check(cublasSetMathMode(blas_, CUBLAS_TF32_TENSOR_OP_MATH));
  }

  ~CudaBackend() override {
    for (void* block : blocks_) cudaFree(block);
    cublasDestroy(blas_);
  }

  float* Allocate(int64_t count) override {
    void* block = nullptr;
    Check(cudaMalloc(&block, count * sizeof(float)));
    blocks_.push_back(block);
    bytes_ += count * sizeof(float);
    return static_cast<float*>(block);
  }

  const float* Share(const float* values, int64_t count) override {
    float* copy = Allocate(count);
    Upload(values, count * sizeof(float), copy);
    return copy;
  }

  void Upload(const void* from, size_t bytes, void* to) override {
    Check(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
  }

  void Download(const void* from, size_t bytes, void* to) override {
    Check(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost));
  }

  void Map(const Element& element, int64_t count) override {
    std::visit(Launcher{count}, element);
    Check(cudaGetLastError());
  }

  void Multiply(const Gemm& g) override {
    const float one = 1, kept = g.add ? 1 : 0;
    Check(cublasSgemmStridedBatched_64(blas_, OperationOf(g.a), OperationOf(g.b), g.m, g.n, g.k,
                                       &one, g.a.values, g.a.pitch, g.a.stride, g.b.values,
                                       g.b.pitch, g.b.stride, &kept, g.c, g.c_pitch, g.c_stride,
                                       g.products));
  }

  void Wait() override { Check(cudaDeviceSynchronize()); }

  std::optional<Gpu> OwnGpu() const override {
    cudaDeviceProp it{};
    Check(cudaGetDeviceProperties(&it, 0));
    return Gpu{it.name, it.major, it.minor, it.multiProcessorCount, it.totalGlobalMem};
  }

  std::optional<uint64_t> DeviceBytes() const override { return bytes_; }

 private:
  cublasHandle_t blas_ = nullptr;
  std::vector<void*> blocks_;
  uint64_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(bool allow_tf32) {
  int devices = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&devices); status != cudaSuccess) {
    throw Failure(Reason::kUnsupported,
                  std::string("cannot use a GPU: ") + cudaGetErrorString(status),
                  "use --device cpu");
  }
  return std::make_unique<CudaBackend>(allow_tf32);
}

}  // namespace trainbench::worker::native
