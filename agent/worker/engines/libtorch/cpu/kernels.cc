// Compiled once for each TRAINBENCH_BITS, and for a newer processor than the rest. So it must not
// use a template or an inline function of the standard library: the linker might pick this copy
// for everyone.
#include "agent/worker/engines/libtorch/cpu/attention-inl.h"
#include "agent/worker/engines/libtorch/cpu/convolution-inl.h"
#include "agent/worker/engines/libtorch/cpu/dense-inl.h"
#include "agent/worker/engines/libtorch/cpu/recurrence-inl.h"

namespace trainbench::worker::libtorch {

const CpuKernels TRAINBENCH_KERNELS = {.convolve = Convolve,
                                       .conv_relu_pool = ConvReluPool,
                                       .unpool = Unpool,
                                       .add_weight_gradient = AddWeightGradient,
                                       .dense = Dense,
                                       .dense_backward = DenseBackward,
                                       .recur_tanh = RecurTanh,
                                       .recur_tanh_backward = RecurTanhBackward,
                                       .attend = Attend,
                                       .attend_backward = AttendBackward};

}  // namespace trainbench::worker::libtorch
