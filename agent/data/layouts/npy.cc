#include "agent/data/layouts/npy.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "agent/data/files/bytes.h"
#include "agent/data/files/inflater.h"
#include "agent/data/layouts/records.h"
#include "common/core/text.h"

namespace trainbench::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  std::string type;
  std::vector<int64_t> shape;
  uint64_t data_offset = 0;
};

// What stands between `open` and `close` after the key, in the header's Python dictionary.
std::string_view ValueOf(std::string_view header, std::string_view key, char open, char close) {
  const size_t start = header.find(open, header.find(':', header.find(key)));
  const size_t end = start == std::string_view::npos ? start : header.find(close, start + 1);
  if (end == std::string_view::npos) throw Malformed("has a damaged header");
  return header.substr(start + 1, end - start - 1);
}

Header ReadHeader(const fs::path& path) {
  const std::string head = Head(path);
  Cursor in(head);
  if (in.Take(kMagic.size()) != kMagic) throw Malformed("is not a NumPy array");
  const uint8_t version = in.Take(2)[0];
  const std::string_view text = in.Take(in.Little(version == 1 ? 2 : 4));
  Header header{.type = std::string(ValueOf(text, "descr", '\'', '\'')),
                .data_offset = head.size() - in.Rest().size()};
  for (const std::string& part : Split(ValueOf(text, "shape", '(', ')'), ',')) {
    std::string_view digits = Trim(part);
    if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2's long.
    if (digits.empty()) continue;
    const auto size = ParseNumber<uint32_t>(digits);
    if (!size) throw Malformed("has a damaged header");
    header.shape.push_back(*size);
  }
  if (text.find("True") != std::string_view::npos) {
    throw InputError(path.string() + " is in Fortran order", "save np.ascontiguousarray(array)");
  }
  return header;
}

Records ReadImages(const fs::path& path) {
  const auto [type, sizes, offset] = ReadHeader(path);
  if (!type.ends_with("u1")) {
    throw InputError(Concat(path.string(), " holds values of type '", type, "'"),
                     "save pixels as uint8, from 0 to 255");
  }
  Records records{.path = path, .offset = offset};
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (const auto side = sizes.size() == 2 ? SquareSide(sizes[1]) : std::nullopt) {
    records.shape = {1, *side, *side};
  } else if (sizes.size() == 3) {
    records.shape = {1, sizes[1], sizes[2]};
  } else if (sizes.size() == 4 && is_channels(sizes[3])) {
    records.shape = {sizes[3], sizes[1], sizes[2]};
  } else if (sizes.size() == 4 && is_channels(sizes[1])) {
    records.shape = {sizes[1], sizes[2], sizes[3]};
    records.planar = true;
  } else {
    throw InputError(path.string() + " has the shape " + Join(sizes, "x"),
                     "save images as samples x height x width, with 1 or 3 channels if any");
  }
  CheckShape(records.shape);
  records.stride = records.shape.Bytes();
  records.count = sizes[0];
  return records;
}

std::vector<int64_t> ReadLabels(const fs::path& path) {
  const auto [type, sizes, offset] = ReadHeader(path);
  if (sizes.size() != 1 && (sizes.size() != 2 || sizes[1] != 1)) {
    throw InputError(path.string() + " has the shape " + Join(sizes, "x"),
                     "save one class number for each image");
  }
  const File file = File::Open(path);
  std::vector<int64_t> labels = WholeNumbers(file.Read(offset, file.Size() - offset), type);
  if (std::ssize(labels) != sizes[0])
    throw Malformed(Concat("holds ", labels.size(), " of ", sizes[0], " labels"));
  return labels;
}

bool NameHas(const fs::path& file, std::initializer_list<std::string_view> wanted) {
  const std::vector<std::string> words = WordsOf(file.stem().native());
  return std::ranges::find_first_of(words, wanted) != words.end();
}

}  // namespace

std::string NpyHeader(std::string_view type, const std::vector<int64_t>& shape) {
  std::string header = Concat(kMagic, '\1', '\0', static_cast<char>(kNpyHeaderBytes - 10), '\0',
                              "{'descr': '", type, "', 'fortran_order': False, 'shape': (",
                              Join(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  header.resize(kNpyHeaderBytes - 1, ' ');
  return header + '\n';
}

std::vector<int64_t> WholeNumbers(std::string_view bytes, std::string_view type) {
  const char kind = type.size() == 3 ? type[1] : '?';
  const size_t width = type.size() == 3 ? type[2] - '0' : 0;
  const bool integer =
      (kind == 'i' || kind == 'u' || kind == 'b') && std::has_single_bit(width) && width <= 8;
  if (!integer && (kind != 'f' || (width != 4 && width != 8))) {
    throw Malformed(Concat("holds labels of type '", type, "', which are not class numbers"));
  }
  std::vector<int64_t> values;
  for (Cursor in(bytes); !in.Rest().empty();) {
    const uint64_t bits = in.Unsigned(width, type[0] == '>');
    if (integer) {
      const size_t spare = kind == 'i' ? 64 - 8 * width : 0;
      values.push_back(static_cast<int64_t>(bits << spare) >> spare);
      continue;
    }
    const double value = width == 8 ? std::bit_cast<double>(bits)
                                    : std::bit_cast<float>(static_cast<uint32_t>(bits));
    if (value != std::floor(value) || std::abs(value) > 1e15) {
      throw Malformed(Concat("holds the label ", value, ", which is not a class number"));
    }
    values.push_back(static_cast<int64_t>(value));
  }
  return values;
}

Opener FindNpy(const Folder& folder) {
  std::vector<fs::path> images;
  std::vector<fs::path> labels;
  for (const fs::path& file : DataFiles(folder)) {
    if (file.extension() != ".npy") continue;
    if (NameHas(file, {"y", "labels", "label", "targets"})) {
      labels.push_back(file);
    } else if (NameHas(file, {"x", "images", "image", "inputs", "data"})) {
      images.push_back(file);
    }
  }
  if (images.empty()) return nullptr;
  return [=](Scratch& scratch, Progress&) {
    return PairFiles({"NumPy", ReadImages, ReadLabels}, images, labels, scratch);
  };
}

}  // namespace trainbench::data
