// Labels that stand where no label is known.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "agent/data/layouts/layout.h"

namespace trainbench::data {

// Returns those of a column's `labels` that may mark a row without one, as -1 and None do.
std::set<std::string> MarksAmong(const std::set<std::string>& labels);

// Returns the refusal of a test or validation split whose `count` images all have this label,
// unless they are so few that it may be chance, or the user keeps the label.
std::optional<LeftOut> PlaceholderSplit(Role role, uint64_t count, const std::string& label,
                                        const LayoutSpec& spec);
// Moves such splits to what is left out.
void LeaveOutPlaceholders(Dataset& dataset, const LayoutSpec& spec);

}  // namespace trainbench::data
