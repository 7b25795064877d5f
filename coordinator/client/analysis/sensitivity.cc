#include "coordinator/client/analysis/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace trainbench::analysis {
namespace {

using Vector = std::vector<double>;

double Dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Gives them mean 0 and length 1, so that dot products are correlations. A constant gives none.
Vector Standardised(Vector values) {
  if (values.empty() || std::ranges::min(values) == std::ranges::max(values)) return {};
  const double mean = std::reduce(values.begin(), values.end()) / values.size();
  for (double& value : values) value -= mean;
  const double length = std::sqrt(Dot(values, values));
  for (double& value : values) value /= length;
  return values;
}

}  // namespace

std::optional<Sensitivity> FitSensitivity(const std::vector<Vector>& factors,
                                          const Vector& target) {
  const Vector y = Standardised(target);
  if (y.empty()) return std::nullopt;
  const size_t count = factors.size();
  std::vector<Vector> x(count);
  std::ranges::transform(factors, x.begin(), Standardised);
  // The normal equations are positive definite, so elimination needs no pivoting.
  std::vector<Vector> system(count, Vector(count + 1));
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < count; ++j)
      system[i][j] = i == j ? 1 : x[j].empty() ? 0 : Dot(x[i], x[j]);
    system[i][count] = Dot(x[i], y);
  }
  for (size_t pivot = 0; pivot < count; ++pivot) {
    if (system[pivot][pivot] < 1e-9) return std::nullopt;
    for (size_t row = 0; row < count; ++row) {
      const double factor = row == pivot ? 0 : system[row][pivot] / system[pivot][pivot];
      for (size_t j = 0; j <= count; ++j) system[row][j] -= factor * system[pivot][j];
    }
  }
  Sensitivity fit;
  for (size_t i = 0; i < count; ++i) {
    fit.weights.push_back(system[i][count] / system[i][i]);
    fit.r_squared += fit.weights[i] * Dot(x[i], y);
  }
  return fit;
}

}  // namespace trainbench::analysis
