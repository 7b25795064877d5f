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

// Whether sbatch and a cluster's configuration are on this machine. It asks no controller.
bool IsSetUp();
bool IsInstalled();

// Empty if the controller does not tell. Throws InputError if SLURM_CLUSTERS chooses no one
// cluster.
std::string ClusterName();

// Whether a job that was stored with this cluster's name can be asked about from here.
bool IsReachable(const std::string& cluster);

// The option that keeps a job on this cluster, if it could otherwise go to another.
std::optional<std::string> ClusterOption();

// One record of `scontrol show`, by key.
using Fields = std::map<std::string, std::string>;
// The controller's slurm.conf. Empty if it does not tell.
Fields Configuration();
// What `scontrol show` prints for these words, by each record's name. Empty if it does not tell.
std::map<std::string, Fields> Show(const Words& what);

// One of Slurm's commands, without the variables that would change its meaning. Throws InputError
// if they are not installed.
Command SlurmCommand(const Words& arguments);
// A busy controller can take this long, and sbatch retries by itself.
inline constexpr double kPatienceSeconds = 180;
Captured Call(const Command& command, double patience_s = kPatienceSeconds);
// Why a call failed, as Slurm says it.
std::string WordsOf(const Captured& call);
// Throws Error in Slurm's words if the command fails.
std::string Output(const Words& arguments, const Fields& environment = {});

// The lines with at least `least` of `fields` fields, of which only the last may hold the
// separator. Missing ones are empty.
std::vector<Words> Records(const std::string& text, size_t fields, size_t least);

// While it lives, all calls together take at most so long.
class Deadline {
 public:
  explicit Deadline(double seconds);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();
};

}  // namespace trainbench::slurm
