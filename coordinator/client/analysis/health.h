#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/statistics/statistics.h"

// Finds the devices and links that are slower than others of their kind, or that compute wrongly.
namespace trainbench::analysis {

struct Thresholds {
  // A suspect is this far below the median, as a share and in scaled MADs.
  double suspect = 0.10;
  double mads = 3.5;
  // It is slow if further runs show it slower by `accuse`, with the whole interval `beyond`.
  double accuse = 0.15;
  double beyond = 0.05;
};

// One test of one device, or of the link between two nodes.
struct Probe {
  // Probes of one kind should agree.
  std::string kind;
  // These are the rates of this check, that of the best earlier campaign, and what the site
  // expects. A typical earlier campaign would forgive a fault once it had lasted.
  std::vector<double> values;
  std::optional<double> history;
  std::optional<double> expected;
};

struct Screening {
  // This is the median of its kind, or the best if there are fewer than five.
  double usual = 0;
  // It is the probe's own, or its kind's if that is higher and a peer has fallen below its own.
  std::optional<double> history;
  bool has_peers = false;
  bool below_kind = false;
  bool below_history = false;
  bool below_expected = false;
  // For a suspect, this is a typical probe of its kind that is not suspect.
  std::optional<size_t> healthy;

  bool IsSuspect() const { return below_kind || below_history || below_expected; }
};

// Returns one for each probe.
std::vector<Screening> Screen(const std::vector<Probe>& probes, const Thresholds& thresholds);

struct Trial {
  bool accused = false;
  Estimate ratio;
  // This completes "as fast as", for example with "its own history".
  std::string against;
};

// Judges a suspect by its further runs alone: the first ones picked it for being low. `healthy`
// are the runs made beside them, if there was such a probe.
Trial Confirm(const Probe& suspect, const Screening& screening, const std::vector<double>& further,
              const std::vector<double>& healthy, const Thresholds& thresholds);

// Returns the checksum that more than half of these agree with, to within rounding.
std::optional<double> AgreedChecksum(const std::vector<double>& checksums);
bool SameChecksum(double a, double b);

}  // namespace trainbench::analysis
