// Which models each engine can run. Submission asks before it queues a run, and the worker again.
#pragma once

#include <optional>

#include "common/model/model.h"
#include "common/run/traits.h"

namespace trainbench::model {

// The layers that the engine native computes. Each of its forms fails to compile without them all.
using NativeLayer = std::variant<Dense, Conv, MaxPool, AvgPool, AdaptiveAvgPool, BatchNorm,
                                 Activation, Recurrent, Add, Reshape, Select>;
template <typename Layer>
concept InNative = std::is_constructible_v<NativeLayer, std::in_place_type_t<Layer>>;
// The layers that it computes in a language model.
template <typename Layer>
concept InNativeLanguage = OneOf<Layer, Embedding, Positions, Dropout, Dense, GatedDense,
                                 Activation, LayerNorm, RmsNorm, Attention, GroupedAttention, Add>;

// Returns why the model cannot run so, with advice. It includes run::Refusal.
std::optional<InputError> Refusal(const Model& model, const run::Configuration& configuration);

}  // namespace trainbench::model
