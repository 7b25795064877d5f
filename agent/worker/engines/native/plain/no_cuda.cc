#include "agent/worker/engines/native/plain/backend.h"
#include "agent/worker/failure.h"

namespace trainbench::worker::native {

std::unique_ptr<Backend> MakeCudaBackend(bool /*allow_tf32*/) {
  throw Failure(Reason::kUnsupported, "this build of the engine native has no CUDA",
                "use --device cpu, or build the worker where there is nvcc");
}

}  // namespace trainbench::worker::native
