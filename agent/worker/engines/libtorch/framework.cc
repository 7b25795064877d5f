#include "agent/worker/engines/libtorch/framework.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <malloc.h>
#include <torch/version.h>

#include "agent/worker/engines/libtorch/ceilings.h"
#include "agent/worker/engines/libtorch/collectives.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"
#include "agent/worker/engines/libtorch/engine.h"
#include "agent/worker/engines/libtorch/errors.h"
#include "agent/worker/engines/libtorch/rehearsal.h"
#include "agent/worker/engines/libtorch/sparse_engine.h"
#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

std::string Version() { return Concat("LibTorch ", TORCH_VERSION); }

class LibTorch : public Framework {
 public:
  explicit LibTorch(const Spec& spec) : spec_(spec) {
    if (spec.test.processor) PretendProcessor(*spec.test.processor);
    if (spec.OnCuda() && !spec.test.rehearsal) {
      const std::string problem = CudaProblem();
      if (!problem.empty()) throw Failure("unsupported", "cannot use a GPU: " + problem, "");
    }
    if (spec.threads > 0) at::set_num_threads(spec.threads);
    if (spec.tuned) {  // Otherwise every step maps its activations, and faults them in, again.
      mallopt(M_MMAP_MAX, 0);
      mallopt(M_TRIM_THRESHOLD, -1);
    }
    if (!spec.OnCuda()) return;
    at::Context& context = at::globalContext();
    context.setAllowTF32CuDNN(spec.precision != "ieee");
    context.setAllowTF32CuBLAS(spec.precision == "tf32");
    // Tests of agreement need kernels that repeat their results.
    const bool repeatable = !spec.test.directory.empty();
    context.setBenchmarkCuDNN(spec.tuned && !repeatable);
    context.setDeterministicCuDNN(repeatable);
  }

  void Describe(Started& started) const override {
    started.framework_version = Version();
    started.environment["threads"] = Concat(at::get_num_threads());
    if (spec_.tuned) started.optimisations.emplace_back("freed memory kept in the heap");
    if (spec_.OnCuda()) {
      const at::Context& context = at::globalContext();
      started.environment["cudnn_tf32"] = spec_.precision != "ieee" ? "allowed" : "forbidden";
      started.environment["cublas_tf32"] = spec_.precision == "tf32" ? "allowed" : "forbidden";
      if (context.benchmarkCuDNN()) started.optimisations.emplace_back("cuDNN autotuning");
    }
    if (device_) device_->Describe(started);
    if (ranks_) ranks_->Describe(started);
  }

  Group& Join() override { return *(ranks_ = JoinRanks(spec_)); }
  void Connect() override { ranks_->Connect(OpenedDevice().Where()); }
  void Leave() override { ranks_->Leave(); }

  std::unique_ptr<Engine> Build(const Job& job) override {
    Device& device = OpenedDevice();
    if (job.trial) {
      spare_ = at::empty({SpareBytes(job, *device.TotalBytes())},
                         at::TensorOptions(device.Where()).dtype(at::kByte));
    }
    if (job.model.data.kind == model::DataKind::kSparse) return MakeSparseEngine(job, device);
    return MakeEngine(job, device, ranks_.get());
  }

  std::unique_ptr<Collective> BuildCollective(const std::string& operation,
                                              int64_t elements) override {
    return MakeCollective(spec_, OpenedDevice(), *ranks_, operation, elements);
  }

  std::unique_ptr<Ceiling> BuildCeiling(const std::string& kind) override {
    return MakeCeiling(spec_, OpenedDevice(), kind);
  }

  Failure Explain(const std::exception& error) const override {
    return ExplainError(error, spec_, device_.get());
  }

 private:
  Device& OpenedDevice() {
    if (!device_) {
      device_ = !spec_.OnCuda()        ? std::make_unique<Device>()
                : spec_.test.rehearsal ? OpenRehearsal(*spec_.test.rehearsal)
                                       : OpenCuda();
    }
    return *device_;
  }

  const Spec& spec_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Ranks> ranks_;
  Tensor spare_;
};

}  // namespace

WorkerInfo Describe() {
  WorkerInfo info{Version(), {}, {"cpu"}, CudaProblem(), Backends()};
  if (info.cuda_problem.empty()) info.devices.emplace_back("cuda");
  return info;
}

std::unique_ptr<Framework> Open(const Spec& spec) { return std::make_unique<LibTorch>(spec); }

}  // namespace trainbench::worker::libtorch
