#include "agent/worker/engines/libtorch/device.h"

#include <ATen/Version.h>
#include <ATen/ops/empty.h>

#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {

bool Device::Computes(Precision precision) const { return ProcessorComputes(precision); }

void Device::Describe(Started& started) const {
  started.environment["cpu_capability"] = at::get_cpu_capability();
  started.environment["blas"] = at::get_mkl_version();
  started.environment["onednn"] = at::get_mkldnn_version();
}

Tensor Device::HostBufferLike(const Tensor& like) {
  return at::empty(like.sizes(), like.scalar_type());
}

void Device::Send(const Tensor& from, const Tensor& to) {
  to.copy_(IsCpu() ? from : HostBufferLike(from).copy_(from), /*non_blocking=*/true);
}

Uploader Device::MakeUploader(Tensors targets) {
  return [targets = std::move(targets)](const Tensors& from) {
    for (size_t i = 0; i < targets.size(); ++i) targets[i].copy_(from[i], /*non_blocking=*/true);
  };
}

void Device::SumOuterProducts(const Tensor& a, const Tensor& b, bool adds, const Tensor& sum) {
  sum.addmm_(a.t().to(at::kFloat), b.to(at::kFloat), /*beta=*/adds ? 1 : 0);
}

Device* GpuWithKernels(const Spec& spec, Device& device) {
  return spec.Tuned() && !spec.probe.double_precision && device.HasKernels() ? &device : nullptr;
}

}  // namespace trainbench::worker::libtorch
