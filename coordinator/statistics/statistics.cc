#include "coordinator/statistics/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

#include "common/base/text.h"

namespace trainbench::analysis {
namespace {

// Healthy ranks differ by up to a tenth.
constexpr double kStragglerSlowdown = 1.25;

Estimate Around(double log_value, double standard_error, double freedom, double risk = 0.05) {
  const double margin = Margin(standard_error, freedom, risk);
  return {std::exp(log_value),
          Interval{std::exp(log_value - margin), std::exp(log_value + margin)}};
}

double SquaredError(const LogSample& sample) {
  return sample.deviation * sample.deviation / sample.count;
}

}  // namespace

double Margin(double standard_error, double freedom, double risk) {
  return standard_error * boost::math::quantile(boost::math::students_t(freedom), 1 - risk / 2);
}

LogSample SummariseLogs(const std::vector<double>& values) {
  LogSample sample{.count = std::ssize(values)};
  for (const double value : values) sample.mean += std::log(value) / sample.count;
  double squares = 0;
  for (const double value : values) squares += std::pow(std::log(value) - sample.mean, 2);
  if (sample.count > 1) sample.deviation = std::sqrt(squares / (sample.count - 1));
  return sample;
}

Estimate Level(const LogSample& sample) {
  if (sample.count < 2) return {std::exp(sample.mean)};
  return Around(sample.mean, std::sqrt(SquaredError(sample)), sample.count - 1);
}

Estimate Ratio(const LogSample& sample, const LogSample& baseline) {
  return PooledRatio({sample}, {baseline});
}

Estimate PooledRatio(const std::vector<LogSample>& samples,
                     const std::vector<LogSample>& baselines) {
  const auto count = static_cast<double>(samples.size());
  double difference = 0, squared_error = 0, spread = 0;
  bool repeated = true;
  for (size_t i = 0; i < samples.size(); ++i) {
    difference += (samples[i].mean - baselines[i].mean) / count;
    for (const LogSample& side : {samples[i], baselines[i]}) {
      repeated = repeated && side.count > 1;
      const double part = SquaredError(side) / (count * count);
      squared_error += part;
      if (repeated) spread += part * part / (side.count - 1);
    }
  }
  if (!repeated) return {std::exp(difference)};
  return Around(difference, std::sqrt(squared_error),
                spread > 0 ? squared_error * squared_error / spread : 1);
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double ScaledMad(const std::vector<double>& values) {
  const double median = Median(values);
  std::vector<double> distances = values;
  for (double& value : distances) value = std::abs(value - median);
  return 1.482602218505602 * Median(distances);
}

Estimate Trend(const std::vector<double>& values, double risk) {
  const LogSample all = SummariseLogs(values);
  const auto span = static_cast<double>(all.count - 1);
  double squares = 0, products = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double place = i / span - 0.5;
    squares += place * place;
    products += place * (std::log(values[i]) - all.mean);
  }
  const double slope = products / squares;
  const double residual = std::max(0.0, all.deviation * all.deviation * span - slope * products);
  return Around(slope, std::sqrt(residual / (span - 1) / squares), span - 1, risk);
}

std::optional<Straggler> FindStraggler(const std::vector<double>& step_seconds) {
  if (step_seconds.size() < 2) return std::nullopt;
  std::vector<double> others = step_seconds;
  others.erase(std::ranges::max_element(others));
  const double median = Median(others);
  const auto slowest = std::ranges::max_element(step_seconds);
  if (!(median > 0 && *slowest >= kStragglerSlowdown * median)) return std::nullopt;
  return Straggler{static_cast<size_t>(slowest - step_seconds.begin()), *slowest / median};
}

std::string TimesText(const Estimate& ratio) {
  const std::string text = FormatFixed(ratio.value, 2) + " times";
  if (!ratio.interval) return "about " + text;
  return Concat(text, " (", FormatFixed(ratio.interval->low, 2), " to ",
                FormatFixed(ratio.interval->high, 2), ")");
}

std::string PercentText(double fraction) {
  const bool small = fraction != 0 && std::abs(fraction) < 0.095;
  return FormatFixed(100 * fraction, small ? 1 : 0) + " %";
}

}  // namespace trainbench::analysis
