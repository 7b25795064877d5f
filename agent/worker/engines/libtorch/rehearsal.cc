// The rehearsal device watches every operator of its thread for as long as it lives.
//
// - Tensors made for Where() are the device's, and all others the host's. Only a copy may mix them.
// - A capture records its operators, and a replay runs them with the same arguments and memory. The
//   host's state therefore goes stale, and waits and host tensors are refused.
// - It counts waits, runs out of memory at the given size, and throws the planned fault.
// - It runs trainbench's own kernels, with one thread in each block.
//
// It knows nothing of streams, cuDNN, or what CUDA's kernels do inside. Unlike a GPU it also runs
// the step that it captures, and its graphs keep every intermediate tensor.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <torch/library.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <unordered_map>

#include "agent/worker/engines/libtorch/device.h"
#include "agent/worker/engines/libtorch/gpu/kernels.h"
#include "agent/worker/precision.h"
#include "common/base/process.h"
#include "common/base/ranges.h"

namespace trainbench::worker::libtorch {
namespace {

using Stack = torch::jit::Stack;
using Recording = std::vector<std::function<void()>>;

// It lies below autograd and autocast, so it sees the backward pass and the casts.
constexpr auto kKey = c10::DispatchKey::Fake;

// Numbers that ATen has wrapped are arguments of a kernel, and no memory.
bool IsMemory(const Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() &&
         !tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

Tensors TensorsIn(c10::ArrayRef<c10::IValue> values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && IsMemory(value.toTensor())) tensors.push_back(value.toTensor());
    if (!value.isList()) continue;
    for (const Tensor& tensor : TensorsIn(value.toListRef())) tensors.push_back(tensor);
  }
  return tensors;
}

// Returns the same memory, in the shape that it has now and without autograd's history.
c10::IValue Frozen(const c10::IValue& value) {
  if (value.isTensor() && IsMemory(value.toTensor())) return value.toTensor().tensor_data();
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, Frozen(list.get(i)));
  return list;
}

Stack Frozen(c10::ArrayRef<c10::IValue> values) {
  Stack frozen;
  for (const c10::IValue& value : values) frozen.push_back(Frozen(value));
  return frozen;
}

// A GPU's queue would order later work after the exchange.
void AwaitExchange(const c10::OperatorHandle& op, const Stack& results) {
  if (op.schema().name().starts_with("c10d::")) results.back().toCustomClass<c10d::Work>()->wait();
}

std::function<void()> Replayer(const c10::OperatorHandle& op, Stack arguments, Tensors kept) {
  return [op, arguments = std::move(arguments), kept = std::move(kept),
          with_gradients = at::GradMode::is_enabled()] {
    const at::AutoGradMode mode(with_gradients);  // It tells some kernels to keep a workspace.
    Stack stack = arguments;
    op.callBoxed(stack);
    AwaitExchange(op, stack);
    const Tensors fresh = TensorsIn(stack);
    for (size_t i = 0; i < kept.size(); ++i) {
      if (!kept[i].is_alias_of(fresh[i])) kept[i].copy_(fresh[i]);
    }
  };
}

// A set of storages that does not keep them alive.
class StorageSet {
 public:
  bool Has(const Tensor& tensor) const {
    return known_.contains(tensor.storage().unsafeGetStorageImpl());
  }

  void Add(const Tensor& tensor) {
    const c10::Storage& it = tensor.storage();
    if (known_.try_emplace(it.unsafeGetStorageImpl(), it.getWeakStorageImpl()).second) {
      most_bytes_ += it.nbytes();
    }
    if (known_.size() > next_sweep_) Sweep();
  }

  bool Exceeds(uint64_t bytes) {
    if (most_bytes_ > bytes) Sweep();
    return most_bytes_ > bytes;
  }

 private:
  void Sweep() {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    most_bytes_ = 0;
    for (const auto& [storage, weak] : known_) most_bytes_ += storage->nbytes();
    next_sweep_ = 2 * known_.size() + 1024;
  }

