// Enumerators by name. An enumeration takes part by declaring `NameList Names(Enum)` beside it,
// with the names in the order of its declaration.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trainbench {

using NameList = std::span<const char* const>;

template <typename Enum>
concept NamedEnum = requires(Enum value) { NameList(Names(value)); };

template <NamedEnum Enum>
constexpr const char* Name(Enum value) {
  return Names(value)[static_cast<size_t>(value)];
}

// Returns nothing for an unknown name, which includes the empty one.
template <NamedEnum Enum>
std::optional<Enum> FromName(std::string_view name) {
  const NameList names = Names(Enum{});
  for (size_t i = 0; i < names.size(); ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

template <NamedEnum Enum>
std::vector<std::string> AllNames() {
  return {Names(Enum{}).begin(), Names(Enum{}).end()};
}

template <NamedEnum Enum>
std::vector<Enum> AllValues() {
  std::vector<Enum> values(Names(Enum{}).size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Enum>(i);
  return values;
}

template <typename Enum>
class EnumSet {
 public:
  constexpr EnumSet(std::initializer_list<Enum> values = {}) {
    for (const Enum value : values) bits_ |= Bit(value);
  }
  constexpr bool Contains(Enum value) const { return (bits_ & Bit(value)) != 0; }

 private:
  static constexpr uint64_t Bit(Enum value) { return uint64_t{1} << static_cast<int>(value); }

  uint64_t bits_ = 0;
};

}  // namespace trainbench
