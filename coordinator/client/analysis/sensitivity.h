#pragma once

#include <optional>
#include <vector>

namespace trainbench::analysis {

struct Sensitivity {
  std::vector<double> weights;
  double r_squared = 0;
};

// ParaDnn's weights: least-squares coefficients, with each factor and the target standardised.
// Each factor has a value for each of the target's; a constant one gets 0. Nothing if the target
// is constant, or if the factors do not vary independently of each other.
std::optional<Sensitivity> FitSensitivity(const std::vector<std::vector<double>>& factors,
                                          const std::vector<double>& target);

}  // namespace trainbench::analysis
