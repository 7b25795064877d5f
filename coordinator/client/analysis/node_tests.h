// The tests of `check`: their names, their units, and which nodes take them together.
#pragma once

#include <set>

#include "coordinator/client/analysis/cases.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {

inline constexpr const char* kLinkTest = "allreduce";
inline constexpr const char* kArithmeticTest = "arithmetic";
// A verdict with this test is about the whole node.
inline constexpr const char* kAllTests = "all";
// These stand before or after the name of another test.
inline constexpr std::string_view kScalingOf = "scaling of ", kBaselineOf = "baseline of ",
                                  kSpreadOf = "spread of ", kInTokens = " in tokens/s";

struct NodeTest {
  std::string nodes;  // Several names are sorted, and joined by '+'.
  std::string test;
  std::optional<Device> device;

  bool IsLink() const { return test == kLinkTest; }
  auto operator<=>(const NodeTest&) const = default;
};

// A sweep's `probe` holds this tag, by which the test finds its cases again.
std::string TagOf(const NodeTest& test);
NodeTest TestOfTag(const std::string& tag, std::optional<Device> device);

// Rates are in FLOP/s, bytes/s, samples/s or tokens/s, and an efficiency is a fraction.
RateUnit UnitOfTest(const std::string& test);
// Returns such a figure as in "50,000 GFLOP/s".
std::string FigureText(const std::string& test, double figure);

// Returns all pairs of so many nodes, in at most as many rounds. No node is in a round twice.
using Pairs = std::vector<std::pair<size_t, size_t>>;
std::vector<Pairs> PairRounds(size_t nodes, size_t most_rounds = SIZE_MAX);

// Returns the nodes in groups of `size`, of which the last may overlap the one before.
Words GroupsOf(Words nodes, size_t size);

// Adds to `bad` the nodes that explain these faulty links or groups. One that is bad already does,
// or else one that has the most of them. A fault that shares no node with another blames all of its
// own.
void Blame(const Words& faulty, std::set<std::string>& bad);

}  // namespace trainbench::analysis
