#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace trainbench::analysis {

struct Interval {
  double low = 0;
  double high = 0;
};

struct Estimate {
  double value = 0;
  // 95 %; there is none from a single run.
  std::optional<Interval> interval;

  // By its whole interval, if it has one.
  bool IsAbove(double bound) const { return (interval ? interval->low : value) > bound; }
};

// Throughputs vary by factors, so their statistics are those of their logarithms.
struct LogSample {
  int64_t count = 0;
  double mean = 0;
  double deviation = 0;  // 0 for fewer than two values.
};

// `values` are positive, and at least one.
LogSample SummariseLogs(const std::vector<double>& values);

// The geometric mean, with Student's interval.
Estimate Level(const LogSample& sample);

// How many times `sample` exceeds `baseline`, with Welch's interval.
Estimate Ratio(const LogSample& sample, const LogSample& baseline);

// How many times the mean of `samples` exceeds that of their `baselines`, one for each. Every one
// has its own level, as devices do. The interval is Welch's, from the spread within them.
Estimate PooledRatio(const std::vector<LogSample>& samples,
                     const std::vector<LogSample>& baselines);

// Of at least one value.
double Median(std::vector<double> values);
// The median absolute deviation, scaled to estimate a normal distribution's deviation.
double ScaledMad(const std::vector<double>& values);

// The factor by which positive values grow from the first to the last, along the least-squares
// line through their logarithms. They are at least three.
Estimate Trend(const std::vector<double>& values);

struct Straggler {
  size_t rank = 0;
  // Its step time over the median of the other ranks'.
  double slowdown = 0;
};

// The slowest rank, if its own compute time clearly exceeds the others'.
std::optional<Straggler> FindStraggler(const std::vector<double>& step_seconds);

}  // namespace trainbench::analysis
