#include "common/run/traits.h"

#include "common/base/text.h"
#include "common/run/refusal.h"

namespace trainbench::run {
namespace {

using enum Device;
using enum Precision;

template <typename Enum>
NameList NamesFromTraits() {
  static const std::vector<const char*> kNames = [] {
    std::vector<const char*> names;
    while (const char* name = TraitsOf(static_cast<Enum>(names.size())).name) names.push_back(name);
    return names;
  }();
  return kNames;
}

}  // namespace

DeviceTraits TraitsOf(Device device) {
  switch (device) {
    case kCpu:
      return {.name = "cpu", .label = "CPU"};
    case kCuda:
      return {.name = "cuda", .label = "GPU", .is_gpu = true, .backend = "nccl"};
    case kTpu:
      return {.name = "tpu", .label = "TPU"};
  }
  return {};
}

EngineTraits TraitsOf(Engine engine) {
  switch (engine) {
    case Engine::kLibTorch:
      return {.name = "libtorch",
              .trains_on = {kCpu, kCuda},
              .infers_on = {kCpu, kCuda},
              .precisions = {kFp32, kIeee, kTf32, kBf16, kFp16},
              .several_ranks = true,
              .max_batch = true,
              .full_recipe = true,
              .sparse_input = true,
              .pruning = true};
    case Engine::kNative:
      return {.name = "native",
              .trains_on = {kCpu},
              .infers_on = {kCpu, kCuda},
              .precisions = {kFp32, kIeee, kTf32, kBf16},
              .max_batch = true,
              .pruning = true};
    case Engine::kSlide:
      return {.name = "slide",
              .trains_on = {kCpu},
              .precisions = {kFp32, kIeee, kTf32},
              .has_stock = false,
              .max_batch = true,
              .dense_input = false,
              .sparse_input = true,
              .pruning = true,
              .counts_flops = false};
    case Engine::kPyTorch:
      return {.name = "pytorch",
              .in_python = true,
              .trains_on = {kCpu, kCuda},
              .infers_on = {kCpu, kCuda},
              .precisions = {kFp32, kIeee, kTf32, kBf16},
              .several_ranks = true,
              .full_recipe = true,
              .shards = true};
    case Engine::kTensorFlow:
      return {.name = "tensorflow",
              .in_python = true,
              .trains_on = {kCpu, kCuda},
              .infers_on = {kCpu, kCuda},
              .precisions = {kFp32, kIeee, kTf32, kBf16},
              .several_ranks = true,
              .first_rank_computes = true};
    case Engine::kJax:
      return {.name = "jax",
              .in_python = true,
              .trains_on = {kCpu, kCuda, kTpu},
              .infers_on = {kCpu, kCuda, kTpu},
              .precisions = {kFp32, kIeee, kTf32, kBf16}};
  }
  return {};
}

NameList Names(Device /*any*/) { return NamesFromTraits<Device>(); }
NameList Names(Engine /*any*/) { return NamesFromTraits<Engine>(); }

std::optional<InputError> Refusal(const Configuration& configuration) {
  return Refusal(configuration, [&](Engine engine) {
    Configuration other = configuration;
    other.engine = engine;
    return !Refusal(other, [](Engine /*any*/) { return false; });
  });
}

std::optional<InputError> Refusal(const Configuration& configuration,
                                  const std::function<bool(Engine)>& accepts) {
  const auto& [engine, task, device, precision, tuning, ranks, max_batch, accumulate, recompute,
               shard, tensor_parallel] = configuration;
  const EngineTraits traits = TraitsOf(engine);
  const auto refuse = [&](const std::string& cause, const std::string& advice) {
    return InputError(Concat("the engine ", traits.name, ' ', cause), advice);
  };
  const auto if_engine = [&](Engine other, const std::string& advice,
                             const std::string& otherwise) {
    return accepts(other) ? advice : otherwise;
  };
  const auto libtorch_else = [&](const std::string& remedy) {
    return if_engine(Engine::kLibTorch, "use --engine libtorch", remedy);
  };
  const auto or_libtorch = [&](const std::string& remedy, const std::string& more = "") {
    return if_engine(Engine::kLibTorch, remedy + ", or use --engine libtorch" + more, remedy);
  };
  for (const auto& [asked, option] : {std::pair(shard != Shard::kNone, "--shard"),
                                      std::pair(tensor_parallel > 1, "--tensor-parallel")}) {
    if (!asked) continue;
    if (task != Task::kTrain)
      return InputError(Concat(option, " is only for training"), "leave it out with --task infer");
    if (!traits.shards)
      return refuse(Concat("has no ", option),
                    if_engine(Engine::kPyTorch, "use --engine pytorch", "leave it out"));
    if (max_batch) return InputError(Concat(option, " has no --batch max"), "give a number");
    if (!traits.precisions.Contains(precision)) {
      return InputError(Concat(option, " cannot compute in ", Name(precision)),
                        "use --precision bf16");
    }
  }
  const EnumSet<Device> devices = task == Task::kTrain ? traits.trains_on : traits.infers_on;
  if (!devices.Contains(kCpu)) return refuse("only trains", libtorch_else("leave out --task"));
  if (device && !devices.Contains(*device)) {
    if (device == kTpu)
      return refuse("cannot use a TPU",
                    if_engine(Engine::kJax, "give --engine jax", "choose another --device"));
    if (!traits.infers_on.Contains(*device))
      return refuse("runs only on a CPU", libtorch_else("leave out --device"));
    return refuse(Concat("runs only --task infer on a ", TraitsOf(*device).label),
                  libtorch_else("leave out --device"));
  }
  if (tuning == Tuning::kStock && !traits.has_stock)
    return refuse("has no stock form", libtorch_else("give --tuning tuned"));
  if (ranks > 1 && !traits.several_ranks)
    return refuse("runs as one rank",
                  or_libtorch("leave out --nodes and --ranks-per-node", " for several ranks"));
  if (!traits.precisions.Contains(precision))
    return refuse(Concat("cannot compute in ", Name(precision)),
                  or_libtorch("leave out --precision"));
  if (max_batch && !traits.max_batch)
    return refuse("has no --batch max", or_libtorch("give a number"));
  for (const auto& [asked, option] :
       {std::pair(accumulate > 1, "--accumulate"), std::pair(recompute, "--recompute")}) {
    if (!asked) continue;
    if (task != Task::kTrain)
      return InputError(Concat(option, " is only for training"), "leave it out with --task infer");
    if (!traits.full_recipe)
      return refuse(Concat("has no ", option),
                    or_libtorch("leave it out", if_engine(Engine::kPyTorch, " or pytorch", "")));
  }
  return std::nullopt;
}

}  // namespace trainbench::run
