#pragma once

#include <string>
#include <vector>

#include "coordinator/client/connection/client.h"
#include "coordinator/client/request/run_options.h"

// Measuring again what a stored campaign measured.
namespace trainbench::cli {

// A campaign that gave every node a job has these keys among its slurm_options: all the nodes that
// it was meant for, and partitions that have them, as --slurm takes them.
inline constexpr const char* kNodelistKey = "nodelist";
inline constexpr const char* kPartitionsKey = "partitions";

struct StoredCase {
  v1::RunSpec spec;
  v1::Target target;
  bool same_hardware = true;  // Only agents of the case's hardware kind may repeat it.
};

// Returns the lists that yield this one case. What its spec cannot tell comes from `stored`, the
// campaign's sweeps that have its workload.
v1::Sweep SweepOfCase(const StoredCase& one_case, const v1::Sweep& stored);

// Returns the request, or that of one of its cases, changed by `options`. It keeps its Slurm jobs
// and the options that shaped them. Throws InputError.
v1::CampaignRequest RequestLike(v1::CampaignRequest request,
                                const std::optional<StoredCase>& one_case, Choices options);

// Does the same for the word of --like, and gives each job the nodes that it measured, as far as
// the request should return to them. `elsewhere` says that the user names other hardware.
v1::CampaignRequest RequestLike(Client& client, const std::string& word, const Choices& options,
                                bool elsewhere);

// Returns whether a sweep has `--on each`.
bool AsksForEach(const v1::CampaignRequest& request);

// Returns "PARTITION" or "PARTITION:GPU_TYPE" for each of its jobs, as --slurm takes them.
std::vector<std::string> PartitionsOf(const v1::CampaignRequest& request);

// Parses the column `request` of store::Requests. Throws Error if it is damaged.
v1::CampaignRequest StoredRequest(const std::string& json);
// Does the same for the column `spec` of store::FindCase.
v1::RunSpec StoredSpec(const std::string& json);

}  // namespace trainbench::cli
