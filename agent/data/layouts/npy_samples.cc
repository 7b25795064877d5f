#include <algorithm>
#include <cmath>

#include "agent/data/files/bytes.h"
#include "agent/data/layouts/npy.h"
#include "agent/data/layouts/npy_array.h"
#include "agent/data/layouts/raw_images.h"

namespace trainbench::data {
namespace {

constexpr const char* kLabelAdvice = "save one class for each image";

// An array of images, and the distances between its neighbouring values.
struct Images {
  NpyArray array;
  Shape shape;
  int64_t channel_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  int64_t Count() const { return array.Info().shape[0]; }
  bool HoldsBytes() const { return array.Info().type.ends_with("u1"); }
};

InputError ShapeError(const NpyArray& array, const char* advice) {
  return {array.Path().string() + " has the shape " + Join(array.Info().shape, "x"), advice};
}

Images OpenImages(const fs::path& path) {
  const NpyArray array(path);
  if (array.HoldsText()) throw InputError(path.string() + " holds text", "save pixels as numbers");
  const std::vector<int64_t>& sizes = array.Info().shape;
  const auto stride = [&](size_t axis) { return array.Stride(axis); };
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (const auto side = sizes.size() == 2 ? SquareSide(sizes[1]) : std::nullopt)
    return {array, {1, *side, *side}, 0, *side * stride(1), stride(1)};
  if (sizes.size() == 3) return {array, {1, sizes[1], sizes[2]}, 0, stride(1), stride(2)};
  if (sizes.size() == 4 && is_channels(sizes[1]) && !is_channels(sizes[3]))
    return {array, {sizes[1], sizes[2], sizes[3]}, stride(1), stride(2), stride(3)};
  // A fourth channel is alpha.
  if (sizes.size() == 4 && (is_channels(sizes[3]) || sizes[3] == 4)) {
    return {array,
            {std::min<int64_t>(sizes[3], 3), sizes[1], sizes[2]},
            stride(3),
            stride(1),
            stride(2)};
  }
  throw ShapeError(array, "save images as samples x height x width, with 1 or 3 channels if any");
}

// Returns the factor that turns the values into pixels from 0 to 255. Real numbers and integers are
// judged apart, and over all splits, so that a dark split is not scaled differently.
double ScaleOf(const std::vector<const Images*>& all, char kind, int bits) {
  double least = 0;
  double most = 0;
  bool whole = true;
  const NpyArray* example = nullptr;
  for (const Images* images : all) {
    const NpyArray& array = images->array;
    if (images->HoldsBytes() || array.Info().type[1] != kind) continue;
    const std::pair before(least, most);
    for (int64_t i = 0; i < array.Count(); ++i) {
      const double value = array.Number(i);
      if (!std::isfinite(value))
        throw InputError(Concat(array.Path().string(), " holds the value ", value), "replace it");
      least = std::min(least, value);
      most = std::max(most, value);
      whole = whole && value == std::floor(value);
    }
    if (example == nullptr || before != std::pair(least, most)) example = &array;
  }
  // Resizing can overshoot a little.
  constexpr double kSlack = 1.002;
  // Real numbers that end below this are more likely normalised than dark.
  constexpr double kLeastPeak = 32;
  if (least >= 1 - kSlack) {
    if (bits != 0 && most > kSlack && most < (1 << bits)) return 1.0 / (1 << (bits - 8));
    if (most <= kSlack && (kind == 'f' || kind == 'b')) return 255;
    if (most <= 255 * kSlack && (whole || most >= kLeastPeak)) return 1;
  }
  const bool deep = least >= 0 && most > 255 && most <= UINT16_MAX;
  throw InputError(Concat(example->Path().string(), " holds values from ", least, " to ", most),
                   Concat("save pixels from 0 to 255 or from 0 to 1, without normalising them",
                          deep ? ", or pass --layout bits=N for samples of N bits" : ""));
}

Image Load(const Images& images, int64_t sample, double scale) {
  Image image = Image::Blank(images.shape);
  uint8_t* out = image.Row(0);
  const int64_t start = sample * images.array.Stride(0);
  // Deeper samples keep their high bits, as those of image files do.
  const double rounding = scale < 1 ? 0 : 0.5;
  for (int64_t y = 0; y < images.shape.height; ++y) {
    for (int64_t x = 0; x < images.shape.width; ++x) {
      const int64_t pixel = start + y * images.row_stride + x * images.column_stride;
      for (int64_t c = 0; c < images.shape.channels; ++c) {
        const double value = images.array.Number(pixel + c * images.channel_stride);
        *out++ = static_cast<uint8_t>(std::clamp(value * scale + rounding, 0.0, 255.0));
      }
    }
  }
  return image;
}

std::function<Image(size_t)> LoaderOf(const Images& images, double scale) {
  const NpyInfo& info = images.array.Info();
  const int64_t stride = images.array.Stride(0);
  if (!images.HoldsBytes() || info.fortran_order || stride != images.shape.Bytes()) {
    return [images, scale](size_t index) {
      return Load(images, index, images.HoldsBytes() ? 1 : scale);
    };
  }
  // The usual kind needs no conversion, and reading it keeps the file out of memory.
  const RawImages raw{.path = images.array.Path(),
                      .offset = info.data_offset,
                      .stride = static_cast<uint64_t>(stride),
                      .count = static_cast<uint64_t>(images.Count()),
                      .shape = images.shape,
                      .planar = images.channel_stride > 1};
  return OpenRawImages(raw, std::vector<int64_t>(raw.count)).load;
}

int64_t OneHotLabel(const NpyArray& array, int64_t sample) {
  int64_t label = -1;
  for (int64_t i = 0; i < array.Info().shape[1]; ++i) {
    const double value = array.Number(sample * array.Stride(0) + i * array.Stride(1));
    if (value == 0) continue;
    label = value == 1 && label == -1 ? i : -2;
  }
  if (label < 0) throw Malformed(Concat("does not mark exactly one class in row ", sample));
  return label;
}

// Numbers the names as they come.
std::vector<int64_t> ReadLabels(const NpyArray& array, std::map<std::string, int64_t>& names) {
  const std::vector<int64_t>& sizes = array.Info().shape;
  const bool one_hot = sizes.size() == 2 && sizes[0] > 1 && sizes[1] > 1 && !array.HoldsText();
  if (!one_hot && (sizes.empty() || std::ranges::max(sizes) != array.Count()))
    throw ShapeError(array, kLabelAdvice);
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < (one_hot ? sizes[0] : array.Count()); ++i) {
    if (array.HoldsText()) {
      labels.push_back(names.emplace(array.Text(i), names.size()).first->second);
    } else {
      labels.push_back(one_hot ? OneHotLabel(array, i) : ClassNumber(array.Number(i)));
    }
  }
  return labels;
}

void NumberByName(const std::map<std::string, int64_t>& names, Dataset& dataset) {
  for (const auto& [name, number] : names) dataset.class_names.push_back(name);
  std::vector<int64_t> numbers(names.size());
  for (const auto& [name, number] : NumberClasses(dataset.class_names))
    numbers[names.at(name)] = number;
  for (auto& [role, split] : dataset.splits) {
    for (int64_t& label : split.labels) label = numbers[label];
  }
}

}  // namespace

