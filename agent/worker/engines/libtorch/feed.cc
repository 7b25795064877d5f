#include "agent/worker/engines/libtorch/feed.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>

#include "agent/worker/batch.h"
#include "agent/worker/input/prefetcher.h"
#include "common/base/files.h"
#include "common/base/ranges.h"

namespace trainbench::worker::libtorch {
namespace {

// Stored data that would take more of the memory is streamed.
constexpr double kResidentShare = 0.25;
constexpr int kStreamSlots = 4;

// The tensor shares the rows' memory.
Tensor RowsAsTensor(std::span<const int64_t> rows) {
  return at::from_blob(const_cast<int64_t*>(rows.data()), {std::ssize(rows)}, at::kLong);
}

// Returns the shape of so many rows.
model::Shape ShapeOfRows(const Array& array, int64_t rows) {
  model::Shape shape = array.shape;
  shape[0] = rows;
  return shape;
}

// Returns the stored inputs and labels of the rows.
std::pair<Tensor, Tensor> Gather(const Samples& samples, std::span<const int64_t> rows) {
  if (!samples.tokens) {
    return {AsTensor(samples.inputs).index_select(0, RowsAsTensor(rows)),
            AsTensor(samples.labels).index_select(0, RowsAsTensor(rows))};
  }
  const model::Shape shape = ShapeOfRows(samples.inputs, std::ssize(rows));
  const Tensor inputs = at::empty(shape, at::kLong), labels = at::empty(shape, at::kLong);
  samples.tokens->Gather(rows, inputs.data_ptr<int64_t>(), labels.data_ptr<int64_t>());
  return {inputs, labels};
}

// Data larger than the memory is read from its file in every epoch. Warm-up and earlier repeats
// have read the very batches that are about to be timed, so those must leave the page cache.
void ForgetIfBeyondMemory(const Job& job, const Samples& samples) {
  const uint64_t limit = job.spec.memory_limit_bytes;
  if (!job.spec.data || samples.tokens || &samples != &job.data.train || limit == 0 ||
      std::cmp_less_equal(samples.Bytes(), limit))
    return;
  std::byte* first = samples.inputs.values.get();
  const size_t header = reinterpret_cast<uintptr_t>(first) % getpagesize();
  madvise(first - header, header + samples.inputs.Bytes(), MADV_DONTNEED);
  const Descriptor file(open(job.spec.data->train.inputs.c_str(), O_RDONLY | O_CLOEXEC));
  posix_fadvise(file.Get(), 0, 0, POSIX_FADV_DONTNEED);
}

// Turns stored rows into a batch, on whichever device they are.
class Decoder {
 public:
  Decoder(const model::Model& model, const LayerOptions& options)
      : data_(model.data), options_(options), labelled_(model::HasAccuracy(model)) {
    shape_.insert(shape_.end(), data_.shape.begin(), data_.shape.end());
  }

  Batch Decode(const Tensor& inputs, const Tensor& labels) const {
    Batch batch{.labels = labelled_ ? labels : Tensor()};
    if (inputs.scalar_type() == at::kLong) {
      batch.inputs = inputs.narrow(1, 0, data_.shape[0]);
      if (data_.source_tokens > 0)
        batch.source = inputs.narrow(1, data_.shape[0], data_.source_tokens);
    } else if (inputs.scalar_type() == at::kByte) {
      batch.inputs = Normalise(inputs.permute({0, 3, 1, 2}));
    } else {
      batch.inputs = inputs.to(options_.weights.dtype());
    }
    return batch;
  }

  Batch Select(const Tensor& inputs, const Tensor& labels, const Tensor& rows) const {
    return Decode(inputs.index_select(0, rows),
                  labelled_ ? labels.index_select(0, rows) : Tensor());
  }

 private:
  Tensor Normalise(const Tensor& pixels) const {
    const auto layout = options_.tuned ? at::MemoryFormat::Preserve : at::MemoryFormat::Contiguous;
    const Tensor values =
        pixels.to(options_.weights.dtype(), /*non_blocking=*/false, /*copy=*/true, layout);
    values.div_(255 * data_.deviation);
    if (data_.mean != 0) values.sub_(data_.mean / data_.deviation);
    return data_.shape.size() == 3 ? values : values.reshape(shape_);
  }

