#pragma once

#include "common/catalog/fields.h"
#include "common/model/model.h"

namespace trainbench::catalog {

// Sets the frequencies and the rotary scale of `attention`, whose head size is known, as
// transformers computes them for sequences of `steps`. Throws InputError.
void ReadRotary(const Yaml& rotary, const Variables& variables, int64_t steps,
                model::GroupedAttention& attention);

}  // namespace trainbench::catalog
