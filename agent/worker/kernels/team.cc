#include "agent/worker/kernels/team.h"

#include <algorithm>
#include <limits>

namespace trainbench::worker {
namespace {

// Less work than this takes longer to share than to do.
constexpr int64_t kLeastValues = 1 << 14, kLeastProducts = 1 << 18;

void MultiplyPart(const Kernels& kernels, const Multiplication& it, const ProductPart& part) {
  thread_local const Floats scratch(kProductScratch);
  if (part.rows.Count() > 0 && part.columns.Count() > 0)
    kernels.multiply_part(it, part, scratch.Data());
}

// Into how many parts each dimension of a product is cut.
struct Grid {
  int64_t rows = 1, columns = 1, depth = 1;
};

// Each thread packs its own part of both factors, so the parts should be about square. Cutting the
// depth costs a sum for each part, which pays only where the result is small.
Grid ChooseGrid(const Multiplication& it, int64_t threads, int64_t panel) {
  constexpr int64_t kMostSums = 1 << 20;
  const bool may_cut_depth = !it.c.runs && it.rows * it.columns * threads <= kMostSums;
  Grid best;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t depths = 1; depths <= (may_cut_depth ? threads : 1); ++depths) {
    for (int64_t rows = 1; rows * depths <= threads; ++rows) {
      const Grid grid{rows, threads / depths / rows, depths};
      const double m = DivideUp(it.rows, grid.rows),
                   k = DivideUp(it.depth, grid.depth) / (it.bf16 ? 2.0 : 1);
      const double n =
          std::min(Padded(it.columns), DivideUp(it.columns, grid.columns * panel) * panel);
      // The unit is about a cycle.
      const double cost = m * n * k / 32 + (m + n) * k / 2 + (depths > 1 ? m * n + 4000 : 0);
      if (cost >= least) continue;
      least = cost;
      best = grid;
    }
  }
  return best;
}

}  // namespace

void Team::Split(int64_t count, int64_t size, const std::function<void(Range, int)>& work) const {
  if (count * size < kLeastValues) return work({0, count}, 0);
  run([&](int thread) {
    if (const Range part = PartOf(count, thread, threads); part.Count() > 0) work(part, thread);
  });
}

void Team::SplitAndSum(int64_t count, int64_t size, std::span<float> sums,
                       const std::function<void(Range, int, float*)>& work) const {
  thread_local Floats kept;
  const int64_t pitch = Padded(std::ssize(sums));
  kept.Reserve(threads * pitch);
  float* const all = kept.Data();
  std::fill_n(all, threads * pitch, 0.0F);
  Split(count, size, [&](Range part, int thread) { work(part, thread, all + thread * pitch); });
  kernels.add_rows(all, {threads, std::ssize(sums), pitch}, sums.data());
}

void Team::Multiply(const Multiplication& it) const {
  if (it.rows * it.columns * std::max<int64_t>(it.depth, kLine) < kLeastProducts)
    return MultiplyAlone(kernels, it);
  const Grid grid = ChooseGrid(it, threads, kernels.panel);
  const int64_t size = it.rows * it.columns;
  thread_local Floats kept;
  if (grid.depth > 1) kept.Reserve(grid.depth * size);
  float* const sums = kept.Data();
  run([&](int thread) {
    const int64_t layer = thread / (grid.rows * grid.columns);
    if (layer >= grid.depth) return;
    Multiplication own = it;
    if (grid.depth > 1) {
      own.c = {sums + layer * size, it.columns};
      own.adds = false;
      if (layer > 0) own.bias = nullptr;
    }
    MultiplyPart(
        kernels, own,
        {PartOf(it.rows, thread % grid.rows, grid.rows),
         PartOf(it.columns, thread / grid.rows % grid.columns, grid.columns, kernels.panel),
         PartOf(it.depth, layer, grid.depth, 2)});
  });
  if (grid.depth == 1) return;
  Split(it.rows, grid.depth * it.columns, [&](Range rows, int /*thread*/) {
    for (int64_t row = rows.first; row < rows.end; ++row) {
      float* const sum = sums + row * it.columns;
      kernels.add_rows(sum + size, {grid.depth - 1, it.columns, size}, sum);
      const Reals result = it.c.values + row * it.c.pitch;
      kernels.sum(sum, it.adds ? result : Reals(), it.columns, result);
    }
  });
}

Team TeamOf(ThreadPool& pool, const Kernels& kernels) {
  return {kernels, pool.Size(), [&pool](const Team::Work& work) { pool.Run(work); }};
}

void MultiplyAlone(const Kernels& kernels, const Multiplication& it) {
  MultiplyPart(kernels, it, {{0, it.rows}, {0, it.columns}, {0, it.depth}});
}

}  // namespace trainbench::worker
