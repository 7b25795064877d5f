#include "agent/data/layouts/pickle.h"

#include <map>

#include "agent/data/files/bytes.h"
#include "common/base/text.h"

namespace trainbench::data {
namespace {

constexpr size_t kMostSteps = 4'000'000;

Malformed Damaged() {
  return Malformed("is a damaged pickle, or one of something else than arrays and lists");
}

// Python 3 writes bytes in protocol 2 as text of the code points 0 to 255.
std::string Latin1(std::string_view utf8) {
  std::string bytes;
  for (Cursor in(utf8); !in.Rest().empty();) {
    const uint8_t first = in.Byte();
    bytes += static_cast<char>(first < 0x80 ? first : first << 6 | (in.Byte() & 0x3f));
  }
  return bytes;
}

}  // namespace

// The opcodes are those of Python's pickletools.
class Pickle::Machine {
 public:
  Machine(Pickle& pickle, std::string_view bytes)
      : pickle_(pickle), in_(bytes), recodable_(bytes.size()) {}

  Value* Run() {
    for (size_t step = 0; step < kMostSteps; ++step) {
      const uint8_t opcode = in_.Byte();
      if (opcode == '.') return Pop(1)[0];
      if (!PushLiteral(opcode) && !Remember(opcode)) Combine(opcode);
    }
    throw Malformed(Concat("is a pickle of more than ", kMostSteps, " values"));
  }

 private:
  bool Push(Value value) {
    stack_.push_back(&pickle_.values_.emplace_back(std::move(value)));
    return true;
  }
  bool PushInteger(int64_t value) { return Push({.kind = Kind::kInteger, .integer = value}); }
  bool PushString(size_t length_bytes) {
    return Push({.bytes = in_.Take(in_.Little(length_bytes))});
  }

  Value& Top() {
    if (stack_.empty()) throw Damaged();
    return *stack_.back();
  }

  std::vector<Value*> Pop(size_t count) {
    if (count > stack_.size()) throw Damaged();
    std::vector<Value*> popped(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<Value*> PopToMark() {
    if (marks_.empty()) throw Damaged();
    const size_t mark = marks_.back();
    marks_.pop_back();
    return Pop(stack_.size() - mark);
  }

  void Append(const std::vector<Value*>& items) {
    Top().items.insert(Top().items.end(), items.begin(), items.end());
  }

  std::string_view Line() {
    const std::string_view line = in_.Take(in_.Rest().find('\n'));
    in_.Take(1);
    return line;
  }

  bool PushLiteral(uint8_t opcode) {
    switch (opcode) {
      case 'N':
      case ']':
      case ')':
        return Push({});
      case 0x88:
        return PushInteger(1);
      case 0x89:
        return PushInteger(0);
      case 'K':
        return PushInteger(in_.Byte());
      case 'M':
        return PushInteger(static_cast<int64_t>(in_.Little(2)));
      case 'J':
        return PushInteger(static_cast<int32_t>(in_.Little(4)));
      case 0x8a: {  // LONG1
        const size_t width = in_.Byte();
        if (width > 8) throw Damaged();
        const size_t spare = (64 - 8 * width) % 64;
        return PushInteger(static_cast<int64_t>(in_.Little(width) << spare) >> spare);
      }
      case 'G':
        return Push({.bytes = in_.Take(8)});
      case 'U':
      case 'C':
      case 0x8c:
        return PushString(1);
      case 'T':
      case 'B':
      case 'X':
        return PushString(4);
      case 0x8e:
      case 0x96:
        return PushString(8);
      case '}':
        return Push({.kind = Kind::kDictionary});
      case 'c':  // GLOBAL: a module, then a name.
        Line();
        return Push({.bytes = Line()});
      default:
        return false;
    }
  }

  bool Remember(uint8_t opcode) {
    if (opcode == 'q' || opcode == 'r' || opcode == 0x94) {
      const uint64_t slot = opcode == 0x94 ? memo_.size() : in_.Little(opcode == 'q' ? 1 : 4);
      memo_[slot] = &Top();
      return true;
    }
    if (opcode != 'h' && opcode != 'j') return false;
    const auto remembered = memo_.find(in_.Little(opcode == 'h' ? 1 : 4));
    if (remembered == memo_.end()) throw Damaged();
    stack_.push_back(remembered->second);
    return true;
  }

  void Call() {
    Value call{.kind = Kind::kCall, .items = Pop(2)};
    if (call.At(0).bytes == "encode") {
      const std::string_view text = call.At(1).At(0).bytes;
      if (text.size() > recodable_) throw Damaged();
      recodable_ -= text.size();
      call = {.bytes = pickle_.recoded_.emplace_back(Latin1(text))};
    }
    Push(std::move(call));
  }

  void Combine(uint8_t opcode) {
    switch (opcode) {
      case 0x80:  // PROTO
        in_.Take(1);
        break;
      case 0x95:  // FRAME
        in_.Take(8);
        break;
      case '(':
        marks_.push_back(stack_.size());
        break;
      case 't':
        Push({.items = PopToMark()});
        break;
      case 0x85:
      case 0x86:
      case 0x87:  // TUPLE1 to TUPLE3
        Push({.items = Pop(opcode - 0x84)});
        break;
      case 'a':  // APPEND
      case 'b':  // BUILD
        Append(Pop(1));
        break;
      case 's':
        Append(Pop(2));
        break;
      case 'e':
      case 'u':
        Append(PopToMark());
        break;
      case 0x93:  // STACK_GLOBAL
        Push({.bytes = Pop(2)[1]->bytes});
        break;
      case 'R':
        Call();
        break;
      default:
        throw Damaged();
    }
  }

  Pickle& pickle_;
  Cursor in_;
  // Bounds the memory that one text, recoded again and again, could take.
  size_t recodable_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, Value*> memo_;
};

Pickle::Pickle(std::string_view bytes) { root_ = Machine(*this, bytes).Run(); }

const Pickle::Value& Pickle::Value::At(size_t index) const {
  if (index >= items.size()) throw Damaged();
  return *items[index];
}

const Pickle::Value* Pickle::Value::Find(std::string_view key) const {
  for (size_t i = 0; kind == Kind::kDictionary && i + 1 < items.size(); i += 2) {
    if (items[i]->bytes == key) return items[i + 1];
  }
  return nullptr;
}

Pickle::Array Pickle::ToArray(const Value& value) {
  // The call is _frombuffer(bytes, type, shape, order), or _reconstruct(...) with the state
  // (version, shape, type, is_fortran, bytes).
  const bool buffer = value.At(0).bytes == "_frombuffer";
  if (value.kind != Kind::kCall || (!buffer && value.At(0).bytes != "_reconstruct"))
    throw Damaged();
  const Value& parts = value.At(buffer ? 1 : 2);
  if (buffer ? parts.At(3).bytes != "C" : parts.At(3).integer != 0) {
    throw Malformed("holds an array in Fortran order");
  }
  const Value& type = parts.At(buffer ? 1 : 2);
  Array array{.type = Concat(type.At(2).At(1).bytes, type.At(1).At(0).bytes),
              .bytes = parts.At(buffer ? 0 : 4).bytes};
  for (const Value* size : parts.At(buffer ? 2 : 1).items) array.shape.push_back(size->integer);
  return array;
}

}  // namespace trainbench::data
