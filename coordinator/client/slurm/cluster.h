#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/process.h"
#include "common/base/text.h"

// The cluster that Slurm's commands reach from here: this machine's, or the one that
// SLURM_CLUSTERS chooses. Only one thread may use these functions.
namespace trainbench::slurm {

// Returns whether sbatch and a cluster's configuration are here, without asking a controller.
bool IsSetUp();
bool IsInstalled();

// Returns "" if the controller does not tell. Throws InputError if SLURM_CLUSTERS names several.
std::string ClusterName();

// Returns whether a job that was stored with this cluster's name can be asked about from here.
bool IsReachable(const std::string& cluster);

// Returns the option that keeps a job on this cluster, if it could otherwise go to another.
std::optional<std::string> ClusterOption();

// One record of `scontrol show`, by key.
using Fields = std::map<std::string, std::string>;
// These return the controller's slurm.conf, and the records of `scontrol show` by their names.
// Both are empty if the controller does not tell.
Fields Configuration();
std::map<std::string, Fields> Show(const Words& what);

Words Chain(Words first, const Words& second);

// Returns one of Slurm's commands, without the variables that would change its meaning. Throws
// InputError if they are not installed.
Command SlurmCommand(const Words& arguments);
// A busy controller can take this long, and sbatch retries by itself.
inline constexpr double kPatienceSeconds = 180;
Captured Call(const Words& arguments, double patience_s = kPatienceSeconds);
// Returns why a call failed, in Slurm's words.
std::string FailureText(const Captured& call);
// Throws Error in Slurm's words if the command fails.
std::string Output(const Words& arguments, const Words& variables = {});

// Splits each line at "|" into `fields` fields, of which only the last may hold that character. It
// skips lines with fewer than `least`, and leaves other missing fields empty.
std::vector<Words> SplitListing(const std::string& text, size_t fields, size_t least);

// While it lives, all calls together take at most that many seconds.
class Deadline {
 public:
  explicit Deadline(double seconds);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();
};

}  // namespace trainbench::slurm
