#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "common/base/text.h"

namespace trainbench::worker {

// Tells whether ranks hold the same bytes; it is no defence against anyone. Pass the result as
// `hash` to go on with more bytes.
inline uint64_t Hash(std::span<const std::byte> bytes, uint64_t hash = 1) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof(word), bytes.size() - at));
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  return hash;
}

inline std::string HashText(uint64_t hash) { return Concat(std::hex, hash); }

}  // namespace trainbench::worker