  const model::Data& data_;
  const LayerOptions& options_;
  bool labelled_;
  model::Shape shape_ = {-1};
};

class HostFeed : public Feed {
 public:
  HostFeed(const Job& job, const Samples& samples, Schedule& schedule, const LayerOptions& options)
      : job_(job),
        samples_(samples),
        decoder_(job.model, options),
        options_(options),
        schedule_(schedule) {}

  void Load(int64_t /*step*/) override {}
  void Seek(int64_t step) override {
    ForgetIfBeyondMemory(job_, samples_);
    schedule_.Rows(step, schedule_.ComputedShareOf(step));  // It may draw the epoch's order.
  }

  Batch Take(int64_t step) override {
    const auto [inputs, labels] =
        Gather(samples_, schedule_.Rows(step, schedule_.ComputedShareOf(step)));
    const at::Device device = options_.weights.device();
    if (options_.tuned) {  // Bytes cross the bus, and the device decodes them.
      return decoder_.Decode(inputs.to(device), labels.to(device));
    }
    Batch batch = decoder_.Decode(inputs, labels);
    for (Tensor* part : {&batch.inputs, &batch.source, &batch.labels}) {
      if (part->defined()) *part = part->to(device);
    }
    return batch;
  }

 private:
  const Job& job_;
  const Samples& samples_;
  Decoder decoder_;
  const LayerOptions& options_;
  Schedule& schedule_;
};

// The data, the epoch's order and the position in it all live on the device, so a replayed graph
// moves on to the next batch by itself.
class ResidentFeed : public Feed {
 public:
  ResidentFeed(const Job& job, Schedule& schedule, const LayerOptions& options, Device& device)
      : decoder_(job.model, options),
        schedule_(schedule),
        device_(device),
        inputs_(AsTensor(job.data.train.inputs).to(device.Where())),
        labels_(AsTensor(job.data.train.labels).to(device.Where())),
        orders_(at::empty({schedule.EpochsPerBlock() * inputs_.size(0)}, labels_.options())),
        cursor_(at::empty({schedule.ShareOf(0).count}, labels_.options())) {}

  std::string Name() const override { return "data on the device"; }

  void Seek(int64_t step) override {
    const int64_t epoch = schedule_.EpochOf(step), each = schedule_.EpochsPerBlock();
    if (std::exchange(block_, epoch / each) != epoch / each) {
      device_.Send(RowsAsTensor(schedule_.Block(step)), orders_);
    }
    const int64_t first = epoch % each * inputs_.size(0) + schedule_.ComputedShareOf(step).first;
    at::arange_out(cursor_, first, first + cursor_.numel(), 1);
    next_ = step;
  }

  void Load(int64_t step) override {
    const bool follows = step == next_ && step % schedule_.StepsPerEpoch() > 0;
    if (!follows || !schedule_.IsFull(step)) Seek(step);
    ++next_;
  }

  Batch Take(int64_t step) override {
    const Tensor places = schedule_.IsFull(step)
                              ? cursor_
                              : cursor_.narrow(0, 0, schedule_.ComputedShareOf(step).count);
    const Tensor rows = orders_.index_select(0, places);
    cursor_.add_(schedule_.GlobalBatch());
    return decoder_.Select(inputs_, labels_, rows);
  }

