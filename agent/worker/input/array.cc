#include "agent/worker/input/array.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "agent/worker/events.h"
#include "agent/worker/failure.h"
#include "common/base/files.h"
#include "common/base/npy.h"
#include "common/base/text.h"

namespace trainbench::worker {
namespace {

// Both are in the order of Type.
constexpr std::array<std::string_view, 4> kTypeNames = {"|u1", "<i8", "<f4", "<f8"};
constexpr std::array<int64_t, 4> kTypeBytes = {1, 8, 4, 8};

constexpr const char* kDecodeAgain = "run `trainbench data clean`, so that it is decoded again";

Failure BadFile(const std::filesystem::path& path, const std::string& problem,
                const char* advice = kDecodeAgain) {
  return {Reason::kBadData, Concat("the data file ", path.string(), " ", problem), advice};
}

}  // namespace

Array Array::Allocate(Type type, model::Shape shape) {
  Array array{type, std::move(shape)};
  array.values.reset(new std::byte[array.Bytes()], std::default_delete<std::byte[]>());
  return array;
}

std::span<const float> Array::AsFloats() const {
  if (type != Type::kFloat) throw Failure(Reason::kBadData, "an array does not hold floats", "");
  return {reinterpret_cast<const float*>(values.get()), Bytes() / sizeof(float)};
}

int64_t Array::RowBytes() const {
  int64_t bytes = kTypeBytes[static_cast<size_t>(type)];
  for (const int64_t size : std::span(shape).subspan(1)) bytes *= size;
  return bytes;
}

void Array::Gather(std::span<const int64_t> rows, std::byte* out) const {
  const int64_t bytes = RowBytes();
  for (const int64_t row : rows) out = std::copy_n(values.get() + row * bytes, bytes, out);
}

void Array::Touch() const {
  const volatile std::byte* bytes = values.get();
  for (int64_t at = 0, end = Bytes(); at < end; at += 4096) {
    [[maybe_unused]] const std::byte value = bytes[at];
    NoteProgress();
  }
}

Array MapFile(const std::filesystem::path& path, const char* advice) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw BadFile(path, Concat("cannot be opened: ", std::strerror(errno)), advice);
  const off_t size = lseek(file.Get(), 0, SEEK_END);
  if (size <= 0) throw BadFile(path, "is cut off", advice);
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.Get(), 0);
  if (start == MAP_FAILED)
    throw BadFile(path, Concat("cannot be mapped: ", std::strerror(errno)), advice);
  return {Type::kByte, {size}, {static_cast<std::byte*>(start), [size](std::byte* at) {
                                  munmap(at, size);
                                }}};
}

Array MapNpy(const std::filesystem::path& path) {
  const Array file = MapFile(path, kDecodeAgain);
  const size_t size = file.Bytes();
  const auto header = ParseNpyHeader({reinterpret_cast<const char*>(file.values.get()), size});
  const auto name = header ? std::ranges::find(kTypeNames, header->type) : kTypeNames.end();
  if (name == kTypeNames.end() || header->fortran_order || header->shape.empty() ||
      header->data_offset % 8 != 0) {
    throw BadFile(path, "is not a .npy file of a kind that trainbench writes");
  }
  Array array{static_cast<Type>(name - kTypeNames.begin()), header->shape};
  if (std::cmp_less(size, header->data_offset + array.Bytes())) throw BadFile(path, "is cut off");
  array.values = {file.values, file.values.get() + header->data_offset};
  return array;
}

std::string NpyHeaderOf(const Array& array) {
  return NpyHeader(kTypeNames[static_cast<size_t>(array.type)], array.shape);
}

void WriteNpy(const std::filesystem::path& path, const Array& array) {
  std::string content = NpyHeaderOf(array);
  content.append(reinterpret_cast<const char*>(array.values.get()), array.Bytes());
  std::filesystem::create_directories(path.parent_path());
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (!file || !WriteAll(file.Get(), content)) throw SystemError("write " + path.string());
}

}  // namespace trainbench::worker
