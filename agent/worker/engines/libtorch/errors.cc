#include "agent/worker/engines/libtorch/errors.h"

#include <algorithm>

#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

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

std::string AdviceOnMemory(const Spec& spec) {
  if (spec.model.empty()) return spec.collective ? "use smaller messages" : "";
  std::string advice = "use a smaller --batch or model, or --batch max";
  if (spec.OnCuda() && spec.tuned && spec.graph) {
    advice += "; or --no-graph, since a graph keeps its memory from the test";
  }
  return advice;
}

}  // namespace

// Types do not tell: the libraries below LibTorch report most faults as plain errors.
Failure ExplainError(const std::exception& error, const Spec& spec, const Device* device) {
  const std::string gist = Gist(error), text = Lowercase(gist);
  const auto mentions = [&](std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string::npos; });
  };
  if (mentions({"can't allocate memory", "bad_alloc"})) {
    return {"out_of_memory", "the host's memory ran out", AdviceOnMemory(spec)};
  }
  if (mentions({"out of memory", "status_alloc_failed"})) {
    return {"out_of_memory", "the GPU's memory ran out", AdviceOnMemory(spec)};
  }
  if (spec.rendezvous) {
    if (mentions({"timed out", "timeout"})) return {"timeout", gist, "", /*is_echo=*/true};
    const bool link_broke = mentions(
        {"connection", "broken pipe", "failed to recv", "remote process", "connectfullmesh"});
    // NCCL's texts speak of sockets whatever the fault was.
    if (!link_broke && mentions({"nccl error", "ncclsystemerror", "ncclinternalerror"})) {
      return {"nccl_error", gist,
              "check that `ulimit -l` is unlimited and /dev/shm has room on that node, and see "
              "NCCL's warnings in `trainbench logs`"};
    }
    if (link_broke || mentions({"socket"})) return {"peer_lost", gist, "", /*is_echo=*/true};
  }
  if (device && device->RanOutOfMemory()) {
    return {"out_of_memory", "the GPU's memory ran out (and then: " + gist + ")",
            AdviceOnMemory(spec)};
  }
  if (mentions({"invalid configuration argument", "illegal memory access", "32bitindex",
                "integer out of range"})) {
    return {"engine_error", gist,
            "the batch may be more than CUDA's kernels can index: use a smaller --batch, or "
            "--batch max"};
  }
  if (mentions({"busy or unavailable"})) {
    return {"gpu_busy", "another process holds the GPU in exclusive mode",
            "see nvidia-smi on that node"};
  }
  return {"engine_error", gist, ""};
}

}  // namespace trainbench::worker::libtorch
