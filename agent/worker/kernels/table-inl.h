// Defines all kernels for the instruction set that is being compiled. The other -inl.h files are
// included only here, once for each set, and so have no guards or includes of their own.
#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "agent/worker/kernels/activations.h"
#include "agent/worker/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace trainbench::worker::HWY_NAMESPACE {
namespace {

// clang-format off: each file uses those before it.
#include "agent/worker/kernels/vectors-inl.h"
#include "agent/worker/kernels/reals-inl.h"
#include "agent/worker/kernels/tile-inl.h"
#include "agent/worker/kernels/activations-inl.h"
#include "agent/worker/kernels/streams-inl.h"
#include "agent/worker/kernels/rows-inl.h"
#include "agent/worker/kernels/products-inl.h"
#include "agent/worker/kernels/packing-inl.h"
#include "agent/worker/kernels/sums-inl.h"
#include "agent/worker/kernels/blocks-inl.h"
#include "agent/worker/kernels/convolution-inl.h"
#include "agent/worker/kernels/sequences-inl.h"
#include "agent/worker/kernels/attention-inl.h"
#include "agent/worker/kernels/language-inl.h"
// clang-format on

inline Kernels Table() {
  return {.name = hwy::TargetName(HWY_TARGET),
          .bits = 32 * kTileLanes,
          .bf16 = kMultipliesPairs,
          .panel = kPanel,
          .strip = kStrip,
          .multiply = Multiply,
          .multiply_part = MultiplyPart,
          .multiply_sparse = MultiplySparse<>,
          .transpose = Transpose,
          .activate = ActivateAll,
          .activate_backward = ActivateBackward,
          .add_scaled = AddScaled,
          .sum = Sum,
          .largest = Largest,
          .route = Route,
          .pool_windows = PoolWindows,
          .route_windows = RouteWindows,
          .add_rows = AddRows,
          .add_moments = AddMoments,
          .blend = BlendRows,
          .update = Update,
          .dot_rows = DotRows,
          .gather_rows = GatherRows,
          .scatter_rows = ScatterRows,
          .exponentiate = Exponentiate,
          .softmax_backward = SoftmaxBackward,
          .convolve = Convolve,
          .conv_relu_pool = ConvReluPool,
          .unpool = Unpool,
          .pair_up = PairUp,
          .add_weight_gradient = AddWeightGradient,
          .unfold = Unfold,
          .fold = Fold,
          .pack = Pack,
          .dense = Dense,
          .dense_backward = DenseBackward,
          .recur_tanh = RecurTanh,
          .recur_tanh_backward = RecurTanhBackward,
          .attend = Attend,
          .attend_backward = AttendBackward,
          .norm = Norm,
          .norm_backward = NormBackward,
          .rotate = Rotate,
          .gate = ApplyGate,
          .gate_backward = GateBackward,
          .cross_entropy = CrossEntropy};
}

}  // namespace
}  // namespace trainbench::worker::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
