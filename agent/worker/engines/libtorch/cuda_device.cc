// All that runs only on a GPU, apart from opening NCCL in ranks.cc.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda_runtime_api.h>

#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/gpu/kernels.h"
#include "agent/worker/precision.h"
#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

constexpr c10::DeviceIndex kIndex = 0;  // The agent shows a worker one GPU.

namespace allocator = c10::cuda::CUDACachingAllocator;

auto Allocated() { return allocator::getDeviceStats(kIndex).allocated_bytes[0]; }

// PyTorch can warn of each of its operators that waits. Autograd hands the warnings of its own
// thread back to this one.
class SyncWarnings : public WaitCounter, c10::WarningHandler {
 public:
  SyncWarnings() {
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN);
  }
  ~SyncWarnings() override {
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_DISABLED);
  }

  int64_t Count() const override { return count_; }

 private:
  void process(const c10::Warning& warning) override {
    if (warning.msg().find("synchronizing CUDA operation") == std::string::npos) {
      return c10::WarningHandler::process(warning);
    }
    ++count_;
  }

  c10::WarningUtils::WarningHandlerGuard guard_{this};
  int64_t count_ = 0;
};

class EventTimeline : public Timeline {
 public:
  ~EventTimeline() override {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  // Only an external event becomes a node of the graph, which each replay records.
  void Mark() override {
    C10_CUDA_CHECK(cudaEventCreate(&events_.emplace_back()));
    C10_CUDA_CHECK(cudaEventRecordWithFlags(events_.back(), c10::cuda::getCurrentCUDAStream(),
                                            cudaEventRecordExternal));
  }

  std::vector<double> Gaps() const override {
    std::vector<double> gaps;
    for (size_t i = 1; i < events_.size(); ++i) {
      float milliseconds = 0;
      C10_CUDA_CHECK(cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]));
      gaps.push_back(milliseconds / 1e3);
    }
    return gaps;
  }

 private:
  std::vector<cudaEvent_t> events_;
};

// Copies over a stream of its own into staging tensors, while the step before still computes.
class CopyLane {
 public:
  explicit CopyLane(Tensors targets) : targets_(std::move(targets)) {
    for (const Tensor& target : targets_) staging_.push_back(at::empty_like(target));
    unloaded_.record();
  }

  void Upload(const Tensors& from) {
    unloaded_.block(stream_);
    {
      const c10::cuda::CUDAStreamGuard on_own_stream(stream_);
      for (size_t i = 0; i < from.size(); ++i) staging_[i].copy_(from[i], /*non_blocking=*/true);
    }
    loaded_.record(stream_);
    loaded_.synchronize();
    for (size_t i = 0; i < from.size(); ++i) targets_[i].copy_(staging_[i]);
    unloaded_.record();
  }

 private:
  Tensors targets_;
  Tensors staging_;
  c10::cuda::CUDAStream stream_ = c10::cuda::getStreamFromPool(false, kIndex);
  at::cuda::CUDAEvent loaded_;
  at::cuda::CUDAEvent unloaded_;
};

class CudaDevice : public Device {
 public:
  CudaDevice() {
    at::globalContext().lazyInitDevice(at::kCUDA);
    const cudaDeviceProp& it = *at::cuda::getDeviceProperties(kIndex);
    gpu_ = {it.name, it.major, it.minor, it.multiProcessorCount, it.totalGlobalMem};
  }

  at::Device Where() const override { return {at::kCUDA, kIndex}; }
  bool IsCpu() const override { return false; }
  bool Computes(Precision precision) const override { return gpu_.Computes(precision); }

  void Describe(Started& started) const override {
    gpu_.Describe(started);
    started.environment["cuda"] = Concat(CUDART_VERSION / 1000, ".", CUDART_VERSION % 1000 / 10);
    if (at::Context::hasCuDNN()) started.environment["cudnn"] = Concat(at::Context::versionCuDNN());
  }

  void Wait() override { c10::cuda::device_synchronize(); }
  std::unique_ptr<WaitCounter> CountWaits() override { return std::make_unique<SyncWarnings>(); }

