#pragma once

#include <string>
#include <vector>

#include "common/base/program.h"
#include "coordinator/client/slurm/site_file.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::cli {

struct SlurmOptions {
  // As the user wrote them.
  std::vector<std::string> partitions;
  std::string nodelist;
  std::string cpus;
  std::string mem;
  std::string time;
  std::string idle;
  std::vector<std::string> sbatch;
  bool no_data_check = false;

  // One exclusive job for each node, instead of one for each kind of node.
  bool each_node = false;
  // For a command that has more work for the jobs than its first campaign: how many times as much,
  // and how long agents wait for it unless the user has said.
  double work_factor = 1;
  uint32_t default_idle_s = 15;

  // --slurm, the options that shape jobs, and with `each_node` also --nodelist.
  void Declare(Options command);
  void DeclareShape(Options command);

  // Whether jobs are asked for. Throws InputError if they are only shaped.
  bool Given() const;
  // `partitions`, split at commas.
  std::vector<std::string> PartitionNames() const;
  // Throws InputError.
  slurm::JobSettings Settings() const;

  // Records the options that shape jobs, for --like.
  void StoreIn(v1::CampaignRequest& request) const;
  // Takes the recorded options, as far as none of that name is given.
  void Inherit(const v1::CampaignRequest& earlier);
};

// Marks, among a request's slurm_options, that it ran in the user's own allocation.
inline constexpr const char* kInAllocation = "in-allocation";

}  // namespace trainbench::cli
