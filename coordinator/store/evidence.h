#pragma once

#include <string>

#include "coordinator/store/queries.h"

// The rows that analysis reads. An empty list of campaigns stands for all.
namespace trainbench::store {

// Of each campaign's cases, by their numbers.
struct CaseRange {
  int64_t first = 1;
  int64_t last = INT64_MAX;
};

// The view `cases`, with param_count, flops_per_sample, and the gpu_type of its Slurm job.
Query CaseFacts(const Ids& campaigns);

// The runs that succeeded, oldest first. Besides the columns of `results` they have:
//   rate: samples_per_s, or for a collective its steps per second
//   round, and under --repeat auto a pairing that all runs which took turns share
//   other_load; throttled, as a share of the readings, with throttle_reasons and throttled_node
//   requested_precision, optimisations
Query GoodRuns(const Ids& campaigns, CaseRange range = {});
// The same with only those columns of `results` that ranking and warnings need.
Query RunRates(const Ids& campaigns);
// And with those that recommending needs.
Query RunCosts(const Ids& campaigns);

// run_id, rank, node, name, value: the metrics of good runs, and input_wait as a share of the time.
Query RankFigures(const Ids& campaigns, CaseRange range);

// What each device reached in each case of matmul and memory in any campaign, oldest first.
Query Ceilings();

// The rate of each device in each good run of a ceiling, and of each pair of nodes in one of
// allreduce: campaign_id, test, hardware, node, device, device_uuid, device_name, threads, value.
Query Readings();

// Each distinct hardware, name and value among the versions and settings of good runs.
Query Environments(const Ids& campaigns);

// campaign_id, name, site, state, submitted_at, request.
Query Requests(const Ids& campaigns);
// campaign_id, study, quick: of those that repeat a study.
Query Studies(const Ids& campaigns);
// The agents that the campaign's cases are pinned to.
Query NamedAgents(const std::string& campaign);
// campaign_id, spec, target.
Query FindCase(const std::string& case_id);
// The newest campaign in which the workload was measured, and how many such there are.
Query LatestWith(const std::string& workload);

// Of these runs' first ranks, with elapsed_s, and thinned to a few hundred rows for each run.
Query LossCurves(const Ids& runs);
Query AccuracyCurves(const Ids& runs);
Query TelemetryCurves(const Ids& runs);

}  // namespace trainbench::store
