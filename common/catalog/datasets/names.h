#pragma once

#include <string>
#include <vector>

namespace trainbench::datasets {

// Returns the data sets that --data takes by name. "synthetic" is not among them.
std::vector<std::string> Names();

}  // namespace trainbench::datasets