 private:
  Decoder decoder_;
  Schedule& schedule_;
  Device& device_;
  Tensor inputs_;
  Tensor labels_;
  Tensor orders_;  // It holds one block of epochs.
  Tensor cursor_;
  int64_t block_ = -1;
  int64_t next_ = -1;
};

// Batches come from the mapped files through pinned slots into one buffer on the device.
class StreamedFeed : public Feed {
 public:
  StreamedFeed(const Job& job, Schedule& schedule, const LayerOptions& options, Device& device)
      : job_(job), decoder_(job.model, options), samples_(job.data.train), schedule_(schedule) {
    for (const Array* array : {&samples_.inputs, &samples_.labels}) {
      const Tensor like =
          AsTensor(Array::Allocate(array->type, ShapeOfRows(*array, schedule.ShareOf(0).count)));
      buffer_.push_back(at::empty(like.sizes(), like.options().device(device.Where())));
      for (Tensors& slot : slots_) slot.push_back(device.HostBufferLike(like).zero_());
    }
    upload_ = device.MakeUploader(buffer_);
  }

  std::string Name() const override { return "data streamed in the background"; }
  bool Streams() const override { return true; }
  bool Ready() override { return prefetcher_->Ready(); }
  void Await() override { prefetcher_->Await(); }

  void Seek(int64_t step) override {
    const auto memory = Mapped(slots_, [](const Tensors& slot) {
      return Prefetcher::Slot{static_cast<std::byte*>(slot[0].data_ptr()),
                              static_cast<std::byte*>(slot[1].data_ptr())};
    });
    prefetcher_.reset();
    ForgetIfBeyondMemory(job_, samples_);
    prefetcher_.emplace(samples_, schedule_, memory, step);
    Await();
  }

  void Load(int64_t step) override {
    if (!prefetcher_ || prefetcher_->Step() != step) Seek(step);
    upload_(slots_[prefetcher_->Await()]);
    prefetcher_->Release();
  }

  Batch Take(int64_t step) override {
    const int64_t count = schedule_.ComputedShareOf(step).count;
    return decoder_.Decode(buffer_[0].narrow(0, 0, count), buffer_[1].narrow(0, 0, count));
  }

 private:
  const Job& job_;
  Decoder decoder_;
  const Samples& samples_;
  Schedule& schedule_;
  // Each holds inputs and labels.
  Tensors buffer_;
  std::array<Tensors, kStreamSlots> slots_;
  Uploader upload_;
  std::optional<Prefetcher> prefetcher_;
};

// PyTorch rounds each block of pinned memory up to a power of two.
uint64_t SlotBytes(const Samples& samples, uint64_t batch) {
  return kStreamSlots * (std::bit_ceil(batch * samples.inputs.RowBytes()) +
                         std::bit_ceil(batch * samples.labels.RowBytes()));
}

bool Exceeds(const Samples& samples, uint64_t memory_bytes) {
  return memory_bytes > 0 && samples.Bytes() > kResidentShare * memory_bytes;
}

}  // namespace

std::unique_ptr<Feed> MakeHostFeed(const Job& job, const Samples& samples, Schedule& schedule,
                                   const LayerOptions& options) {
  return std::make_unique<HostFeed>(job, samples, schedule, options);
}

std::unique_ptr<Feed> MakeTrainingFeed(const Job& job, Schedule& schedule,
                                       const LayerOptions& options, Device& device) {
  const Samples& samples = job.data.train;
  const bool beyond_host = job.spec.data && Exceeds(samples, job.spec.memory_limit_bytes);
  if (!samples.tokens) {
    if (!beyond_host) samples.inputs.Touch();
    if (job.data.test.Count() > 0 && !Exceeds(job.data.test, job.spec.memory_limit_bytes))
      job.data.test.inputs.Touch();
  }
  if (!options.tuned) return MakeHostFeed(job, samples, schedule, options);
  const bool beyond_device = device.IsCpu() ? beyond_host : Exceeds(samples, *device.TotalBytes());
  if (samples.tokens || beyond_device || job.spec.probe.stream) {
    const uint64_t pinned = device.IsCpu() ? 0 : SlotBytes(samples, schedule.ShareOf(0).count);
    RequireHostMemory(job.spec, job.model, schedule.GlobalBatch(), pinned);
    return std::make_unique<StreamedFeed>(job, schedule, options, device);
  }
  if (!device.IsCpu()) schedule.DrawAhead();
  return std::make_unique<ResidentFeed>(job, schedule, options, device);
}

}  // namespace trainbench::worker::libtorch