  // The weak pointer keeps the address from being used again.
  std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> known_;
  uint64_t most_bytes_ = 0;  // It includes those freed since the last sweep.
  size_t next_sweep_ = 0;
};

class CounterSince : public WaitCounter {
 public:
  explicit CounterSince(const int64_t& waits) : waits_(waits), before_(waits) {}
  int64_t Count() const override { return waits_ - before_; }

 private:
  const int64_t& waits_;
  int64_t before_;
};

class ClockTimeline : public Timeline {
 public:
  explicit ClockTimeline(Recording* const& recording) : recording_(recording) {}

  void Mark() override {
    recording_->emplace_back([this, place = times_.size()] { times_[place] = MonotonicSeconds(); });
    times_.push_back(0);
  }

  std::vector<double> Gaps() const override {
    std::vector<double> gaps;
    for (size_t i = 1; i < times_.size(); ++i) gaps.push_back(times_[i] - times_[i - 1]);
    return gaps;
  }

 private:
  Recording* const& recording_;
  std::vector<double> times_;
};

class RehearsalDevice : public Device {
 public:
  explicit RehearsalDevice(const Rehearsal& settings)
      : settings_(settings),
        gpu_{"rehearsal", settings.compute_capability, 0, 1, settings.memory_bytes} {
    current = this;
    library_.fallback(torch::CppFunction::makeFromBoxedFunction<&Intercept>());
  }

  // ATen copies what is moved to a CPU with an index, so transfers show as operators.
  at::Device Where() const override { return {at::kCPU, 0}; }
  bool IsCpu() const override { return false; }
  bool Computes(Precision precision) const override { return gpu_.Computes(precision); }
  void Describe(Started& started) const override { gpu_.Describe(started); }

  void Wait() override { TORCH_CHECK(!recording_, "a captured step waits for the device"); }
  std::unique_ptr<WaitCounter> CountWaits() override {
    return std::make_unique<CounterSince>(waits_);
  }

  bool Captures(const std::string& /*backend*/) const override { return true; }

  std::function<void()> Capture(std::function<void()> step) override {
    ResetPeak();
    const auto recording = std::make_shared<Recording>();
    recording_ = recording.get();
    step();
    recording_ = nullptr;
    return [recording] {
      const c10::impl::ExcludeDispatchKeyGuard unwatched(kKey);
      const at::AutoDispatchBelowADInplaceOrView without_autograd;
      for (const auto& call : *recording) call();
    };
  }

  void ChangeRandomState(const std::function<void()>& action) override {
    const c10::impl::ExcludeDispatchKeyGuard unwatched(kKey);
    action();
    if (recording_) recording_->push_back(action);
  }

  std::unique_ptr<Timeline> MakeTimeline() override {
    return std::make_unique<ClockTimeline>(recording_);
  }

  bool HasKernels() const override { return settings_.has_kernels; }

  void Launch(const gpu::Kernel& kernel, const Tensors& passing) override {
    for (const Tensor& tensor : Defined(passing))
      TORCH_CHECK(own_.Has(tensor), "a kernel is given a host tensor");
    const auto run = [kernel, kept = Mapped(Defined(passing), &Tensor::storage)] {
      for (int64_t index = 0; index < kernel.grid.blocks; ++index) {
        std::visit([&](const auto& work) { work({index, kernel.grid.blocks, 0, 1}); }, kernel.work);
      }
    };
    run();
    if (recording_) recording_->push_back(run);
  }

  Tensor HostBufferLike(const Tensor& like) override {
    Tensor buffer = Device::HostBufferLike(like);
    pinned_.Add(buffer);
    return buffer;
  }

  std::optional<uint64_t> TotalBytes() const override { return settings_.memory_bytes; }
  bool RanOutOfMemory() const override { return ran_out_; }
  void ResetPeak() override { ran_out_ = false; }

