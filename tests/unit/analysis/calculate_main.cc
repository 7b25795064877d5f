// `calculate NAME` applies a statistic to the series on standard input, one to a line.
#include <iostream>
#include <iterator>
#include <sstream>

#include "coordinator/client/analysis/sensitivity.h"
#include "coordinator/statistics/rounds.h"

namespace trainbench::analysis {
namespace {

using Series = std::vector<double>;

Series Bounds(const Estimate& estimate) {
  return {estimate.value, estimate.interval->low, estimate.interval->high};
}

RoundRates ByRound(const Series& series) {
  RoundRates rates;
  for (const double rate : series) rates.emplace(rates.size(), rate);
  return rates;
}

Series Calculate(const std::string& name, const std::vector<Series>& series) {
  if (name == "level") return Bounds(Level(SummariseLogs(series[0])));
  if (name == "welch") return Bounds(Ratio(SummariseLogs(series[0]), SummariseLogs(series[1])));
  if (name == "paired") return Bounds(*PairedRatio(ByRound(series[0]), ByRound(series[1])));
  if (name == "trend") return Bounds(Trend(series[0]));
  if (name == "mad") return {Median(series[0]), ScaledMad(series[0])};
  Sensitivity fit = *FitSensitivity({series.begin() + 1, series.end()}, series[0]);
  fit.weights.push_back(fit.r_squared);
  return fit.weights;
}

}  // namespace
}  // namespace trainbench::analysis

int main(int /*argc*/, char** argv) {
  std::vector<std::vector<double>> series;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream numbers(line);
    series.emplace_back(std::istream_iterator<double>(numbers), std::istream_iterator<double>());
  }
  std::cout.precision(17);
  for (const double value : trainbench::analysis::Calculate(argv[1], series))
    std::cout << value << '\n';
}
