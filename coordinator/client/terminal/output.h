#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "coordinator/client/analysis/presentation.h"

namespace trainbench::cli {

// Writes a line in which no control character can steer a terminal.
void Say(std::ostream& out, const std::string& text);
// To standard error, where all but results goes.
void Say(const std::string& text);

// To standard output, each table under its heading.
void PrintSections(const std::vector<analysis::Section>& sections, TableFormat format);

}  // namespace trainbench::cli
