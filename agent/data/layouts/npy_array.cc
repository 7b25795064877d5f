#include "agent/data/layouts/npy_array.h"

#include <bit>
#include <boost/locale/encoding_utf.hpp>
#include <cmath>

#include "agent/data/files/bytes.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

// Returns 0 unless the type is a boolean, an integer or a real number.
size_t NumberWidth(std::string_view type) {
  const size_t width = type.size() == 3 ? type[2] - '0' : 0;
  if (!std::has_single_bit(width) || width > 8) return 0;
  const char kind = type[1];
  return kind == 'i' || kind == 'u' || kind == 'b' || (kind == 'f' && width > 1) ? width : 0;
}

double NumberOf(std::string_view bytes, std::string_view type) {
  const uint64_t bits = Cursor(bytes).Unsigned(bytes.size(), type[0] == '>');
  if (type[1] == 'i') {
    const size_t spare = 64 - 8 * bytes.size();
    return static_cast<int64_t>(bits << spare) >> spare;
  }
  if (type[1] != 'f') return bits;
  if (bytes.size() == 2) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return bytes.size() == 8 ? std::bit_cast<double>(bits)
                           : std::bit_cast<float>(static_cast<uint32_t>(bits));
}

}  // namespace

NpyInfo ReadNpyInfo(const fs::path& path) {
  constexpr uint64_t kMostHeaderBytes = 1 << 16;
  const File file = File::Open(path);
  if (auto info = ParseNpyHeader(file.Read(0, std::min(file.Size(), kMostHeaderBytes))))
    return *info;
  throw InputError(path.string() + (file.Size() == 0 ? " is empty" : " has no valid NumPy header"),
                   kDamageAdvice);
}

NpyArray::NpyArray(const fs::path& path) : path_(path), info_(ReadNpyInfo(path)) {
  const std::string& type = info_.type;
  width_ = NumberWidth(type);
  if (type.size() > 2 && HoldsText())
    width_ = ParseNumber<uint16_t>(type.substr(2)).value_or(0) * (type[1] == 'U' ? 4 : 1);
  if (width_ == 0) {
    const std::string what = type == "|O"   ? "pickled Python objects, which are never run"
                             : type.empty() ? "records with named fields"
                                            : "values of type '" + type + "'";
    throw InputError(path.string() + " holds " + what,
                     "save images and labels as arrays of their own, of numbers or of str");
  }
  for (const int64_t size : info_.shape) count_ *= size;
  const File file = File::Open(path);
  const uint64_t held = (file.Size() - std::min(file.Size(), info_.data_offset)) / width_;
  if (held < static_cast<uint64_t>(count_)) {
    throw InputError(Concat(path.string(), " is cut off after ", held, " of ", count_, " values"),
                     kDamageAdvice);
  }
  content_ = file.Map();
}

int64_t NpyArray::Stride(size_t axis) const {
  int64_t stride = 1;
  for (size_t other = 0; other < info_.shape.size(); ++other) {
    if (info_.fortran_order ? other < axis : other > axis) stride *= info_.shape[other];
  }
  return stride;
}

std::string_view NpyArray::Bytes(int64_t index) const {
  return {content_.get() + info_.data_offset + index * width_, width_};
}

double NpyArray::Number(int64_t index) const { return NumberOf(Bytes(index), info_.type); }

std::string NpyArray::Text(int64_t index) const {
  std::string text(Bytes(index));
  if (info_.type[1] == 'U') {
    std::u32string letters;
    for (Cursor in(Bytes(index)); !in.Rest().empty();)
      letters += static_cast<char32_t>(in.Unsigned(4, info_.type[0] == '>'));
    text = boost::locale::conv::utf_to_utf<char>(letters);
  }
  return text.substr(0, text.find('\0'));
}

int64_t ClassNumber(double value) {
  if (value != std::floor(value) || std::abs(value) > 1e15)
    throw Malformed(Concat("holds the label ", value, ", which is not a class number"));
  return static_cast<int64_t>(value);
}

std::vector<int64_t> WholeNumbers(std::string_view bytes, std::string_view type) {
  const size_t width = NumberWidth(type);
  if (width == 0)
    throw Malformed(Concat("holds labels of type '", type, "', which are not class numbers"));
  std::vector<int64_t> values;
  for (Cursor in(bytes); !in.Rest().empty();)
    values.push_back(ClassNumber(NumberOf(in.Take(width), type)));
  return values;
}

}  // namespace trainbench::data
