#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace trainbench::analysis {

struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  double value = 0;
  // The interval is 95 %. A single run gives none.
  std::optional<Interval> interval;

  // Judges by the whole interval, if there is one.
  bool IsAbove(double bound) const { return (interval ? interval->low : value) > bound; }
};

// Throughputs vary by factors, so their statistics are those of their logarithms.
struct LogSample {
  int64_t count = 0;
  double mean = 0;
  double deviation = 0;  // 0 for fewer than two values.
};

// Returns half the width of Student's interval, which misses the truth with the chance `risk`.
double Margin(double standard_error, double freedom, double risk = 0.05);

// `values` are positive, and at least one.
LogSample SummariseLogs(const std::vector<double>& values);

// Returns the geometric mean, with Student's interval.
Estimate Level(const LogSample& sample);

// Returns how many times `sample` exceeds `baseline`, with Welch's interval.
Estimate Ratio(const LogSample& sample, const LogSample& baseline);

// Returns how many times the mean of `samples` exceeds that of their `baselines`. Each pair has its
// own level, as devices do. The interval is Welch's, from the spread within the samples.
Estimate PooledRatio(const std::vector<LogSample>& samples,
                     const std::vector<LogSample>& baselines);

// There must be at least one value.
double Median(std::vector<double> values);
// Returns the median absolute deviation, scaled to estimate a normal distribution's deviation.
double ScaledMad(const std::vector<double>& values);

// Returns the factor by which positive values grow from the first to the last, along the
// least-squares line through their logarithms. There must be at least three.
Estimate Trend(const std::vector<double>& values, double risk = 0.05);

struct Straggler {
  size_t rank = 0;
  // This is its step time over the median of the other ranks'.
  double slowdown = 0;
};

// Returns the slowest rank, if its own compute time clearly exceeds the others'.
std::optional<Straggler> FindStraggler(const std::vector<double>& step_seconds);

// Returns "1.52 times (1.41 to 1.63)", or from a single run "about 1.52 times".
std::string TimesText(const Estimate& ratio);
// Returns "37 %", or for a small share "2.5 %".
std::string PercentText(double fraction);

}  // namespace trainbench::analysis
