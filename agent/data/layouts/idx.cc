#include "agent/data/files/bytes.h"
#include "agent/data/files/inflater.h"
#include "agent/data/layouts/raw_images.h"

namespace trainbench::data {
namespace {

constexpr uint64_t kImagesMagic = 2051;
constexpr uint64_t kLabelsMagic = 2049;

// Returns the header's numbers after the magic, which are sizes of the array that must fill the
// rest.
std::vector<int64_t> ReadSizes(const File& file, uint64_t magic) {
  const uint64_t rank = magic & 0xff;
  const std::string header = file.Read(0, 4 + 4 * rank);
  Cursor in(header);
  if (in.Big(4) != magic) throw Malformed("is not an IDX file of bytes");
  std::vector<int64_t> sizes(rank);
  double bytes = 1;
  for (int64_t& size : sizes) bytes *= size = static_cast<int64_t>(in.Big(4));
  const auto held = static_cast<double>(file.Size() - header.size());
  if (held != bytes) {
    throw Malformed(Concat(held < bytes ? "is cut off" : "is too long", ": it holds ",
                           file.Size() - header.size(), " bytes for an array of ",
                           Join(sizes, "x")));
  }
  return sizes;
}

RawImages ReadImages(const fs::path& path) {
  const std::vector<int64_t> sizes = ReadSizes(File::Open(path), kImagesMagic);
  const Shape shape{1, sizes[1], sizes[2]};
  CheckShape(shape);
  return {.path = path,
          .offset = 16,
          .stride = static_cast<uint64_t>(shape.Bytes()),
          .count = static_cast<uint64_t>(sizes[0]),
          .shape = shape};
}

std::vector<int64_t> ReadLabels(const fs::path& path) {
  const File file = File::Open(path);
  const std::string bytes = file.Read(8, ReadSizes(file, kLabelsMagic)[0]);
  const auto* first = reinterpret_cast<const uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

// A damaged file is known by its name, so that it is reported rather than overlooked.
uint64_t MagicOf(const fs::path& path) {
  const std::string head = Head(path);
  const uint64_t magic = head.size() < 4 ? 0 : Cursor(head).Big(4);
  if (magic == kImagesMagic || magic == kLabelsMagic) return magic;
  const std::string name = Lowercase(path.filename().native());
  for (const char* suffix : {"", ".gz"}) {
    if (name.ends_with(Concat("idx3-ubyte", suffix))) return kImagesMagic;
    if (name.ends_with(Concat("idx1-ubyte", suffix))) return kLabelsMagic;
  }
  return 0;
}

Dataset Open(const std::map<Role, fs::path>& images, const std::map<Role, fs::path>& labels,
             Scratch& scratch) {
  const auto require_partners = [](const auto& files, const auto& partners, const char* kind) {
    for (const auto& [role, file] : files) {
      if (partners.contains(role)) continue;
      throw InputError(Concat(file.string(), " has no file of ", kind, " beside it"),
                       "put the images and labels of each split into one folder");
    }
  };
  require_partners(images, labels, "labels");
  require_partners(labels, images, "images");
  const auto read = [&](const fs::path& file, auto reader) {
    return Parsing(file, [&] { return reader(scratch.Gunzipped(file)); });
  };
  Dataset dataset{.layout = "IDX"};
  for (const auto& [role, file] : images) {
    const RawImages raw = read(file, ReadImages);
    dataset.splits[role] = OpenRawImages(raw, read(labels.at(role), ReadLabels));
  }
  return dataset;
}

}  // namespace

Opener FindIdx(const Folder& folder) {
  std::vector<fs::path> images;
  std::vector<fs::path> labels;
  for (const fs::path& file : DataFiles(folder)) {
    const uint64_t magic = MagicOf(file);
    if (magic != 0) (magic == kImagesMagic ? images : labels).push_back(file);
  }
  if (images.empty() && labels.empty()) return nullptr;
  return [=](const Context& context) {
    const std::map<Role, fs::path> image_files = FilesByRole(images);
    return Open(image_files, FilesByRole(labels), context.scratch);
  };
}

}  // namespace trainbench::data
