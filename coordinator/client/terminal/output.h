#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "coordinator/client/analysis/tables.h"

namespace trainbench::cli {

// Writes a line in which no control character can steer a terminal.
void Say(std::ostream& out, const std::string& text);
// Writes it to standard error, where all but results goes.
void Say(const std::string& text);

// Writes each table under its heading to standard output.
void PrintSections(const std::vector<analysis::Section>& sections, TableFormat format);

}  // namespace trainbench::cli
