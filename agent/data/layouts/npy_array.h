#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "agent/data/files/file.h"
#include "common/base/npy.h"

namespace trainbench::data {

// Throws InputError if the file is no NumPy array.
NpyInfo ReadNpyInfo(const fs::path& path);

// The numbers or strings of a .npy file, in any byte order and either order of axes. Copies share
// the mapped file. Thread-safe.
class NpyArray {
 public:
  // Throws InputError if the file is cut off or holds something else.
  explicit NpyArray(const fs::path& path);

  const fs::path& Path() const { return path_; }
  const NpyInfo& Info() const { return info_; }
  bool HoldsText() const { return info_.type[1] == 'U' || info_.type[1] == 'S'; }
  int64_t Count() const { return count_; }
  // Returns how many values lie between two neighbours along the axis.
  int64_t Stride(size_t axis) const;

  // Each takes the value's place in the file.
  double Number(int64_t index) const;
  std::string Text(int64_t index) const;

 private:
  std::string_view Bytes(int64_t index) const;

  fs::path path_;
  NpyInfo info_;
  size_t width_ = 0;
  int64_t count_ = 1;
  std::shared_ptr<const char> content_;
};

// Throws Malformed unless the value is whole.
int64_t ClassNumber(double value);
// Returns the values of an array of a NumPy type such as "<i8". Throws Malformed unless they are
// whole.
std::vector<int64_t> WholeNumbers(std::string_view bytes, std::string_view type);

}  // namespace trainbench::data
