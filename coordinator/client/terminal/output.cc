#include "coordinator/client/terminal/output.h"

#include <iostream>
#include <utility>

namespace trainbench::cli {

void Say(std::ostream& out, const std::string& text) {
  out << EscapeForTerminal(text, /*multiline=*/true) + '\n';
}

void Say(const std::string& text) { Say(std::cerr, text); }

void PrintSections(const std::vector<analysis::Section>& sections, TableFormat format) {
  const char* gap = "";
  for (const auto& [heading, table] : sections) {
    std::cout << std::exchange(gap, "\n") << heading << "\n\n";
    Write(std::cout, table, format);
  }
}

}  // namespace trainbench::cli
