#include "agent/worker/engines/libtorch/framework.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <malloc.h>
#include <torch/version.h>

#include <algorithm>

#include "agent/worker/engines/libtorch/ceilings.h"
#include "agent/worker/engines/libtorch/collectives.h"
#include "agent/worker/engines/libtorch/engine.h"
#include "agent/worker/engines/libtorch/sparse_engine.h"
#include "common/core/text.h"

namespace trainbench::worker::libtorch {
namespace {

std::string Version() { return Concat("LibTorch ", TORCH_VERSION); }

bool Mentions(const std::string& text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(
      phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string::npos; });
}

// Without the backtrace, and without the place in the source that Gloo puts first.
std::string Gist(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  std::string_view text = own ? own->what_without_backtrace() : error.what();
  text = text.substr(0, text.find("\nException raised from"));
  if (text.starts_with("[/")) text.remove_prefix(text.find(']') + 1);
  std::string gist(Trim(text.substr(0, 600)));
  std::ranges::replace(gist, '\n', ' ');
  return gist;
}

std::unique_ptr<Device> OpenDevice(const Spec& spec) {
  if (!spec.OnCuda()) return std::make_unique<Device>();
  if (const std::string problem = CudaProblem(); !problem.empty()) {
    throw Failure("unsupported", "cannot use a GPU: " + problem, "");
  }
  return OpenCuda();
}

class LibTorch : public Framework {
 public:
  explicit LibTorch(const Spec& spec) : spec_(spec), device_(OpenDevice(spec)) {
    if (spec.threads > 0) at::set_num_threads(spec.threads);
    if (spec.tuned) {  // Otherwise every step maps its activations, and faults them in, again.
      mallopt(M_MMAP_MAX, 0);
      mallopt(M_TRIM_THRESHOLD, -1);
    }
    if (device_->IsCpu()) return;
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
    if (!device_->IsCpu()) {
      const at::Context& context = at::globalContext();
      started.environment["cudnn_tf32"] = spec_.precision != "ieee" ? "allowed" : "forbidden";
      started.environment["cublas_tf32"] = spec_.precision == "tf32" ? "allowed" : "forbidden";
      if (context.benchmarkCuDNN()) started.optimisations.emplace_back("cuDNN autotuning");
    }
    device_->Describe(started);
    if (ranks_) ranks_->Describe(started);
  }

  Group& Join() override { return *(ranks_ = JoinRanks(spec_, device_->Where())); }
  void Connect() override { ranks_->Connect(); }
  void Leave() override { ranks_->Leave(); }

  std::unique_ptr<Engine> Build(const Job& job) override {
    device_->ReleaseCache();  // What an earlier trial left must not shape this engine's memory.
    if (job.model.data.kind == model::DataKind::kSparse) return MakeSparseEngine(job, *device_);
    return MakeEngine(job, *device_, job.trial ? nullptr : ranks_.get());
  }

  std::unique_ptr<Collective> BuildCollective(const std::string& operation,
                                              int64_t elements) override {
    return MakeCollective(spec_, *device_, *ranks_, operation, elements);
  }

  std::unique_ptr<Ceiling> BuildCeiling(const std::string& kind) override {
    return MakeCeiling(spec_, *device_, kind);
  }

  // Types do not tell: autograd and the Reducer rethrow what they catch as plain errors.
  Failure Explain(const std::exception& error) const override {
    const std::string gist = Gist(error), text = Lowercase(gist);
    const char* const smaller = "use a smaller --batch or model, or --batch max";
    if (Mentions(text, {"can't allocate memory", "bad_alloc"})) {
      return {"out_of_memory", "the host's memory ran out", smaller};
    }
    if (Mentions(text, {"out of memory", "status_alloc_failed"})) {
      return {"out_of_memory", "the GPU's memory ran out", smaller};
    }
    if (spec_.rendezvous && Mentions(text, {"timed out", "timeout"})) {
      return {"timeout", gist, "", /*is_echo=*/true};
    }
    if (spec_.rendezvous && Mentions(text, {"connection", "broken pipe", "socket", "failed to recv",
                                            "remote process", "connectfullmesh"})) {
      return {"peer_lost", gist, "", /*is_echo=*/true};
    }
    return {"engine_error", gist, ""};
  }

 private:
  const Spec& spec_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Ranks> ranks_;
};

}  // namespace

WorkerInfo Describe() {
  WorkerInfo info{Version(), {}, {"cpu"}, CudaProblem(), Backends()};
  if (info.cuda_problem.empty()) info.devices.emplace_back("cuda");
  return info;
}

std::unique_ptr<Framework> Open(const Spec& spec) { return std::make_unique<LibTorch>(spec); }

}  // namespace trainbench::worker::libtorch
