// Reads and writes arrays of floats or bfloat16, of any length.

// The bits of a bfloat16.
using Half = uint16_t;
using HalfTag = hn::Rebind<Half, Tag>;
using WordTag = hn::RebindToUnsigned<Tag>;

// Products take bfloat16 in pairs along their depth. So they step through words of 32 bits.
template <typename Value>
inline constexpr int64_t kInWord = std::is_same_v<Value, Half> ? 2 : 1;

HWY_INLINE Vector Widen(hn::Vec<HalfTag> halves) {
  return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), halves)));
}

HWY_INLINE hn::Vec<HalfTag> Narrow(Vector values) {
  return hn::BitCast(HalfTag(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Tag>(), values));
}

HWY_INLINE Vector Read(Reals from, int64_t at) {
  if (!from.bf16) return Get(static_cast<const float*>(from.data) + at);
  return Widen(hn::LoadU(HalfTag(), static_cast<const Half*>(from.data) + at));
}

HWY_INLINE void Write(Vector values, Reals to, int64_t at) {
  if (!to.bf16) return Put(values, static_cast<float*>(to.data) + at);
  hn::StoreU(Narrow(values), HalfTag(), static_cast<Half*>(to.data) + at);
}

// Returns words that each hold a bfloat16 of the first and then one of the second.
HWY_INLINE Vector Pair(hn::Vec<HalfTag> first, hn::Vec<HalfTag> second) {
  return hn::Or(hn::BitCast(Tag(), hn::PromoteTo(WordTag(), first)), Widen(second));
}

// Both arrays are of one type.
HWY_INLINE Vector PairAt(Reals first, Reals second, int64_t at) {
  if (!first.bf16) return Pair(Narrow(Read(first, at)), Narrow(Read(second, at)));
  return Pair(hn::LoadU(HalfTag(), static_cast<const Half*>(first.data) + at),
              hn::LoadU(HalfTag(), static_cast<const Half*>(second.data) + at));
}

// The place of one whole vector in any array.
struct WholeLanes {
  HWY_INLINE Vector Read(Reals from) const { return HWY_NAMESPACE::Read(from, first); }
  HWY_INLINE void Write(Vector values, Reals to) const { HWY_NAMESPACE::Write(values, to, first); }
  HWY_INLINE Vector Within(Vector values) const { return values; }

  int64_t first;
};

// The place of an array's last few values. The other lanes read as zeros.
struct LastLanes {
  HWY_INLINE Vector Read(Reals from) const {
    if (!from.bf16) return hn::LoadN(Tag(), static_cast<const float*>(from.data) + first, count);
    return Widen(hn::LoadN(HalfTag(), static_cast<const Half*>(from.data) + first, count));
  }
  HWY_INLINE void Write(Vector values, Reals to) const {
    if (!to.bf16) return hn::StoreN(values, Tag(), static_cast<float*>(to.data) + first, count);
    hn::StoreN(Narrow(values), HalfTag(), static_cast<Half*>(to.data) + first, count);
  }
  HWY_INLINE Vector Within(Vector values) const {
    return hn::IfThenElseZero(hn::FirstN(Tag(), count), values);
  }

  int64_t first, count;
};

// Calls work(place) for each vector of any count of values.
template <typename Work>
HWY_INLINE void ForLanes(int64_t count, Work work) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) work(WholeLanes{first});
  if (first < count) work(LastLanes{first, count - first});
}

#if HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16
inline constexpr bool kMultipliesPairs = true;
#else
inline constexpr bool kMultipliesPairs = false;
#endif

// Adds to each sum the product of its floats, or the two products of its pairs.
template <typename Value>
HWY_INLINE Vector AddProducts(Vector a, Vector b, Vector sum) {
  if constexpr (std::is_same_v<Value, float>) {
    return hn::MulAdd(a, b, sum);
  } else {
#if HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16
    const hn::Repartition<hwy::bfloat16_t, Tag> pairs;
    Vector unused = sum;  // Only processors without the instruction keep a second sum.
    return hn::ReorderWidenMulAccumulate(Tag(), hn::BitCast(pairs, a), hn::BitCast(pairs, b), sum,
                                         unused);
#else
    const auto first = [](Vector words) HWY_ATTR {
      return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::BitCast(WordTag(), words)));
    };
    const Vector second = hn::BitCast(Tag(), hn::Set(WordTag(), 0xFFFF0000));
    return hn::MulAdd(hn::And(a, second), hn::And(b, second), hn::MulAdd(first(a), first(b), sum));
#endif
  }
}
