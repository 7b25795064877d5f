#pragma once

#include <optional>
#include <vector>

namespace trainbench::analysis {

struct Sensitivity {
  std::vector<double> weights;
  double r_squared = 0;
};

// Returns ParaDnn's weights, which are least-squares coefficients with each factor and the target
// standardised. A constant factor gets 0. Returns nothing if the target is constant, or if the
// factors do not vary independently of each other.
std::optional<Sensitivity> FitSensitivity(const std::vector<std::vector<double>>& factors,
                                          const std::vector<double>& target);

}  // namespace trainbench::analysis