 private:
  static void Intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const c10::impl::ExcludeDispatchKeyGuard inner(kKey);
    current->Run(op, keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), *stack);
  }

  void Run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
    const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
    const bool on_device = Admit(op, arguments);
    Stack frozen = recording_ ? Frozen(arguments) : Stack();
    op.redispatchBoxed(keys, &stack);
    AwaitExchange(op, stack);
    const auto results = torch::jit::last(stack, op.schema().returns().size());
    if (on_device) {
      for (const Tensor& tensor : TensorsIn(results)) own_.Add(tensor);
      const bool fits = !own_.Exceeds(settings_.memory_bytes);
      ran_out_ = ran_out_ || !fits;
      TORCH_CHECK_WITH(OutOfMemoryError, fits, "CUDA out of memory.");
    }
    // These launch no kernel, so a graph has no trace of them.
    const bool launches =
        !op.hasTag(at::Tag::inplace_view) && op.schema().name().find("empty") == std::string::npos;
    if (recording_ && launches) {
      recording_->push_back(Replayer(op, std::move(frozen), TensorsIn(Frozen(results))));
    }
  }

  // Throws what a GPU would, counts any wait, and returns whether the results are the device's.
  bool Admit(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
    const std::string& name = op.schema().name();
    const Tensors tensors = TensorsIn(arguments);
    ThrowIfPlanned(name, tensors);
    Tensors host_tensors = tensors;
    const bool reads_device =
        std::erase_if(host_tensors, [&](const Tensor& it) { return own_.Has(it); }) > 0;
    const auto place = std::ranges::find_if(arguments, &c10::IValue::isDevice);
    const bool copies = name == "aten::copy_" || name == "aten::_to_copy";
    // A device without an index comes from another tensor's options, and says nothing about a copy.
    const bool placed = place != arguments.end() && (!copies || place->toDevice().has_index());
    const bool on_device = name == "aten::copy_" ? own_.Has(tensors[0]) : placed || reads_device;

    TORCH_CHECK(!recording_ || (on_device && host_tensors.empty()), name,
                " uses a host tensor in a captured step");
    // As in CUDA, a host's scalar may join the device's tensors.
    const bool mixes = reads_device && std::ranges::any_of(host_tensors, &Tensor::dim);
    TORCH_CHECK(copies || !mixes, "Expected all tensors to be on the same device, in ", name);

    bool waits = reads_device &&
                 (op.hasTag(at::Tag::data_dependent_output) ||
                  op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::cudagraph_unsafe));
    if (copies && !host_tensors.empty() && (reads_device || on_device)) {
      const bool non_blocking =
          arguments[*op.schema().argumentIndexWithName("non_blocking")].toBool();
      waits = !non_blocking || !pinned_.Has(host_tensors[0]);
    }
    TORCH_CHECK(!recording_ || !waits, name, " waits for the device in a captured step");
    waits_ += waits;
    return on_device;
  }

  void ThrowIfPlanned(const std::string& name, const Tensors& tensors) {
    const std::optional<PlannedFault>& fault = settings_.fault;
    if (!fault || fault->op != name || (fault->in_capture && !recording_)) return;
    if (fault->least_rows > 0 && tensors.at(0).size(0) < fault->least_rows) return;
    ran_out_ = ran_out_ || fault->out_of_memory;
    TORCH_CHECK(false, fault->message);
  }

  static inline RehearsalDevice* current = nullptr;  // The dispatcher takes a bare function.

  Rehearsal settings_;
  Gpu gpu_;
  StorageSet own_;
  StorageSet pinned_;
  Recording* recording_ = nullptr;  // Set during a capture.
  int64_t waits_ = 0;
  bool ran_out_ = false;
  torch::Library library_{torch::Library::IMPL, "_", kKey, __FILE__, __LINE__};
  c10::impl::IncludeDispatchKeyGuard watching_{kKey};
};

}  // namespace

std::unique_ptr<Device> OpenRehearsal(const Rehearsal& settings) {
  return std::make_unique<RehearsalDevice>(settings);
}

}  // namespace trainbench::worker::libtorch
