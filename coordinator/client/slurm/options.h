#pragma once

#include <map>
#include <set>
#include <string>

#include "common/base/program.h"
#include "common/base/text.h"
#include "trainbench/v1/campaign.pb.h"

namespace trainbench::slurm {

struct JobSettings;

// This key of a request's slurm_options has a sentence for the nodes that got no job of their own.
inline constexpr const char* kLeftOutKey = "left-out";

struct SlurmOptions {
  // These hold the text as the user wrote it.
  Words partitions;
  std::string nodelist;
  std::string cpus;
  std::string mem;
  std::string time;
  std::string idle;
  Words sbatch;
  bool no_data_check = false;
  // Only a pool is told its size, since a campaign's jobs get theirs from its runs.
  std::string pool_nodes = "1";
  std::string pool_gpus;

  // Each node gets an exclusive job, where otherwise each kind of node gets one job.
  bool each_node = false;
  // For --like: the nodes that were measured before, by partition.
  std::map<std::string, std::set<std::string>> former_nodes;
  // A command may have more work for the jobs than its first campaign. These say how many times as
  // much, and how long agents wait for it without --idle.
  double work_factor = 1;
  uint32_t default_idle_s = 15;

  // Declares --slurm and the options that shape jobs, and with `each_node` also --nodelist.
  void Declare(Options command);
  void DeclareForPool(Options command);
  void DeclareShape(Options command);

  // Returns whether jobs are asked for. Throws InputError if they are only shaped.
  bool Given() const;
  // Returns `partitions`, split at commas.
  Words PartitionNames() const;
  // Throws InputError.
  JobSettings Parsed() const;

  // Records the options that shape jobs, for --like.
  void StoreIn(v1::CampaignRequest& request) const;
  // Takes each recorded option that the user has not given again.
  void Inherit(const v1::CampaignRequest& earlier);
};

}  // namespace trainbench::slurm
