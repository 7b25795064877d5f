#include "agent/worker/batch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>

#include "agent/worker/input/dataset.h"
#include "agent/worker/operators.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/model/memory.h"

namespace trainbench::worker {
namespace {

using nlohmann::json;

// A trial takes seconds, and a batch that is a little larger is no faster.
constexpr double kGpuSlack = 0.02;
// A later repeat may start with a few more pages, and must not refuse the batch that was found.
constexpr double kSearchedShare = 0.98;

// The estimate allows for LibTorch's CPU build. One with CUDA loads hundreds of megabytes more.
uint64_t FurtherLibraryBytes() {
  constexpr uint64_t kAllowedFor = 128 << 20;
  static const uint64_t kBeforeTraining = PeakRamBytes().value_or(0);
  return std::max(kBeforeTraining, kAllowedFor) - kAllowedFor;
}

// Estimates the host memory that one rank will need at its peak, without allocating any.
uint64_t HostMemory(const Spec& spec, const model::Model& model, int64_t global_batch) {
  const uint64_t data = DatasetMemory(spec, model, global_batch);
  const int64_t batch = (global_batch + spec.DataRanks() - 1) / spec.DataRanks();
  if (spec.OnGpu()) {
    // The host puts batches together, as stored and then as floats.
    const bool sparse = model.data.kind == model::DataKind::kSparse;
    const int64_t values = sparse ? model.data.nonzeros : model::Elements(model.data.shape);
    return data + 2 * sizeof(float) * values * batch;
  }
  const int64_t micro_batch = (batch + spec.accumulate - 1) / spec.accumulate;
  const double step =
      model::kMemoryMargin *
      model::EstimateMemory(model, micro_batch, spec.Configuration(), spec.nodes).peak;
  return data + FurtherLibraryBytes() + static_cast<uint64_t>(step);
}

// Returns the micro-batches of all ranks in one step.
int64_t PartsOfStep(const Spec& spec) { return spec.DataRanks() * spec.accumulate; }

int64_t LargestOnHost(const Spec& spec, const model::Model& model, int64_t bound) {
  if (spec.memory_limit_bytes == 0) return bound;
  return LargestBatch(1, bound, /*slack=*/0, [&](int64_t batch) {
    return batch == 1 || HostMemory(spec, model, batch * PartsOfStep(spec)) <=
                             kSearchedShare * spec.memory_limit_bytes;
  });
}

int64_t LargestOnGpu(const BatchSearch& search, int64_t bound) {
  // Each batch that fails is smaller than those that failed before, so the last is the limit.
  std::optional<Failure> limit;
  int64_t failed = 0;
  const int64_t found = LargestBatch(search.model.batch, bound, kGpuSlack, [&](int64_t batch) {
    std::optional<Failure> failure = search.try_on_gpu(batch * PartsOfStep(search.spec));
    if (search.least(!failure) == 1) return true;
    limit = std::move(failure);
    failed = batch;
    return false;
  });
  const bool other_cause = limit && limit->reason != Reason::kOutOfMemory;
  if (found > 0) {
    if (other_cause) {
      search.events.Warn(Concat("--batch max stopped short of the GPU's memory, since a batch of ",
                                failed, " fails: ", limit->what()));
    }
    return found;
  }
  if (other_cause) throw Failure(*limit);
  throw OnDevice({Reason::kOutOfMemory, "even a batch of 1 does not fit the GPU's memory",
                  "use a smaller model, or --precision bf16", /*is_echo=*/!limit});
}

// Passes the trial's progress on as this process's, and returns its last event.
json Follow(int descriptor) {
  json last = json::object(), alive;
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0;
       (count = TEMP_FAILURE_RETRY(read(descriptor, buffer.data(), buffer.size()))) > 0;) {
    text.append(buffer.data(), count);
    for (size_t end = 0; (end = text.find('\n')) != std::string::npos; text.erase(0, end + 1)) {
      last = json::parse(text.substr(0, end));
      if (last.contains("alive") && std::exchange(alive, last) != last) NoteProgress();
    }
  }
  return last;
}

}  // namespace

std::optional<uint64_t> PeakRamBytes() {
  const std::string status = ReadFile("/proc/self/status").value_or("");
  const size_t line = status.find("VmHWM:");
  if (line == std::string::npos) return std::nullopt;
  return std::strtoull(&status[line + 6], nullptr, 10) * 1024;
}

void RequireHostMemory(const Spec& spec, const model::Model& model, int64_t global_batch,
                       uint64_t pinned_bytes) {
  const uint64_t needed = HostMemory(spec, model, global_batch) + pinned_bytes;
  if (spec.memory_limit_bytes == 0 || needed <= spec.memory_limit_bytes) return;
  throw Failure(Reason::kOutOfMemory,
                Concat("a batch of ", (global_batch - 1) / PartsOfStep(spec) + 1,
                       " would need about ", FormatBytes(needed), " of host memory, and ",
                       FormatBytes(spec.memory_limit_bytes), " are allowed"),
                Concat("use a smaller --batch or model, ",
                       spec.Trains() && !spec.recompute && TraitsOf(spec.engine).full_recipe
                           ? "add --recompute, "
                           : "",
                       "or ask for more memory"));
}

