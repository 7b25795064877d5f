#include "agent/worker/group.h"

#include <algorithm>
#include <cstring>

#include "agent/worker/failure.h"
#include "common/base/text.h"

namespace trainbench::worker {

double Group::Largest(double value) {
  for (const std::vector<double>& other : Gather({value})) value = std::max(value, other[0]);
  return value;
}

uint64_t Hash(std::span<const std::byte> bytes, uint64_t hash) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof(word), bytes.size() - at));
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 29;
  }
  return hash;
}

void RequireAgreement(Group& group, const std::vector<Fact>& facts, const std::string& advice) {
  std::string own;
  for (const Fact& fact : facts) own += fact.value + "\n";
  std::vector<std::vector<std::string>> values;
  for (const std::string& text : group.Share(own)) {
    values.push_back(Split(text, '\n'));
    values.back().resize(facts.size());  // Another release may know other facts.
  }
  for (size_t i = 0; i < facts.size(); ++i) {
    for (size_t rank = 1; rank < values.size(); ++rank) {
      if (values[rank][i] == values[0][i]) continue;
      throw Failure(Reason::kMismatch,
                    Concat("the ranks differ in their ", facts[i].name, ": rank 0 has ",
                           values[0][i], " and rank ", rank, " has ", values[rank][i]),
                    advice);
    }
  }
}

}  // namespace trainbench::worker
