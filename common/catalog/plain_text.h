#pragma once

#include <string>
#include <string_view>

namespace trainbench::catalog {

// Returns text as editors and web pages leave it (UTF-8 or UTF-16, a byte order mark, any line
// ends, no-break and trailing spaces) as valid UTF-8 with "\n" and plain spaces, none at a line's
// end. Other bytes become U+FFFD.
std::string PlainText(std::string_view bytes);

}  // namespace trainbench::catalog
