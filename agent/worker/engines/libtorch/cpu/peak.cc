#include "agent/worker/engines/libtorch/cpu/peak.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>

#include <algorithm>
#include <ctime>
#include <functional>

#include "agent/worker/engines/libtorch/cpu/processor.h"

namespace trainbench::worker::libtorch {
namespace {

// LibTorch declares these operators in no header.
c10::IValue CallOneDnn(const char* name, std::vector<c10::IValue> stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
  return stack.front();
}

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// One way to multiply two matrices.
struct Method {
  Tensor left;
  Tensor right;
  std::function<Tensor(const Tensor& left, const Tensor& right)> multiply;
  std::vector<double> rates;  // Of all threads together, one for each step.

  int64_t Flops() const { return 2 * left.numel() * right.size(1); }
};

// The right factor is one panel, which stays in the fastest cache.
Tensor MultiplyWithKernel(const Tensor& left, const Tensor& right) {
  Tensor product = left.new_empty({left.size(0), right.size(1)});
  const Segment whole{.depth = left.size(1)};
  CpuKernels().multiply({.rows = left.size(0),
                         .columns = right.size(1),
                         .segments = {&whole, 1},
                         .a = left.data_ptr<float>(),
                         .a_row = left.size(1),
                         .a_step = 1,
                         .b = right.data_ptr<float>(),
                         .b_step = right.size(1),
                         .c = product.data_ptr<float>(),
                         .c_row = right.size(1)});
  return product;
}

class CpuPeak : public Ceiling {
 public:
  explicit CpuPeak(const Spec& spec) : threads_(std::max<int>(1, spec.threads)) {
    constexpr int64_t kRows = 384, kWidth = 768;
    at::set_num_threads(1);
    // A processor emulates a type that it lacks with its fp32 instructions.
    const bool low = LowType(spec) && ProcessorComputes(spec.precision);
    const auto random = [type = low ? *LowType(spec) : at::kFloat](int64_t rows, int64_t columns) {
      return at::randn({rows, columns}, type);
    };
    const Tensor left = random(kRows, kWidth), right = random(kWidth, kWidth);
    methods_.push_back(
        {left, right, [](const Tensor& a, const Tensor& b) { return at::mm(a, b); }});
    if (PackedMatrix::Has(left.scalar_type())) {
      methods_.push_back(
          {left, right, [packed = PackedMatrix(right, kRows)](const Tensor& a, const Tensor&) {
             return packed.MultiplyFromLeft(a);
           }});
    }
    if (!low) {
      methods_.push_back({random(kRows, kMostDepth / 2), random(kMostDepth / 2, CpuKernels().panel),
                          MultiplyWithKernel});
    }
  }

  int64_t Amount() const override {
    int64_t flops = 0;
    for (const Method& method : methods_) flops += threads_ * Repeats(method) * method.Flops();
    return flops;
  }

  std::optional<double> OwnRate() const override {
    double best = 0;
    for (const Method& method : methods_) {
      std::vector<double> rates = method.rates;
      std::ranges::sort(rates);
      // Disturbances mostly slow a step, but the very fastest may be an error of the clock.
      best = std::max(best, rates.at(rates.size() * 9 / 10));
    }
    return best;
  }

  std::vector<std::string> Describe(Started& /*started*/) const override { return {}; }

  bool Check() override {
    return std::ranges::all_of(methods_, [](const Method& it) {
      const Tensor wanted = it.left.to(at::kDouble).mv(it.right.sum(1, false, at::kDouble));
      const Tensor sums = it.multiply(it.left, it.right).sum(1, false, at::kDouble);
      const double share = it.left.scalar_type() == at::kFloat ? 1e-4 : 5e-2;
      return sums.sub(wanted).abs().max().item<double>() <= share * it.left.size(1);
    });
  }

  // A thread's own clock stands still while another process has its core.
  void Step() override {
    for (Method& method : methods_) {
      double rate = 0;
#pragma omp parallel for num_threads(threads_) reduction(+ : rate)
      for (int thread = 0; thread < threads_; ++thread) {
        at::init_num_threads();
        const double start = ThreadSeconds();
        for (int64_t i = 0; i < Repeats(method); ++i) method.multiply(method.left, method.right);
        rate += Repeats(method) * method.Flops() / (ThreadSeconds() - start);
      }
      method.rates.push_back(rate);
    }
  }
  void Wait() override {}

 private:
  static int64_t Repeats(const Method& method) { return 1'000'000'000 / method.Flops(); }

  int threads_;
  std::vector<Method> methods_;
};

}  // namespace

bool PackedMatrix::Has(at::ScalarType type) {
  if (!at::hasMKL() || !at::hasMKLDNN()) return false;
  return type == at::kFloat || CallOneDnn(type == at::kHalf ? "mkldnn::_is_mkldnn_fp16_supported"
                                                            : "mkldnn::_is_mkldnn_bf16_supported",
                                          {})
                                   .toBool();
}

PackedMatrix::PackedMatrix(const Tensor& right, int64_t rows)
    : packed_(
          CallOneDnn("mkldnn::_reorder_linear_weight", {right.t().contiguous(), rows}).toTensor()) {
}

Tensor PackedMatrix::MultiplyFromLeft(const Tensor& left) const {
  return CallOneDnn("mkldnn::_linear_pointwise", {left, packed_, /*bias*/ c10::IValue(), "none",
                                                  c10::List<std::optional<at::Scalar>>(), ""})
      .toTensor();
}

std::unique_ptr<Ceiling> MakeCpuPeak(const Spec& spec) { return std::make_unique<CpuPeak>(spec); }

}  // namespace trainbench::worker::libtorch
