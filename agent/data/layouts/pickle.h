#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench::data {

// A Python pickle of protocol 2 to 5, read as data. Nothing is imported or called: a call is only
// noted, with its arguments. Every failure throws Malformed.
class Pickle {
 public:
  enum class Kind : uint8_t { kOther, kInteger, kDictionary, kCall };

  struct Value {
    Kind kind = Kind::kOther;
    int64_t integer = 0;
    // Only bytes, text (in UTF-8) and names (without the module) have these.
    std::string_view bytes;
    // A sequence's items; a dictionary's keys and values in turn; a call's function, arguments and
    // state.
    std::vector<Value*> items;

    const Value& At(size_t index) const;
    // Returns null if the dictionary lacks the key.
    const Value* Find(std::string_view key) const;
  };

  struct Array {
    // A NumPy type, such as "<i8".
    std::string type;
    std::vector<int64_t> shape;
    std::string_view bytes;
  };

  // Values point into `bytes`, which must outlive them.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& Root() const { return *root_; }

  // Reads the call by which NumPy would rebuild an array.
  static Array ToArray(const Value& value);

 private:
  class Machine;

  std::deque<Value> values_;
  std::deque<std::string> recoded_;
  const Value* root_ = nullptr;
};

}  // namespace trainbench::data
