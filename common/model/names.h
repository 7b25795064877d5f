// What enumerators and operations are called in JSON, descriptions and messages.
#pragma once

#include <array>

#include "common/base/enum_names.h"
#include "common/model/model.h"

namespace trainbench::model {

// Each list is in the order of its type's declaration.
inline constexpr std::array kOperationNames = {"input",
                                               "dense",
                                               "conv",
                                               "max_pool",
                                               "avg_pool",
                                               "adaptive_avg_pool",
                                               "batch_norm",
                                               "layer_norm",
                                               "dropout",
                                               "activation",
                                               "embedding",
                                               "positions",
                                               "class_token",
                                               "recurrent",
                                               "attention",
                                               "add",
                                               "concatenate",
                                               "reshape",
                                               "transpose",
                                               "select",
                                               "gated_dense",
                                               "rms_norm",
                                               "grouped_attention"};
static_assert(kOperationNames.size() == std::variant_size_v<Operation>);

inline constexpr std::array kFunctionNames = {"relu",    "leaky_relu", "gelu",     "tanh",
                                              "sigmoid", "silu",       "gelu_tanh"};
inline constexpr std::array kCellNames = {"tanh", "lstm", "gru"};
inline constexpr std::array kDistributionNames = {"constant", "uniform", "normal"};
inline constexpr std::array kObjectiveNames = {"classify", "next_token", "reconstruct",
                                               "adversarial", "multi_label"};
inline constexpr std::array kDataKindNames = {"images",         "normal_values",   "uniform_values",
                                              "uniform_tokens", "counting_tokens", "sparse",
                                              "markov_tokens"};
inline constexpr std::array kAlgorithmNames = {"sgd", "adam", "rms_prop"};
inline constexpr std::array kHashFamilyNames = {"sim_hash", "winner_take_all"};

constexpr NameList Names(Function /*any*/) { return kFunctionNames; }
constexpr NameList Names(Cell /*any*/) { return kCellNames; }
constexpr NameList Names(Distribution /*any*/) { return kDistributionNames; }
constexpr NameList Names(Objective /*any*/) { return kObjectiveNames; }
constexpr NameList Names(DataKind /*any*/) { return kDataKindNames; }
constexpr NameList Names(Algorithm /*any*/) { return kAlgorithmNames; }
constexpr NameList Names(HashFamily /*any*/) { return kHashFamilyNames; }

using trainbench::Name;
inline const char* Name(const Operation& operation) { return kOperationNames[operation.index()]; }

}  // namespace trainbench::model
