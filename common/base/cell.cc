#include "common/base/cell.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <limits>

namespace trainbench {

struct Cell::Box {
  std::string text;
  int64_t integer = 0;
  bool is_text = true;
  std::atomic<uint32_t> owners = 1;
};

Cell::Cell(double number)
    : bits_(std::bit_cast<uint64_t>(std::isnan(number) ? std::numeric_limits<double>::quiet_NaN()
                                                       : number)) {}

// Linux gives a process addresses of 48 bits unless it asks for more.
Cell::Cell(std::string text) : bits_(kBoxed | std::bit_cast<uint64_t>(new Box{std::move(text)})) {}

uint64_t Cell::OfInteger(int64_t number) {
  constexpr int64_t kLimit = int64_t{1} << 47;
  if (number >= -kLimit && number < kLimit) return kSmall | (static_cast<uint64_t>(number) & ~kTag);
  return kBoxed | std::bit_cast<uint64_t>(new Box{.integer = number, .is_text = false});
}

Cell::Cell(const Cell& other) : bits_(other.bits_) {
  if (Box* box = GetBox()) ++box->owners;
}

Cell::~Cell() {
  if (Box* box = GetBox(); box != nullptr && --box->owners == 0) delete box;
}

Cell::Box* Cell::GetBox() const {
  return (bits_ & kTag) == kBoxed ? std::bit_cast<Box*>(bits_ & ~kTag) : nullptr;
}

Cell::Kind Cell::GetKind() const {
  if (const Box* box = GetBox()) return box->is_text ? Kind::kText : Kind::kInteger;
  return bits_ == kNull ? Kind::kNull : (bits_ & kTag) == kSmall ? Kind::kInteger : Kind::kReal;
}

int64_t Cell::Integer() const {
  const Box* box = GetBox();
  return box != nullptr ? box->integer : static_cast<int64_t>(bits_ << 16) >> 16;
}

double Cell::Real() const { return std::bit_cast<double>(bits_); }

const std::string& Cell::Text() const { return std::bit_cast<Box*>(bits_ & ~kTag)->text; }

std::partial_ordering Cell::operator<=>(const Cell& other) const {
  if (bits_ == other.bits_) return std::partial_ordering::equivalent;
  const Kind kind = GetKind();
  if (kind != other.GetKind()) return kind <=> other.GetKind();
  if (kind == Kind::kText) return Text() <=> other.Text();
  if (kind == Kind::kReal) return Real() <=> other.Real();
  return Integer() <=> other.Integer();
}

}  // namespace trainbench
