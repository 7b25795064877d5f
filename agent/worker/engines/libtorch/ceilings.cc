#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>

#include "agent/worker/engines/libtorch/cpu/peak.h"
#include "agent/worker/engines/libtorch/cpu/processor.h"
#include "agent/worker/engines/libtorch/memtest.h"
#include "agent/worker/engines/libtorch/parts.h"
#include "agent/worker/precision.h"
#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

// The values are random, since constant ones draw less power and so flatter a GPU's clock.
class MatrixProduct : public Ceiling {
 public:
  MatrixProduct(const Spec& spec, Device& device, at::ScalarType type)
      : spec_(spec),
        device_(device),
        size_(!device.IsCpu()     ? 8192
              : spec.threads > 16 ? 4096
              : spec.threads > 2  ? 2048
                                  : 1024) {
    const auto options = at::TensorOptions(device.Where()).dtype(type);
    left_ = at::randn({size_, size_}, options);
    right_ = at::randn({size_, size_}, options);
    product_ = at::empty_like(left_);
    // In half precision ATen calls oneDNN too, but packs the right factor anew each time.
    if (device.IsCpu() && (LowType(spec) ? PackedMatrix::Has(type) : BlasLagsBehind()))
      for_onednn_.emplace(right_, size_);
  }

  int64_t Amount() const override { return 2 * size_ * size_ * size_; }

  std::vector<std::string> Describe(Started& started) const override {
    started.environment["matrix_size"] = Concat(size_);
    started.environment["matrix_library"] = for_onednn_ ? "oneDNN" : "BLAS";
    return DescribePrecision(spec_, device_.Computes(spec_.precision), /*recurrent=*/false,
                             started);
  }

  // Each row's sum, found without the product, shows a wrong element anywhere.
  bool Check() override {
    product_.zero_();
    Step();
    const Tensor wanted = left_.to(at::kDouble).mv(right_.sum(1, false, at::kDouble));
    const double error = product_.sum(1, false, at::kDouble).sub(wanted).abs().max().item<double>();
    const bool narrow = LowType(spec_) || spec_.precision == Precision::kTf32;
    return error <= (narrow ? 5e-2 : 1e-4) * size_;  // A sum's own size is about size_.
  }

  void Step() override {
    if (for_onednn_) {
      product_ = for_onednn_->MultiplyFromLeft(left_);
    } else {
      at::mm_out(product_, left_, right_);
    }
  }
  void Wait() override { device_.Wait(); }

 private:
  const Spec& spec_;
  Device& device_;
  int64_t size_;
  Tensor left_;
  Tensor right_;
  Tensor product_;
  std::optional<PackedMatrix> for_onednn_;  // It is there where oneDNN is the faster.
};

// The arrays are far larger than any cache, but within the memory that the rank may use.
int64_t ArrayElements(const Spec& spec) {
  const uint64_t wanted = spec.OnGpu() || spec.threads > 8 ? 512'000'000 : 128'000'000;
  const uint64_t allowed = spec.memory_limit_bytes > 0 ? spec.memory_limit_bytes / 8 : wanted;
  return std::max<uint64_t>(1, std::min(wanted, allowed) / 4'000'000) * 1'000'000;
}

// STREAM's triad within the device, or a copy to it from pinned host memory.
class Movement : public Ceiling {
 public:
  Movement(const Spec& spec, Device& device, bool from_host)
      : device_(device),
        from_host_(from_host),
        result_(at::empty({ArrayElements(spec)}, device.Where())) {
    first_ = from_host ? device.HostBufferLike(result_) : at::empty_like(result_);
    first_.fill_(1);
    if (!from_host) second_ = at::empty_like(first_).fill_(2);
  }

  int64_t Amount() const override { return (from_host_ ? 1 : 3) * first_.nbytes(); }

  std::vector<std::string> Describe(Started& started) const override {
    started.environment["array_bytes"] = Concat(first_.nbytes());
    return {};
  }

  bool Check() override {
    result_.zero_();
    Step();
    const double wanted = from_host_ ? 1 : 7;
    return result_.min().item<double>() == wanted && result_.max().item<double>() == wanted;
  }

  void Step() override {
    if (from_host_) {
      result_.copy_(first_, /*non_blocking=*/true);
    } else {
      at::add_out(result_, first_, second_, 3);
    }
  }
  void Wait() override { device_.Wait(); }

 private:
  Device& device_;
  bool from_host_;
  Tensor first_;
  Tensor second_;
  Tensor result_;
};

}  // namespace

std::unique_ptr<Ceiling> MakeCeiling(const Spec& spec, Device& device, const std::string& kind) {
  const at::ScalarType asked = LowType(spec).value_or(at::kFloat);
  if (kind == "matmul") return std::make_unique<MatrixProduct>(spec, device, asked);
  if (kind == "memtest") return MakeMemoryTest(spec, device);
  if (kind == "peak") {
    if (device.IsCpu()) return MakeCpuPeak(spec);
    // A GPU emulates a type that it lacks with its fp32 instructions.
    return std::make_unique<MatrixProduct>(spec, device,
                                           device.Computes(spec.precision) ? asked : at::kFloat);
  }
  if (kind == "transfer" && device.IsCpu()) {
    throw Failure(Reason::kUnsupported, "transfer copies to a GPU", "use --device cuda");
  }
  return std::make_unique<Movement>(spec, device, kind == "transfer");
}

}  // namespace trainbench::worker::libtorch