Dataset ReadArrays(const std::map<Role, std::vector<ArrayPair>>& splits, const LayoutSpec& spec) {
  Dataset dataset{.layout = "NumPy", .family = Family::kArrays};
  std::map<Role, std::vector<Images>> arrays;
  std::map<std::string, int64_t> names;
  std::map<bool, fs::path> labels_by_kind;
  Words sources;
  for (const auto& [role, pairs] : splits) {
    for (const ArrayPair& pair : pairs) {
      const Images& images = arrays[role].emplace_back(OpenImages(pair.images));
      Parsing(pair.images, [&] { CheckShape(images.shape); });
      std::vector<int64_t>& all_labels = dataset.splits[role].labels;
      if (pair.labels.empty()) {
        const int64_t label = names.emplace(pair.images.stem(), names.size()).first->second;
        all_labels.resize(all_labels.size() + images.Count(), label);
        sources = {"their files' names"};
        continue;
      }
      const NpyArray array(pair.labels);
      const std::vector<int64_t> labels =
          Parsing(pair.labels, [&] { return ReadLabels(array, names); }, kLabelAdvice);
      RequireLabelForEach(pair.images, images.Count(), labels.size());
      std::ranges::copy(labels, std::back_inserter(all_labels));
      labels_by_kind[array.HoldsText()] = pair.labels;
      sources.push_back(pair.labels.filename());
    }
  }
  if (labels_by_kind.size() > 1) {
    throw InputError(labels_by_kind[true].string() + " holds names, but " +
                         labels_by_kind[false].string() + " numbers",
                     "label all splits alike");
  }
  if (!names.empty()) NumberByName(names, dataset);

  std::vector<const Images*> all;
  for (const auto& [role, list] : arrays) {
    for (const Images& images : list) all.push_back(&images);
  }
  std::map<char, double> scales;
  for (const char kind : {'b', 'f', 'i', 'u'}) scales[kind] = ScaleOf(all, kind, spec.bits);
  dataset.labelling = "labelled by " + Abridged(sources);
  const auto is_unit = [&](const Images* images) {
    return scales[images->array.Info().type[1]] == 255;
  };
  if (std::ranges::any_of(all, is_unit)) dataset.labelling += ", with 1 taken as white";
  for (const auto& [role, list] : arrays) {
    std::vector<LabelledImages> sets;
    for (const Images& images : list) {
      const double scale = scales.at(images.array.Info().type[1]);
      sets.push_back({std::vector<int64_t>(images.Count()), LoaderOf(images, scale)});
    }
    dataset.splits[role].load = Concatenated(std::move(sets)).load;
  }
  return dataset;
}

}  // namespace trainbench::data