int64_t IndexLimit(const model::Model& model) {
  constexpr int64_t kMostGridDepth = 65'535;  // Attention gives each sample a layer of the grid.
  int64_t largest = 1;                        // The size of one sample's largest tensor.
  for (const model::Network& network : model.networks) {
    for (const model::Operator& op : network.operators) {
      if (model.data.kind == model::DataKind::kSparse && op.inputs.empty()) continue;
      // These compute all gates, or queries, keys and values, as one tensor.
      const int parts = As<model::Recurrent>(op)    ? 4
                        : As<model::Attention>(op)  ? 3
                        : As<model::GatedDense>(op) ? 2
                                                    : 1;
      largest = std::max(largest, parts * model::Elements(op.shape));
      if (const auto* it = As<model::GroupedAttention>(op))
        largest = std::max(largest, op.shape[0] * (it->heads + 2 * it->key_heads) * it->head_size);
    }
  }
  // A discriminator takes real and fake samples together.
  const int64_t limit = INT32_MAX / (largest * std::ssize(model.networks));
  const bool attends =
      Contains<model::Attention>(model) || Contains<model::GroupedAttention>(model);
  return std::clamp<int64_t>(limit, 1, attends ? kMostGridDepth : INT32_MAX);
}

int64_t LargestBatch(int64_t first, int64_t bound, double slack,
                     const std::function<bool(int64_t)>& fits) {
  constexpr int64_t kFactor = 4;
  int64_t good = 0, bad = bound + 1;
  for (int64_t batch = first; bad - good > 1 && (bad > bound || bad > (1 + slack) * good);) {
    batch = std::clamp(batch, good + 1, bad - 1);
    int64_t& side = fits(batch) ? good : bad;
    side = batch;
    batch = bad > bound ? kFactor * good
            : good == 0 ? bad / kFactor
                        : std::llround(std::sqrt(1.0 * good * bad));
  }
  return good;
}

int64_t FindLargestGlobalBatch(const BatchSearch& search) {
  const Spec& spec = search.spec;
  if (!spec.OnGpu() && spec.memory_limit_bytes == 0) {
    throw Failure(Reason::kUnsupported, "--batch max needs to know how much memory there is",
                  "give a number for --batch");
  }
  RequireHostMemory(spec, search.model, PartsOfStep(spec));
  // Synthetic data grows with the batch, unless it is limited.
  const int64_t samples = CountTrainingSamples(spec, search.model, INT32_MAX);
  const int64_t by_data = std::max<int64_t>(1, samples / PartsOfStep(spec));
  const int64_t by_index = spec.OnGpu() ? IndexLimit(search.model) : INT64_MAX;
  const int64_t by_host =
      search.least(LargestOnHost(spec, search.model, std::min(by_data, by_index)));
  const int64_t each = spec.OnGpu() ? LargestOnGpu(search, by_host) : by_host;
  if (each == by_data) {
    search.events.Warn(Concat(
        "--batch max found room for all ", each * PartsOfStep(spec),
        " training samples that a step can take, so the data and not the memory limits it; use "
        "more data, or synthetic"));
  } else if (each == by_index) {
    search.events.Warn(Concat("--batch max stopped at ", each,
                              ", the most that CUDA's kernels can index, and not at the memory"));
  } else if (each == by_host && spec.OnGpu()) {
    search.events.Warn(Concat("--batch max stopped at ", each,
                              " for the host's memory, and not the GPU's; ask for more memory"));
  }
  return each * PartsOfStep(spec);
}

std::optional<Failure> TryInFreshProcess(const std::string& spec_json, int64_t global_batch) {
  Pipe input, events;
  const pid_t pid = Spawn({.arguments = {std::filesystem::read_symlink("/proc/self/exe"),
                                         kTrialOption, Concat(global_batch)},
                           .descriptors = {{STDIN_FILENO, input.read.Get()},
                                           {STDOUT_FILENO, STDOUT_FILENO},
                                           {STDERR_FILENO, STDERR_FILENO},
                                           {kEventDescriptor, events.write.Get()}},
                           .parent_death_signal = SIGKILL});
  input.read = Descriptor();
  events.write = Descriptor();
  WriteAll(input.write.Get(), spec_json + "\n");
  const json last = Follow(events.read.Get());
  const Exit exit = Reap(pid);
  NoteProgress();
  if (last.contains("finished")) return std::nullopt;
  if (!last.contains("failure"))
    return Failure(Reason::kWorkerExited, "its trial " + exit.Describe(), "");
  const auto reason = FromName<Reason>(last["failure"].value("reason", ""));
  return Failure(reason.value_or(Reason::kWorkerError), last["failure"].value("detail", ""), "");
}

}  // namespace trainbench::worker
