#pragma once

#include <string>
#include <vector>

#include "agent/data/layouts/layout.h"
#include "agent/data/prepared.h"

namespace trainbench::data {

// Throws InputError, which counts them, if samples are left out that the user may want used. With
// `skip_bad` it returns warnings instead.
Words AccountFor(const std::vector<LeftOut>& left_out, const std::string& source, bool skip_bad);

// One sentence on how the source was read, and on what was left out.
std::string Understanding(const Prepared& prepared, const std::string& labelling,
                          const std::vector<LeftOut>& left_out);

}  // namespace trainbench::data
