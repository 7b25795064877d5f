// The words that describe a run. They are enumerators in C++, and their names on the wire and in
// SQL. Convert at those boundaries, with Name() and FromName().
#pragma once

#include <array>
#include <cstdint>

#include "common/base/enum_names.h"

namespace trainbench::run {

// traits.cc has their names, and says what each can do.
enum class Device : uint8_t { kCpu, kCuda, kTpu };
enum class Engine : uint8_t { kLibTorch, kNative, kSlide, kPyTorch, kTensorFlow, kJax };
NameList Names(Device any);
NameList Names(Engine any);

enum class Precision : uint8_t { kFp32, kIeee, kTf32, kBf16, kFp16 };
inline constexpr std::array kPrecisionNames = {"fp32", "ieee", "tf32", "bf16", "fp16"};
constexpr NameList Names(Precision /*any*/) { return kPrecisionNames; }
constexpr bool IsHalf(Precision precision) {
  return precision == Precision::kBf16 || precision == Precision::kFp16;
}

enum class Tuning : uint8_t { kStock, kTuned };
inline constexpr std::array kTuningNames = {"stock", "tuned"};
constexpr NameList Names(Tuning /*any*/) { return kTuningNames; }

// What FSDP splits among the ranks. kHsdp is kZero3 within each node, and replicates across nodes.
enum class Shard : uint8_t { kNone, kZero2, kZero3, kHsdp };
inline constexpr std::array kShardNames = {"none", "zero2", "zero3", "hsdp"};
constexpr NameList Names(Shard /*any*/) { return kShardNames; }

enum class Task : uint8_t { kTrain, kInfer };
inline constexpr std::array kTaskNames = {"train", "infer"};
constexpr NameList Names(Task /*any*/) { return kTaskNames; }

// The last five are the ceilings, whose samples are millions of operations or of bytes.
enum class Work : uint8_t {
  kModel,
  kScript,
  kCollective,
  kMatmul,
  kMemory,
  kTransfer,
  kMemtest,
  kStorage
};
inline constexpr std::array kWorkNames = {"model",  "script",   "collective", "matmul",
                                          "memory", "transfer", "memtest",    "storage"};
constexpr NameList Names(Work /*any*/) { return kWorkNames; }

// The state of a run, or of a case.
enum class State : uint8_t { kQueued, kRunning, kSucceeded, kFailed, kCancelled };
inline constexpr std::array kStateNames = {"queued", "running", "succeeded", "failed", "cancelled"};
constexpr NameList Names(State /*any*/) { return kStateNames; }

// Why a run waits, failed, or fell short of its aim. A later release may add reasons, so code that
// only passes one on keeps its text.
enum class Reason : uint8_t {
  kAccuracyNotReached,
  kAgentLost,
  kAgentsBusy,
  kBadData,
  kBadMessage,
  kBadSpec,
  kCancelled,
  kDeviceUnused,
  kDiverged,
  kEndedEarly,
  kEngineError,
  kGpuBusy,
  kInterrupted,
  kJobEnded,
  kJobMemory,
  kMismatch,
  kMissingFramework,
  kNcclError,
  kNoAgent,
  kNoProgress,
  kNoSpace,
  kNoSteps,
  kOutOfMemory,
  kPeerLost,
  kRefused,
  kScriptError,
  kScriptExited,
  kStopped,
  kStorageError,
  kTimeLimit,
  kTimeout,
  kUnsteady,
  kUnsupported,
  kWaitingTurn,
  kWorkerError,
  kWorkerExited,
  kWorkerKilled,
  kWorkerMissing,
  kWrongResult
};
inline constexpr std::array kReasonNames = {"accuracy_not_reached",
                                            "agent_lost",
                                            "agents_busy",
                                            "bad_data",
                                            "bad_message",
                                            "bad_spec",
                                            "cancelled",
                                            "device_unused",
                                            "diverged",
                                            "ended_early",
                                            "engine_error",
                                            "gpu_busy",
                                            "interrupted",
                                            "job_ended",
                                            "job_memory",
                                            "mismatch",
                                            "missing_framework",
                                            "nccl_error",
                                            "no_agent",
                                            "no_progress",
                                            "no_space",
                                            "no_steps",
                                            "out_of_memory",
                                            "peer_lost",
                                            "refused",
                                            "script_error",
                                            "script_exited",
                                            "stopped",
                                            "storage_error",
                                            "time_limit",
                                            "timeout",
                                            "unsteady",
                                            "unsupported",
                                            "waiting_turn",
                                            "worker_error",
                                            "worker_exited",
                                            "worker_killed",
                                            "worker_missing",
                                            "wrong_result"};
static_assert(kReasonNames.size() == static_cast<size_t>(Reason::kWrongResult) + 1);
constexpr NameList Names(Reason /*any*/) { return kReasonNames; }

}  // namespace trainbench::run
