#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <malloc.h>
#include <torch/version.h>

#include <algorithm>

#include "agent/worker/engines/engines.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"
#include "agent/worker/engines/libtorch/parts.h"
#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

std::string Version() { return Concat("LibTorch ", TORCH_VERSION); }

std::unique_ptr<Device> OpenDevice(const Spec& spec) {
  switch (spec.device) {
    case run::Device::kCpu:
      return std::make_unique<Device>();
    case run::Device::kCuda:
      return spec.probe.rehearsal ? OpenRehearsal(*spec.probe.rehearsal) : OpenCuda();
    case run::Device::kTpu:
      break;
  }
  throw Failure(Reason::kUnsupported, Concat("LibTorch cannot use a ", TraitsOf(spec.device).label),
                "");
}

// Returns the message without its backtrace, and without the place in the source that Gloo gives.
std::string Gist(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = own ? own->what_without_backtrace() : error.what();
  text = text.substr(0, text.find("\nException raised from"));
  if (text.starts_with("[/")) text.remove_prefix(text.find(']') + 1);
  std::string gist(Trim(text.substr(0, 600)));
  std::ranges::replace(gist, '\n', ' ');
  return gist;
}

std::string AdviceOnMemory(const Spec& spec) {
  if (spec.model.empty()) return spec.collective ? "use smaller messages" : "";
  std::string advice = "use a smaller --batch or model, or --batch max";
  if (spec.OnGpu() && spec.Tuned() && spec.graph) {
    advice += "; or --no-graph, since a graph keeps its memory from the test";
  }
  return advice;
}

// It goes by the text, since the libraries below LibTorch report most faults as plain errors.
// `device` is null if it was never opened.
Failure ExplainError(const std::exception& error, const Spec& spec, const Device* device) {
  const std::string gist = Gist(error), text = Lowercase(gist);
  const auto mentions = [&](std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string::npos; });
  };
  if (mentions({"can't allocate memory", "bad_alloc"})) {
    return {Reason::kOutOfMemory, "the host's memory ran out", AdviceOnMemory(spec)};
  }
  if (mentions({"out of memory", "status_alloc_failed"})) {
    return OnDevice({Reason::kOutOfMemory, "the GPU's memory ran out", AdviceOnMemory(spec)});
  }
  if (spec.rendezvous) {
    if (mentions({"timed out", "timeout"})) return {Reason::kTimeout, gist, "", /*is_echo=*/true};
    const bool link_broke = mentions(
        {"connection", "broken pipe", "failed to recv", "remote process", "connectfullmesh"});
    // NCCL's texts speak of sockets whatever the fault was.
    if (!link_broke && mentions({"nccl error", "ncclsystemerror", "ncclinternalerror"})) {
      return {Reason::kNcclError, gist,
              "check that `ulimit -l` is unlimited and /dev/shm has room on that node, and see "
              "NCCL's warnings in `trainbench logs`"};
    }
    if (link_broke || mentions({"socket"})) return {Reason::kPeerLost, gist, "", /*is_echo=*/true};
  }
  if (device && device->RanOutOfMemory()) {
    return OnDevice({Reason::kOutOfMemory, "the GPU's memory ran out (and then: " + gist + ")",
                     AdviceOnMemory(spec)});
  }
  if (mentions({"invalid configuration argument", "illegal memory access", "32bitindex",
                "integer out of range"})) {
    return {Reason::kEngineError, gist,
            "the batch may be more than CUDA's kernels can index: use a smaller --batch, or "
            "--batch max"};
  }
  if (mentions({"busy or unavailable"})) {
    return {Reason::kGpuBusy, "another process holds the GPU in exclusive mode",
            "see nvidia-smi on that node"};
  }
  return {Reason::kEngineError, gist, ""};
}

class LibTorch : public Framework {
 public:
  explicit LibTorch(const Spec& spec) : spec_(spec) {
    if (spec.probe.processor) PretendProcessor(*spec.probe.processor);
    if (spec.OnGpu() && !spec.probe.rehearsal) {
      const std::string problem = CudaProblem();
      if (!problem.empty()) throw Failure(Reason::kUnsupported, "cannot use a GPU: " + problem, "");
    }
    if (spec.threads > 0) at::set_num_threads(spec.threads);
    if (spec.Tuned()) {  // Otherwise every step maps its activations, and faults them in, again.
      mallopt(M_MMAP_MAX, 0);
      mallopt(M_TRIM_THRESHOLD, -1);
    }
    if (!spec.OnGpu()) return;
    at::Context& context = at::globalContext();
    context.setAllowTF32CuDNN(spec.precision != Precision::kIeee);
    context.setAllowTF32CuBLAS(spec.precision == Precision::kTf32);
    context.setBenchmarkCuDNN(spec.Tuned());
  }

  void Describe(Started& started) const override {
    started.framework_version = Version();
    started.environment["threads"] = Concat(at::get_num_threads());
    if (spec_.Tuned()) started.optimisations.emplace_back("freed memory kept in the heap");
    if (spec_.OnGpu()) {
      started.environment["cudnn_tf32"] =
          spec_.precision != Precision::kIeee ? "allowed" : "forbidden";
      started.environment["cublas_tf32"] =
          spec_.precision == Precision::kTf32 ? "allowed" : "forbidden";
      if (at::globalContext().benchmarkCuDNN())
        started.optimisations.emplace_back("cuDNN autotuning");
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
    if (!device_) device_ = OpenDevice(spec_);
    return *device_;
  }

  const Spec& spec_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Ranks> ranks_;
  Tensor spare_;
};

}  // namespace

WorkerInfo Describe() {
  WorkerInfo info{Version(), {}, {Name(run::Device::kCpu)}, CudaProblem(), Backends()};
  if (info.cuda_problem.empty()) info.devices.emplace_back(Name(run::Device::kCuda));
  return info;
}

std::unique_ptr<Framework> Open(const Spec& spec) { return std::make_unique<LibTorch>(spec); }

}  // namespace trainbench::worker::libtorch
