#include "common/base/npy.h"

#include <algorithm>

#include "common/base/text.h"

namespace trainbench {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;

// Returns the rest of the header's Python dictionary, from the value of `key` on.
std::string_view ValueOf(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.rfind(key));
  return colon == std::string_view::npos ? "" : Trim(dictionary.substr(colon + 1));
}

std::optional<std::vector<int64_t>> ParseShape(std::string_view value) {
  const size_t end = value.find(')');
  if (!value.starts_with('(') || end == std::string_view::npos) return std::nullopt;
  std::vector<int64_t> shape;
  double extent = 1;
  for (const std::string& part : Split(value.substr(1, end - 1), ',')) {
    std::string_view digits = Trim(part);
    if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2 marks its long integers.
    if (digits.empty()) continue;
    const int64_t size = ParseNumber<int64_t>(digits).value_or(-1);
    extent *= std::max<int64_t>(size, 1);
    if (size < 0 || extent > 0x1p56) return std::nullopt;
    shape.push_back(size);
  }
  return shape;
}

}  // namespace

std::optional<NpyInfo> ParseNpyHeader(std::string_view bytes) {
  const size_t length_offset = kMagic.size() + kVersionBytes;
  if (!bytes.starts_with(kMagic) || bytes.size() < length_offset + 4) return std::nullopt;
  const size_t start = length_offset + (bytes[kMagic.size()] == 1 ? 2 : 4);
  uint64_t length = 0;
  for (size_t i = start; i-- > length_offset;)
    length = length << 8 | static_cast<uint8_t>(bytes[i]);
  if (bytes.size() - start < length) return std::nullopt;

  const std::string_view dictionary = bytes.substr(start, length);
  const std::string_view type = ValueOf(dictionary, "descr");
  const std::string_view order = ValueOf(dictionary, "fortran_order");
  const auto shape = ParseShape(ValueOf(dictionary, "shape"));
  if (type.empty() || !shape || !(order.starts_with("True") || order.starts_with("False")))
    return std::nullopt;
  return NpyInfo{
      .type = std::string(type[0] == '[' ? "" : type.substr(1, type.find(type[0], 1) - 1)),
      .fortran_order = order.starts_with("True"),
      .shape = *shape,
      .data_offset = start + length};
}

std::string NpyHeader(std::string_view type, const std::vector<int64_t>& shape) {
  const size_t start = kMagic.size() + kVersionBytes + 2;
  std::string dictionary = Concat("{'descr': '", type, "', 'fortran_order': False, 'shape': (",
                                  Join(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  const size_t blocks = (start + dictionary.size()) / kNpyHeaderBytes + 1;
  const size_t length = blocks * kNpyHeaderBytes - start;
  dictionary.resize(length - 1, ' ');
  return Concat(kMagic, '\1', '\0', static_cast<char>(length & 255), static_cast<char>(length >> 8),
                dictionary, '\n');
}

}  // namespace trainbench
