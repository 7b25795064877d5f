#include "agent/worker/engines/libtorch/memtest.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/add.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ne.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/sub.h>

#include "common/base/text.h"

namespace trainbench::worker::libtorch {
namespace {

constexpr int64_t kWordBytes = 8;

// Word number n holds n * kStride + a start that differs with each step. The stride is odd, so no
// two words are equal, and a write that goes to the wrong address shows.
constexpr uint64_t kStride = 0x9E37'79B9'7F4A'7C15, kStartStride = 0xD1B5'4A32'D192'ED03;

class MemoryTest : public Ceiling {
 public:
  MemoryTest(const Spec& spec, Device& device)
      : device_(device),
        total_bytes_(*device.TotalBytes()),
        part_words_(std::clamp<int64_t>(total_bytes_ / 128, kWordBytes, 64 << 20) / kWordBytes),
        stuck_bits_(spec.probe.Given("stuck_bits")) {
    const auto words = at::TensorOptions(device.Where()).dtype(at::kLong);
    ramp_ = at::arange(part_words_, words).mul_(static_cast<int64_t>(kStride));
    inverse_ramp_ = ramp_.bitwise_not();
    difference_ = at::empty_like(ramp_);
    differs_ = at::empty({part_words_}, words.dtype(at::kBool));
    TakeFreeMemory(words);
  }

  int64_t Amount() const override { return std::ssize(parts_) * part_words_ * kWordBytes; }

  std::vector<std::string> Describe(Started& /*started*/) const override {
    if (Amount() >= 0.8 * total_bytes_) return {};
    return {Concat("only ", FormatBytes(Amount()), " of the GPU's ", FormatBytes(total_bytes_),
                   " were free to be tested; check with nvidia-smi what is using the rest")};
  }

  bool Check() override {
    Step();
    return true;
  }

  // All is written before any is read, so that no cache can hold it.
  void Step() override {
    start_ += kStartStride;
    for (const bool inverse : {false, true}) {
      const Tensor& ramp = inverse ? inverse_ramp_ : ramp_;
      for (size_t i = 0; i < parts_.size(); ++i)
        at::add_out(parts_[i], ramp, at::scalar_tensor(OffsetOf(i, inverse), at::kLong));
      if (stuck_bits_) PlantStuckBits();
      Verify(ramp, inverse);
    }
  }
  void Wait() override { device_.Wait(); }

 private:
  // Only an allocation can tell what the allocator will really give.
  void TakeFreeMemory(const at::TensorOptions& words) {
    {
      const Tensor room_for_kernels = at::empty({4 * part_words_}, words);
      for (int64_t count = 16; count > 0; count /= 2) {
        while (Take(count, words)) NoteProgress();
      }
    }
    // The driver needs that room to load kernels, and PyTorch would keep it for itself.
    if (words.device().is_cuda()) at::accelerator::emptyCache();
    device_.ResetPeak();
    if (parts_.empty()) {
      throw OnDevice({Reason::kOutOfMemory, "the GPU has no free memory to test",
                      "check with nvidia-smi what is using it"});
    }
  }

  bool Take(int64_t count, const at::TensorOptions& words) {
    // Some drivers would go on with the host's memory.
    if (Amount() + count * part_words_ * kWordBytes > total_bytes_) return false;
    try {
      for (const Tensor& part : at::empty({count * part_words_}, words).split(part_words_))
        parts_.push_back(part);
      return true;
    } catch (const c10::OutOfMemoryError&) {
      return false;
    }
  }

  // Returns what a part holds beyond its ramp. The inverse of a + b is the inverse of a, less b.
  int64_t OffsetOf(size_t part, bool inverse) const {
    const uint64_t offset = start_ + part * part_words_ * kStride;
    return static_cast<int64_t>(inverse ? -offset : offset);
  }

  // Each word is read only once, since a second reading may well be right.
  void Verify(const Tensor& ramp, bool inverse) {
    int64_t wrong_words = 0;
    std::string first;
    for (size_t i = 0; i < parts_.size(); ++i) {
      at::sub_out(difference_, parts_[i], ramp);
      at::ne_out(differs_, difference_, OffsetOf(i, inverse));
      if (!differs_.any().item<bool>()) continue;
      wrong_words += differs_.sum().item<int64_t>();
      if (!first.empty()) continue;
      const auto word = differs_.to(at::kByte).argmax().item<int64_t>();
      const uint64_t base = ramp[word].item<int64_t>();
      const uint64_t bits =
          (base + difference_[word].item<int64_t>()) ^ (base + OffsetOf(i, inverse));
      first = Concat("at offset ", (i * part_words_ + word) * kWordBytes, " in the bits 0x",
                     std::hex, bits);
    }
    NoteProgress();
    if (wrong_words == 0) return;
    throw Failure(Reason::kWrongResult,
                  Concat("the GPU's memory gave back ", Counted(wrong_words, "wrong word"), " in ",
                         FormatBytes(Amount()), ", the first ", first),
                  "reset the GPU with nvidia-smi -r, and have it replaced if that happens again");
  }

  // A test gives rows of a word's number, a bit's number, and the value that the bit keeps.
  void PlantStuckBits() {
    for (int64_t row = 0; row < stuck_bits_->Rows(); ++row) {
      const std::span<int64_t> it = stuck_bits_->Row<int64_t>(row);
      const Tensor word = parts_.at(it[0] / part_words_)[it[0] % part_words_];
      const int64_t bit = int64_t{1} << it[1];
      word.bitwise_and_(~bit).bitwise_or_(it[2] * bit);
    }
  }

  Device& device_;
  int64_t total_bytes_;
  int64_t part_words_;
  std::optional<Array> stuck_bits_;
  Tensor ramp_, inverse_ramp_, difference_, differs_;  // Each is as long as a part.
  Tensors parts_;
  uint64_t start_ = 0;
};

}  // namespace

std::unique_ptr<Ceiling> MakeMemoryTest(const Spec& spec, Device& device) {
  if (device.IsCpu()) {
    throw Failure(Reason::kUnsupported, "memtest tests a GPU's memory", "use --device cuda");
  }
  return std::make_unique<MemoryTest>(spec, device);
}

}  // namespace trainbench::worker::libtorch
