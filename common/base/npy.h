// The header of NumPy's .npy format. It is our own code, because the worker reads it too and needs
// no library that a site would have to install.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench {

// The size of the headers that we write, unless an array has very many axes.
inline constexpr uint64_t kNpyHeaderBytes = 128;

struct NpyInfo {
  // It is a code such as "<i8", or empty for records with named fields.
  std::string type;
  bool fortran_order = false;
  // The product of the sizes is at most 2^56.
  std::vector<int64_t> shape;
  uint64_t data_offset = 0;
};

// Returns nothing unless `bytes` start with a whole and sound header.
std::optional<NpyInfo> ParseNpyHeader(std::string_view bytes);

// Returns what precedes a row-major array of this NumPy type, such as "|u1".
std::string NpyHeader(std::string_view type, const std::vector<int64_t>& shape);

}  // namespace trainbench