  // Gloo passes through the host, which no graph can replay.
  bool Captures(const std::string& backend) const override { return backend != "gloo"; }

  // A capture that fails cannot be undone, so its exception must end the process.
  std::function<void()> Capture(std::function<void()> step) override {
    Wait();
    allocator::emptyCache();  // A capture cannot free others' memory for its own pool.
    ResetPeak();
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    const auto sibling = graph_.lock();
    // In any other mode a call from another thread, such as NCCL's watchdog, ends the capture.
    graph->capture_begin(sibling ? sibling->pool() : c10::MempoolId_t{0, 0},
                         cudaStreamCaptureModeThreadLocal);
    step();
    graph->capture_end();
    graph_bytes_ = std::max(sibling ? graph_bytes_ : 0, Allocated().peak - Allocated().current);
    graph_ = graph;
    return [graph] { graph->replay(); };
  }

  std::unique_ptr<Timeline> MakeTimeline() override { return std::make_unique<EventTimeline>(); }

#ifdef TRAINBENCH_NVCC
  bool HasKernels() const override { return true; }

  // The allocator gives a freed tensor's memory only to later work of the same stream.
  void Launch(const gpu::Kernel& kernel, const Tensors& /*passing*/) override {
    gpu::LaunchOnCuda(kernel, c10::cuda::getCurrentCUDAStream().stream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
#endif

  // ATen 2.10 cannot add such a product to floats. cuBLAS sees every matrix transposed.
  void SumOuterProducts(const Tensor& a, const Tensor& b, bool adds, const Tensor& sum) override {
    const float one = 1, kept = adds ? 1 : 0;
    const cublasStatus_t status = cublasGemmEx(
        at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_T, b.size(1), a.size(1),
        a.size(0), &one, b.data_ptr(), CUDA_R_16BF, b.size(1), a.data_ptr(), CUDA_R_16BF, a.size(1),
        &kept, sum.data_ptr(), CUDA_R_32F, b.size(1), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed: ", cublasGetStatusName(status));
  }

  Tensor HostBufferLike(const Tensor& like) override {
    return at::empty(like.sizes(), at::TensorOptions(like.scalar_type()).pinned_memory(true));
  }

  Uploader MakeUploader(Tensors targets) override {
    return [lane = std::make_shared<CopyLane>(std::move(targets))](const Tensors& from) {
      lane->Upload(from);
    };
  }

  // PYTORCH_CUDA_ALLOC_CONF can lower it.
  std::optional<uint64_t> TotalBytes() const override {
    const double share = allocator::getMemoryFraction(kIndex);
    return gpu_.memory_bytes * (share > 0 ? std::min(share, 1.0) : 1);
  }

  // A replay allocates nothing, but its graph keeps what the capture took from all eager work.
  std::optional<uint64_t> PeakBytes() const override {
    return Allocated().peak + (graph_.expired() ? 0 : graph_bytes_);
  }

  bool RanOutOfMemory() const override {
    return allocator::getDeviceStats(kIndex).num_ooms > failed_allocations_;
  }

  void ResetPeak() override {
    allocator::resetPeakStats(kIndex);
    failed_allocations_ = allocator::getDeviceStats(kIndex).num_ooms;
  }

 private:
  // A graph cannot be captured on the default stream, and autograd remembers the stream on which
  // each weight was first used, so everything runs on this one.
  c10::cuda::CUDAStreamGuard stream_{c10::cuda::getStreamFromPool(false, kIndex)};
  Gpu gpu_;
  std::weak_ptr<at::cuda::CUDAGraph> graph_;  // The latest graph.
  int64_t graph_bytes_ = 0;
  int64_t failed_allocations_ = 0;
};

}  // namespace

std::string CudaProblem() {
  int driver = 0, count = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver is loaded";
  }
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess) return Concat("CUDA reports: ", cudaGetErrorString(error));
  return count > 0 ? "" : "CUDA finds no GPU";
}

std::unique_ptr<Device> OpenCuda() { return std::make_unique<CudaDevice>(); }

}  // namespace trainbench::worker::libtorch
