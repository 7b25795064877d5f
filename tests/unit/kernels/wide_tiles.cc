// Compiles the kernels with the tiles, panels and strips of AVX-512, but for the vectors that every
// processor has. So any machine can test those shapes.
#define TRAINBENCH_TILE_LANES 16
#include "agent/worker/kernels/table-inl.h"

namespace trainbench::worker {

Kernels KernelsWithWideTiles() {
  Kernels kernels = HWY_NAMESPACE::Table();
  kernels.name = "WideTiles";
  return kernels;
}

}  // namespace trainbench::worker
