#pragma once

#include "agent/worker/engines/libtorch/gpu/block.h"
#include "agent/worker/kernels/update_rule.h"

namespace trainbench::worker::libtorch::gpu {

// Clips and updates many weights. ATen's fused optimizers give a block 65,536 values, which leaves
// most of a GPU idle on a small model, and they write the clipped gradients back.
struct Update {
  static constexpr int kBlockValues = 2048;
  static constexpr int kMostParts = 64;  // A kernel's arguments may take 4 KiB.
  static constexpr int kAtOnce = 4;

  // One weight. The gradients may lie anywhere in a bucket, so no vectors can be loaded.
  struct Part {
    float* weights;
    const float* gradients;
    float *means, *squares;  // Each is null if the rule does not keep it.
    int64_t count;
    int first_block;
    float kept;  // See UpdateRule.
  };

  TRAINBENCH_ANYWHERE void operator()(const Block& block) const {
    if (skip && *skip != 0) return;
    int found = 0;
    for (int gap = kMostParts / 2; gap > 0; gap /= 2) {
      if (found + gap < part_count && parts[found + gap].first_block <= block.index) found += gap;
    }
    const Part part = parts[found];
    const int64_t first = (block.index - part.first_block) * kBlockValues;
    const int64_t end = first + kBlockValues < part.count ? first + kBlockValues : part.count;
    const bool adam = rule.algorithm == model::Algorithm::kAdam;
    const float scale = divisor ? 1 / *divisor : 1;
    const float rate = adam ? rule.rate / -expm1f(*steps * log_beta1) : rule.rate;
    const float root_scale = adam ? 1 / sqrtf(-expm1f(*steps * log_beta2)) : 1;
    for (int64_t start = first + block.thread; start < end; start += kAtOnce * block.threads) {
      // All loads come first, since the compiler may not move one above a store.
      float weights[kAtOnce], gradients[kAtOnce], means[kAtOnce], squares[kAtOnce];
      for (int i = 0; i < kAtOnce; ++i) {
        const int64_t at = start + i * block.threads < end ? start + i * block.threads : start;
        weights[i] = part.weights[at];
        gradients[i] = part.gradients[at];
        means[i] = part.means ? part.means[at] : 0;
        squares[i] = part.squares ? part.squares[at] : 0;
      }
      for (int i = 0; i < kAtOnce; ++i) {
        const int64_t at = start + i * block.threads;
        if (at >= end) break;
        const float gradient = scale * gradients[i];
        float root = 1;
        if (part.squares) {
          squares[i] = rule.square_decay * squares[i] + rule.square_share * gradient * gradient;
          part.squares[at] = squares[i];
          root = sqrtf(squares[i]) * root_scale + rule.epsilon;
        }
        // Adam averages before it divides, and RMSProp after.
        const float mean =
            rule.mean_decay * means[i] + rule.mean_share * (adam ? gradient : gradient / root);
        if (part.means) part.means[at] = mean;
        part.weights[at] = part.kept * weights[i] - rate * (adam ? mean / root : mean);
      }
    }
  }

  // It has none of Adam's corrections, since only the device knows the step of a replay.
  UpdateRule rule;
  float log_beta1, log_beta2;
  const float* steps;
  const float *divisor, *skip;  // These are optional.
  int part_count;
  Part parts[kMostParts];
};

}  // namespace trainbench::worker::libtorch::gpu
