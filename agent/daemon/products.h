// In which types a rank multiplies, and the peak that follows from them.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

inline constexpr const char* kDataSheet = "data sheet";
inline constexpr const char* kMeasured = "measured";

// The share of a rank's FLOPs in each type, such as "bf16". Here "fp32" is always without TF32.
using TypeShares = std::map<std::string, double>;

// Gathers them from a rank's events.
class ProductTypes {
 public:
  void Note(const v1::WorkerEvent& event);
  // Leaves out types with less than 1 %, so that a model in bf16 has just the peak of bf16.
  TypeShares Shares() const;

 private:
  std::string precision_;
  double cudnn_share_ = 0;
  TypeShares profiled_;  // A script's precision says only what it was asked for.
};

v1::Peak KnownPeak(double flops_per_s, const std::string& source);
v1::Peak UnknownPeak(const std::string& why);

// Returns the rate of a device that does each share at the peak of its type.
v1::Peak MixedPeak(const TypeShares& shares,
                   const std::function<v1::Peak(const std::string& type)>& peak_of);

}  // namespace trainbench::agent
