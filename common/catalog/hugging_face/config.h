#pragma once

#include <string>
#include <string_view>

namespace trainbench::catalog {

// Every description that DescribeConfig returns begins with this line.
inline constexpr std::string_view kFromConfig = "# Made from a Hugging Face config.json.\n";

// Returns the description of the causal language model that transformers builds from this
// config.json. Throws InputError, which begins with `origin` and names the key that is to blame.
std::string DescribeConfig(const std::string& origin, std::string_view json);

}  // namespace trainbench::catalog
