#pragma once

#include <functional>

#include "common/run/traits.h"

namespace trainbench::run {

// Does the same as Refusal in traits.h. Its advice names another engine only if that `accepts`.
std::optional<InputError> Refusal(const Configuration& configuration,
                                  const std::function<bool(Engine)>& accepts);

}  // namespace trainbench::run
