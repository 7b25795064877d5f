#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace trainbench::worker {

// The ranks of one run. Every rank makes the same calls in the same order, and each call returns
// what all of them passed, by rank. A lost or silent peer makes a call throw.
class Group {
 public:
  virtual ~Group() = default;

  // Goes through the store, so it also works between ranks that disagree about everything else.
  virtual std::vector<std::string> Share(const std::string& text) = 0;
  // Goes through the network that carries the gradients. All ranks pass equally many values.
  virtual std::vector<std::vector<double>> Gather(const std::vector<double>& values) = 0;

  double Largest(double value);
};

class SoloGroup : public Group {
 public:
  std::vector<std::string> Share(const std::string& text) override { return {text}; }
  std::vector<std::vector<double>> Gather(const std::vector<double>& values) override {
    return {values};
  }
};

// Shows whether ranks hold the same bytes, and is not cryptographic. Pass the result as
// `hash` to go on with more bytes.
uint64_t Hash(std::span<const std::byte> bytes, uint64_t hash = 1);

// Something that must be the same on all ranks, such as {"data", FINGERPRINT}. Each takes one line.
struct Fact {
  std::string name;
  std::string value;
};

// Throws kMismatch with `advice` on every rank, showing the first two values that differ.
void RequireAgreement(Group& group, const std::vector<Fact>& facts, const std::string& advice);

}  // namespace trainbench::worker
