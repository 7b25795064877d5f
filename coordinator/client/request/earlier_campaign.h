#pragma once

#include <string>
#include <vector>

#include "coordinator/client/connection/client.h"
#include "coordinator/client/request/run_options.h"

// Measuring again what a stored campaign measured.
namespace trainbench::cli {

// For --like: the request of that campaign, or for a case's id of that case alone, changed by
// `options`. It has no id yet, but still its Slurm jobs and the options that shaped them.
// Throws InputError.
v1::CampaignRequest RequestLike(Client& client, const std::string& word, Choices options);

// "PARTITION" or "PARTITION:GPU_TYPE" for each of its jobs, as --slurm takes them.
std::vector<std::string> PartitionsOf(const v1::CampaignRequest& request);

// From the column `request` of store::Requests. Throws Error if it is damaged.
v1::CampaignRequest StoredRequest(const std::string& json);

}  // namespace trainbench::cli
