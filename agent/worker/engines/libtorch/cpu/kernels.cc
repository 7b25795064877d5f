#include "agent/worker/engines/libtorch/cpu/kernels.h"

#include <ATen/Parallel.h>

#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {

bool HasCpuKernels(const LayerOptions& options) {
  return options.tuned && options.on_cpu && options.weights.dtype() == at::kFloat &&
         options.low_type != at::kHalf && FusedKernelsPay();
}

bool HasOwnProducts(const LayerOptions& options) {
  return HasCpuKernels(options) && OwnProductsPay(options.language_model);
}

Team CpuTeam() {
  const int threads = at::get_num_threads();
  return {CpuKernels(), threads, [threads](const Team::Work& work) {
            at::parallel_for(0, threads, 1, [&](int64_t thread, int64_t end) {
              for (; thread < end; ++thread) work(thread);
            });
          }};
}

Tensor ChannelsLast(const Tensor& images) { return images.permute({0, 2, 3, 1}).contiguous(); }
Tensor ChannelsFirst(const Tensor& images) { return images.permute({0, 3, 1, 2}); }

}  // namespace trainbench::worker::libtorch
