#include "agent/data/files/bytes.h"
#include "agent/data/files/inflater.h"
#include "agent/data/layouts/npy_array.h"
#include "agent/data/layouts/pickle.h"
#include "agent/data/layouts/raw_images.h"

namespace trainbench::data {
namespace {

constexpr Shape kShape{3, 32, 32};
constexpr uint64_t kImageBytes = 3072;
constexpr size_t kTrainingBatches = 5;

struct Batch {
  RawImages raw;
  std::vector<int64_t> labels;
  int64_t classes = 0;
};

bool IsPickle(const fs::path& path) { return Head(path).starts_with('\x80'); }

// Each record starts with its label; CIFAR-100 puts a coarse one before it.
Batch ReadBinary(const fs::path& path) {
  const File file = File::Open(path);
  const uint64_t label_bytes = path.filename().native().find("batch") == std::string::npos ? 2 : 1;
  const uint64_t stride = label_bytes + kImageBytes;
  if (file.Size() == 0 || file.Size() % stride != 0) {
    throw Malformed(Concat("is cut off: its size is no multiple of ", stride, " bytes"));
  }
  Batch batch{.raw = {path, label_bytes, stride, file.Size() / stride, kShape, true},
              .classes = label_bytes == 2 ? 100 : 10};
  for (uint64_t i = 0; i < batch.raw.count; ++i) {
    batch.labels.push_back(static_cast<uint8_t>(file.Read(i * stride + label_bytes - 1, 1)[0]));
  }
  return batch;
}

std::vector<int64_t> ReadLabels(const Pickle::Value& list) {
  if (list.kind == Pickle::Kind::kCall) {
    const Pickle::Array array = Pickle::ToArray(list);
    return WholeNumbers(array.bytes, array.type);
  }
  std::vector<int64_t> labels;
  for (const Pickle::Value* label : list.items) {
    if (label->kind != Pickle::Kind::kInteger)
      throw Malformed("has a label that is not an integer");
    labels.push_back(label->integer);
  }
  return labels;
}

Batch ReadPickled(const fs::path& path, Scratch& scratch) {
  const File file = File::Open(path);
  const std::shared_ptr<const char> content = file.Map();
  const Pickle pickle({content.get(), file.Size()});
  const Pickle::Value* data = pickle.Root().Find("data");
  const Pickle::Value* fine = pickle.Root().Find("fine_labels");
  const Pickle::Value* labels = fine != nullptr ? fine : pickle.Root().Find("labels");
  if (data == nullptr || labels == nullptr)
    throw Malformed("is a pickle without 'data' and 'labels'");
  const Pickle::Array array = Pickle::ToArray(*data);
  Batch batch{.labels = ReadLabels(*labels), .classes = fine != nullptr ? 100 : 10};
  const uint64_t count = batch.labels.size();
  if (!array.type.ends_with("u1") ||
      array.shape != std::vector{std::ssize(batch.labels), kShape.Bytes()} ||
      array.bytes.size() != count * kImageBytes) {
    throw Malformed(Concat("does not hold ", count, " x 3072 bytes for its ", count, " labels"));
  }
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(array.bytes.data()) - reinterpret_cast<uintptr_t>(content.get());
  batch.raw = {path, offset, kImageBytes, count, kShape, true};
  if (offset >= file.Size()) {  // The pixels were stored as text.
    batch.raw.path = scratch.NewPath(path);
    batch.raw.offset = 0;
    File::Create(batch.raw.path).Write(0, array.bytes);
  }
  return batch;
}

LabelledImages ReadSplit(const std::vector<fs::path>& files, Scratch& scratch) {
  std::vector<LabelledImages> batches;
  for (const fs::path& file : files) {
    Parsing(file, [&] {
      const Batch batch = IsPickle(file) ? ReadPickled(file, scratch) : ReadBinary(file);
      for (const int64_t label : batch.labels) {
        if (label < 0 || label >= batch.classes) {
          throw Malformed(
              Concat("holds the label ", label, ", but has only ", batch.classes, " classes"));
        }
      }
      batches.push_back(OpenRawImages(batch.raw, batch.labels));
    });
  }
  return Concatenated(std::move(batches));
}

std::vector<std::string> ReadClassNames(const fs::path& path) {
  const std::string content = Head(path);
  std::vector<std::string> names;
  if (!IsPickle(path)) {
    for (const std::string& line : Split(content, '\n')) {
      if (!Trim(line).empty()) names.emplace_back(Trim(line));
    }
    return names;
  }
  const Pickle pickle(content);
  for (const char* key : {"label_names", "fine_label_names"}) {
    if (const Pickle::Value* list = pickle.Root().Find(key)) {
      for (const Pickle::Value* name : list->items) names.emplace_back(name->bytes);
    }
  }
  return names;
}

}  // namespace

// The binary files have no header, so only their names tell what they are.
Opener FindCifar(const Folder& folder) {
  std::map<Role, std::vector<fs::path>> batches;
  fs::path names;
  for (const std::string& name : folder.files) {
    const fs::path path = folder.path / name;
    const std::string stem = name.ends_with(".bin") ? name.substr(0, name.size() - 4) : name;
    const bool hundred = (stem == "train" || stem == "test") && (stem != name || IsPickle(path));
    if (stem.starts_with("data_batch_") && ParseNumber<int>(stem.substr(11))) {
      batches[Role::kTrain].push_back(path);
    } else if (stem == "test_batch" || hundred) {
      batches[RoleOf(stem)].push_back(path);
    } else if (name == "batches.meta" || name == "batches.meta.txt" || name == "meta" ||
               name == "fine_label_names.txt") {
      names = path;
    }
  }
  if (batches.empty()) return nullptr;
  return [=](const Context& context) {
    Dataset dataset{.layout = "CIFAR"};
    for (const auto& [role, files] : batches) {
      dataset.splits[role] = ReadSplit(files, context.scratch);
      if (files[0].filename().native().starts_with("data_batch") &&
          files.size() != kTrainingBatches) {
        dataset.warnings.push_back(
            Concat("found ", files.size(), " of CIFAR-10's 5 training batches"));
      }
    }
    if (!names.empty()) dataset.class_names = Parsing(names, [&] { return ReadClassNames(names); });
    return dataset;
  };
}

}  // namespace trainbench::data
