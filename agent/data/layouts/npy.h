#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench::data {

inline constexpr uint64_t kNpyHeaderBytes = 128;

// The kNpyHeaderBytes that precede an array of this NumPy type, such as "|u1".
std::string NpyHeader(std::string_view type, const std::vector<int64_t>& shape);

// The values of an array of a NumPy type such as "<i8". Throws Malformed unless they are whole.
std::vector<int64_t> WholeNumbers(std::string_view bytes, std::string_view type);

}  // namespace trainbench::data
