#include "coordinator/scheduler/builtins.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/scheduler/obstacle.h"
#include "coordinator/scheduler/storage.h"

namespace trainbench::scheduler {
namespace {

uint64_t Parameter(const v1::RunSpec& spec, const std::string& key, uint64_t least) {
  const std::string text = spec.settings().contains(key)
                               ? spec.settings().at(key)
                               : BuiltInParameters(spec.workload()).at(key);
  const size_t unit = text.empty() ? std::string::npos : std::string_view("KMG").find(text.back());
  const bool has_unit = unit != std::string::npos;
  const uint64_t number = ParseNumber<uint32_t>(text.substr(0, text.size() - has_unit)).value_or(0);
  const uint64_t value = has_unit ? number << (10 * (unit + 1)) : number;
  if (value < least || value > uint64_t{64} << 30) {
    throw InputError(Concat("--set ", key, " cannot be '", text, "'"),
                     Concat("give a number from ", least, " to 64G, such as 4096 or 16M"));
  }
  return value;
}

bool IsCollective(const std::string& workload) {
  const auto found = std::ranges::find(BuiltIns(), workload, &BuiltIn::name);
  return found != BuiltIns().end() && found->is_collective;
}

void MakeCollectives(std::vector<Setting>& settings, const std::string& name) {
  std::erase_if(settings, [](const Setting& s) { return RankCount(s.spec) < 2 && !s.per_gpu; });
  if (settings.empty()) {
    throw InputError(name + " needs at least two ranks", "give --nodes or --ranks-per-node");
  }
  for (Setting& setting : settings) {
    v1::RunSpec& spec = setting.spec;
    spec.mutable_collective()->set_operation(name);
    ChooseMessageSizes(spec);
  }
}

void MakeCeilings(std::vector<Setting>& settings, const std::string& name) {
  for (Setting& setting : settings) setting.spec.mutable_ceiling()->set_kind(name);
  if (!NeedsGpu(settings.front().spec)) return;
  std::erase_if(settings, [](const Setting& s) { return DeviceOf(s.spec) == run::Device::kCpu; });
  if (!settings.empty()) return;
  throw InputError(name == "memtest" ? "memtest tests a GPU's memory" : "transfer copies to a GPU",
                   "give --device cuda");
}

// Beside a model, such options apply to that alone.
void RefuseOptionsOfModels(const v1::Sweep& sweep, const std::string& name) {
  for (const RunOption* option : SweepOptions()) {
    const auto takes = [&](const std::string& workload) {
      return !IsBuiltIn(workload) || option->works.Contains(WorkOfBuiltIn(workload));
    };
    if (option->IsList() && FieldSize(sweep, option->sweep_field) > 0 &&
        std::ranges::none_of(sweep.workloads(), takes))
      throw InputError(Concat(name, " has no ", option->name),
                       Concat("leave --", option->name, " out"));
  }
}

}  // namespace

const std::vector<BuiltIn>& BuiltIns() {
  constexpr const char* kCollective = "Latency and bandwidth between ranks, by message size";
  static const std::vector<BuiltIn> kAll = {
      {"allreduce", kCollective, true},
      {"allgather", kCollective, true},
      {"reducescatter", kCollective, true},
      {"alltoall", kCollective, true},
      {"sendrecv", kCollective, true},
      {"matmul", "The device's peak FLOP/s, on large matrix products"},
      {"memory", "The bandwidth of the device's memory"},
      {"memtest", "Whether all of a GPU's free memory keeps what is written to it"},
      {"transfer", "The bandwidth from the host's pinned memory to a GPU"},
      {"storage", "How fast all ranks write checkpoints to a folder, and read files back"}};
  return kAll;
}

bool IsBuiltIn(const std::string& workload) {
  return std::ranges::count(BuiltIns(), workload, &BuiltIn::name) > 0;
}

std::map<std::string, std::string> BuiltInParameters(const std::string& workload) {
  if (WorkOfBuiltIn(workload) == Work::kStorage) return kStorageParameters;
  if (!IsCollective(workload)) return {};
  return {{"min_bytes", "1K"}, {"max_bytes", "64M"}, {"factor", "4"}};
}

void ChooseMessageSizes(v1::RunSpec& spec) {
  constexpr uint64_t kMostOnGpus = 1 << 30;  // NVLink reaches its plateau late.
  const uint64_t least = Parameter(spec, "min_bytes", 4);
  const uint64_t most = OnGpu(spec) && !spec.settings().contains("max_bytes")
                            ? std::max(least, kMostOnGpus)
                            : Parameter(spec, "max_bytes", least);
  const uint64_t factor = Parameter(spec, "factor", 2);
  spec.mutable_collective()->clear_message_bytes();
  for (uint64_t bytes = least;; bytes *= factor) {
    spec.mutable_collective()->add_message_bytes(bytes);
    if (bytes > most / factor) break;
  }
}

void MakeBuiltIns(std::vector<Setting>& settings, const v1::Sweep& sweep) {
  const std::string name = settings.front().spec.workload();
  RefuseOptionsOfModels(sweep, name);
  for (Setting& setting : settings) {
    if (setting.spec.length().epochs() != 0) {
      throw InputError(name + " has no epochs", "give --seconds or --steps");
    }
    // They measure the hardware, whichever engines the models beside them use.
    setting.spec.set_engine(Name(run::Engine::kLibTorch));
    setting.spec.set_tuning(Name(run::Tuning::kTuned));
    if (setting.spec.precision().empty()) setting.spec.set_precision(Name(run::Precision::kFp32));
  }
  if (WorkOfBuiltIn(name) == Work::kStorage) return MakeStorage(settings, sweep);
  (IsCollective(name) ? MakeCollectives : MakeCeilings)(settings, name);
}

}  // namespace trainbench::scheduler
