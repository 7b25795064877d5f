// Which models each engine can run. Submission asks before it queues a run, and the worker again.
#pragma once

#include <optional>

#include "common/model/model.h"
#include "common/run/traits.h"

namespace trainbench::model {

// Returns why the model cannot run so, with advice. It includes run::Refusal.
std::optional<InputError> Refusal(const Model& model, const run::Configuration& configuration);

}  // namespace trainbench::model
