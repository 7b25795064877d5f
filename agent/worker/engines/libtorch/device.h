#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/worker/engine.h"
#include "agent/worker/engines/libtorch/tensors.h"

namespace trainbench::worker::libtorch {

namespace gpu {
struct Kernel;
}

// Copies host tensors into the targets that it was made for, after the work queued so far has read
// those and before later work does. When it returns, the host tensors may be overwritten.
using Uploader = std::function<void(const Tensors& from)>;

// Measures when the device passes certain places of a captured step.
class Timeline {
 public:
  virtual ~Timeline() = default;
  // Adds a place, during the capture.
  virtual void Mark() = 0;
  // The seconds from each place to the next in the latest replay, which must be done.
  virtual std::vector<double> Gaps() const = 0;
};

// The CPU, and all that a GPU does differently. Code that uses it is the same for both, and asks it
// and never a tensor which one it is on.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device Where() const { return at::kCPU; }
  virtual bool IsCpu() const { return true; }
  // Whether the hardware has instructions for tf32, bf16 or fp16.
  virtual bool Computes(Precision precision) const;
  virtual void Describe(Started& started) const;

  virtual void Wait() {}
  virtual std::unique_ptr<WaitCounter> CountWaits() { return nullptr; }

  // Whether a step can be captured that exchanges over this backend, or with "" over none.
  virtual bool Captures(const std::string& /*backend*/) const { return false; }
  // Returns a function that queues what `step` queues. A GPU records `step` as a graph without
  // running it, so it must do the same every time and never wait for the device. Graphs that live
  // together share their memory: what one leaves in it lasts only until another runs.
  virtual std::function<void()> Capture(std::function<void()> step) { return step; }
  // Runs `action`, which changes the random generator's state, at this place of a step. CUDA's
  // generator then lets a graph's replays follow by itself.
  virtual void ChangeRandomState(const std::function<void()>& action) { action(); }
  // Call it only on a device that captures.
  virtual std::unique_ptr<Timeline> MakeTimeline() { return nullptr; }

  // Whether it runs the kernels of gpu/. Only then may the next two be called.
  virtual bool HasKernels() const { return false; }
  // Queues the kernel. `passing` are the tensors that it uses and that may not outlive the step.
  virtual void Launch(const gpu::Kernel& /*kernel*/, const Tensors& /*passing*/) {}
  // Writes or adds a' * b to the sum. All are contiguous; the factors are bf16, and the sum floats.
  virtual void SumOuterProducts(const Tensor& a, const Tensor& b, bool adds, const Tensor& sum);

  // Uninitialised host memory from which a copy can join the device's queue.
  virtual Tensor HostBufferLike(const Tensor& like);
  // Queues a copy from the host, and does not wait for the device. `from` may then be overwritten.
  void Send(const Tensor& from, const Tensor& to);
  virtual Uploader MakeUploader(Tensors targets);

  // These concern the device's own memory, which a CPU does not have.
  virtual std::optional<uint64_t> TotalBytes() const { return std::nullopt; }
  virtual std::optional<uint64_t> PeakBytes() const { return std::nullopt; }
  // Whether an allocation has failed since ResetPeak(). cuDNN hides that behind other errors.
  virtual bool RanOutOfMemory() const { return false; }
  virtual void ResetPeak() {}
};

// Returns the device if the run uses the kernels of gpu/ on it, and otherwise null.
Device* GpuWithKernels(const Spec& spec, Device& device);

// Returns why CUDA does not work here, or "" if it does. It takes nothing of a GPU.
std::string CudaProblem();
// Call it only if there is no problem, and never in a CPU run, since it touches the driver.
std::unique_ptr<Device> OpenCuda();
// Opens a CPU for tests that takes the GPU's path, and fails where a GPU would.
std::unique_ptr<Device> OpenRehearsal(const Rehearsal& settings);

}  // namespace trainbench::worker::libtorch
