#pragma once

#include <map>
#include <optional>
#include <string>

namespace trainbench::slurm {

// The parts that are given add up.
struct Price {
  std::optional<double> node_hour;
  std::optional<double> core_hour;
  std::optional<double> gpu_hour;
};

struct Prices {
  // Returns the partition's price, or else the default. For a machine outside Slurm, pass "".
  std::optional<Price> PriceOf(const std::string& partition) const;

  std::string currency;
  // The key is the partition's name in lower case, or "" for the default.
  std::map<std::string, Price> by_partition;
};

}  // namespace trainbench::slurm
