#pragma once

#include <string>
#include <vector>

namespace trainbench::cli {

// For the shells' completion: prints what may follow these words, one on each line. `current` is
// the start of the next word. With nothing printed, the shell offers files.
void PrintCompletions(std::vector<std::string> words, const std::string& current);

}  // namespace trainbench::cli
