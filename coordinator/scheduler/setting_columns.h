// The columns of the view `cases` that hold a case's settings. They come from the option table.
#pragma once

#include <cstdint>
#include <vector>

namespace trainbench::scheduler {

// What analysis may vary or leave out of a key. It groups cases by "all settings but these", so an
// option that it does not know, with kOther, always keeps cases apart.
enum class Axis : uint8_t {
  kOther,
  kWorkload,
  kParameters,
  kData,
  kLimit,
  kTask,
  kTuning,
  kEngine,
  kPrecision,
  kDevice,
  kThreads,
  kSmt,
  kNodes,
  kRanks,
  kBatch,
  kAccumulate,
  kRecompute,
  kShard,
  kTensorParallel,
  kLength,
  kSeed
};

struct SettingColumn {
  const char* name = nullptr;
  Axis axis = Axis::kOther;
  const char* heading = "";
  // How a sentence names the setting, with {} for its value.
  const char* phrase = "{}";
  // A sentence leaves this value out.
  const char* usual = "";
};

// They are in the order in which a case is described.
const std::vector<SettingColumn>& SettingColumns();

}  // namespace trainbench::scheduler
