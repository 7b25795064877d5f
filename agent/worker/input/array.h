#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "common/model/model.h"

namespace trainbench::worker {

enum class Type : uint8_t { kByte, kInt64, kFloat, kDouble };

// A row-major array in host memory. Copies share the values.
struct Array {
  Type type = Type::kByte;
  model::Shape shape = {0};
  std::shared_ptr<std::byte> values;

  // The values are not initialised.
  static Array Allocate(Type type, model::Shape shape);
  template <typename Value>
  static Array CopyOf(Type type, const model::Shape& shape, const std::vector<Value>& values) {
    Array array = Allocate(type, shape);
    std::ranges::copy(std::as_bytes(std::span(values)), array.values.get());
    return array;
  }

  int64_t Rows() const { return shape[0]; }
  int64_t RowBytes() const;
  int64_t Bytes() const { return Rows() * RowBytes(); }

  template <typename Value>
  std::span<Value> Row(int64_t row) const {
    const int64_t bytes = RowBytes();
    return {reinterpret_cast<Value*>(values.get() + row * bytes), bytes / sizeof(Value)};
  }

  // Returns one row as an array of its own, which shares the values.
  Array Slice(int64_t row) const {
    return {type, {shape.begin() + 1, shape.end()}, {values, values.get() + row * RowBytes()}};
  }
  // Throws kBadData unless the values are floats.
  std::span<const float> AsFloats() const;

  // Copies the given rows to `out`, one after the other.
  void Gather(std::span<const int64_t> rows, std::byte* out) const;
  // Reads every page, so that later reads of a mapped file do not wait for the disk.
  void Touch() const;
};

using Arrays = std::vector<Array>;

// Maps a whole file as bytes, read-only. Throws kBadData with the advice if it is missing or empty.
Array MapFile(const std::filesystem::path& path, const char* advice);

// Maps a .npy file, read-only. Throws kBadData if it is missing, foreign or cut off.
Array MapNpy(const std::filesystem::path& path);

std::string NpyHeaderOf(const Array& array);
// Writes a .npy file, and creates its folder too.
void WriteNpy(const std::filesystem::path& path, const Array& array);

}  // namespace trainbench::worker
