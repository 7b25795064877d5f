#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <string>
#include <utility>

namespace trainbench {

// NULL, an integer, a real number or text. A large campaign has tens of millions, so one takes
// eight bytes, and copies share their text. std::variant would take forty.
class Cell {
 public:
  enum class Kind { kNull, kInteger, kReal, kText };

  // NULL: a value that was not measured.
  Cell() = default;
  template <std::integral Integer>
  Cell(Integer number) : bits_(OfInteger(static_cast<int64_t>(number))) {}
  Cell(double number);
  Cell(std::string text);
  Cell(const char* text) : Cell(std::string(text)) {}

  Cell(const Cell& other);
  Cell(Cell&& other) noexcept : bits_(std::exchange(other.bits_, kNull)) {}
  Cell& operator=(Cell other) noexcept {
    std::swap(bits_, other.bits_);
    return *this;
  }
  ~Cell();

  Kind GetKind() const;
  // Each of these may be called only on a cell of its kind.
  int64_t Integer() const;
  double Real() const;
  const std::string& Text() const;

  bool operator==(const Cell& other) const { return (*this <=> other) == 0; }
  // Cells are ordered by their kind first.
  std::partial_ordering operator<=>(const Cell& other) const;

 private:
  struct Box;

  // A real number is itself. All else lies in the bit patterns of NaNs that we never store.
  static constexpr uint64_t kNull = uint64_t{0xFFFC} << 48, kSmall = uint64_t{0xFFFD} << 48,
                            kBoxed = uint64_t{0xFFFE} << 48, kTag = uint64_t{0xFFFF} << 48;

  static uint64_t OfInteger(int64_t number);
  // Returns null unless the value is text or a large integer.
  Box* GetBox() const;

  uint64_t bits_ = kNull;
};

}  // namespace trainbench
