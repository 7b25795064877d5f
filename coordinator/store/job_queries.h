#pragma once

#include <map>
#include <set>

#include "common/run/vocabulary.h"
#include "coordinator/store/queries.h"
#include "coordinator/store/row_loader.h"

// What the client asks about Slurm jobs. `results` is anything with the method Query of Client.
namespace trainbench::store {

struct CampaignJob {
  std::string campaign_id, id, cluster, partition, gpu_type, node_constraint;
  bool pending = false;  // Its agents have not all joined.
  std::string problem;   // Only JobsOf fills in what the agents found.
  TRAINBENCH_COLUMNS(campaign_id, id, cluster, partition, gpu_type, node_constraint, pending,
                     problem)
};
using CampaignJobs = std::vector<CampaignJob>;

struct JobAgent {
  std::string job_id;  // It is empty outside Slurm.
  std::string cluster, run_id;
  bool serves_all = false;  // It does not belong to one command.
  TRAINBENCH_COLUMNS(job_id, cluster, run_id, serves_all)
};

// Jobs and agents that release 0.1 stored have no cluster, and belong to any.
inline std::string SameCluster(const std::string& one, const std::string& other) {
  return Concat(" coalesce(nullif(", one, ", '') = nullif(", other, ", ''), 1) ");
}

// Returns the jobs that this user's open campaigns still count on.
CampaignJobs OpenJobs(auto& results, const std::string& user) {
  return LoadRows<CampaignJob>(results.Query(
      {"SELECT jobs.*, job_id AS id, jobs.state = 'pending' AS pending, NULL AS problem "
       "FROM jobs JOIN campaigns USING (campaign_id) "
       "WHERE campaigns.state = 'open' AND jobs.state <> 'ended' "
       "AND coalesce(request ->> '$.submitted_by', ?1) = ?1",
       {user}}));
}

// Returns the values of one key of the campaign's slurm_options.
Words SlurmOption(auto& results, const std::string& campaign, const std::string& key) {
  return FirstColumn(
      results.Query({"SELECT value FROM campaigns, json_each(request, ?2) WHERE campaign_id = ?1",
                     {campaign, "$.slurm_options.\"" + key + "\".values"}}));
}

// Returns the nodes for which the job was asked by name, or "".
std::string AskedNodes(auto& results, const CampaignJob& job) {
  const char* sql =
      "SELECT value ->> '$.node' FROM campaigns, json_each(request, '$.jobs') "
      "WHERE campaign_id = ?1 AND value ->> '$.id' = ?2 AND value -> '$.node' NOTNULL";
  return Join(FirstColumn(results.Query({sql, {job.campaign_id, job.id}})), ",");
}

// Returns the nodes on which each job ran the campaign's cases, or only that case, by the job's id.
std::map<std::string, std::set<std::string>> NodesOfJobs(auto& results, const std::string& campaign,
                                                         const std::string& only_case) {
  const std::string sql = Concat(
      "SELECT DISTINCT target ->> '$.job_id', node FROM client_cases AS c "
      "CROSS JOIN cases USING (case_id) WHERE target ->> '$.job_id' NOTNULL AND node NOTNULL AND ",
      only_case.empty() ? "c.campaign_id" : "c.case_id", " = ?1");
  const Table found = results.Query({sql, {only_case.empty() ? campaign : only_case}});
  std::map<std::string, std::set<std::string>> nodes;
  for (const Row& row : found.rows) {
    for (const std::string& name : Split(TextOf(row[1]), ',')) nodes[TextOf(row[0])].insert(name);
  }
  return nodes;
}

CampaignJobs JobsOf(auto& results, const std::string& campaign) {
  const std::string sql = Concat(
      "SELECT j.*, j.job_id AS id, j.state = 'pending' AS pending, max(n.problem) AS problem "
      "FROM jobs AS j LEFT JOIN nodes AS n ON n.job_id = j.job_id AND",
      SameCluster("n.cluster", "j.cluster"), "WHERE campaign_id = ?1 GROUP BY j.job_id, j.cluster");
  return LoadRows<CampaignJob>(results.Query({sql, {campaign}}));
}

// Returns the jobs that had GPUs from Slurm and could use none, if the campaign asks for GPUs.
CampaignJobs JobsWithUnusableGpus(auto& results, const std::string& campaign) {
  // A case on a GPU that names no job may have run in any.
  const char* sql =
      "WITH on_gpus AS (SELECT coalesce(target_job_id, '') FROM client_job_cases "
      "WHERE campaign_id = ?1 AND device = ?2 AND runs > 0) "
      "SELECT DISTINCT c.campaign_id, n.job_id AS id, n.partition, j.cluster, j.gpu_type, "
      "j.node_constraint, j.state = 'pending' AS pending, NULL AS problem "
      "FROM client_job_cases AS c "
      "CROSS JOIN nodes AS n USING (incarnation) "
      "CROSS JOIN client_job_agents AS a USING (incarnation) "
      "LEFT JOIN jobs AS j ON j.campaign_id = ?1 AND j.job_id = n.job_id "
      "WHERE c.campaign_id = ?1 AND (n.allocated_gpus > 0 OR j.gpu_type <> '') "
      "AND (n.gpu_count = 0 OR a.has_gpu_problem) "
      "AND n.job_id NOT IN on_gpus AND '' NOT IN on_gpus "
      "AND EXISTS (SELECT * FROM campaigns, json_each(request, '$.sweeps') WHERE campaign_id = ?1 "
      "AND instr(coalesce(value ->> '$.devices', ?2), ?2))";
  return LoadRows<CampaignJob>(results.Query({sql, {campaign, Name(run::Device::kCuda)}}));
}

// Counts the job's nodes whose agents have all gone.
size_t CountLostNodes(auto& results, const std::string& job_id, const std::string& cluster) {
  const std::string sql =
      Concat("SELECT node FROM nodes WHERE job_id = ?1 AND", SameCluster("cluster", "?2"),
             "GROUP BY node HAVING max(state = 'up') = 0");
  return results.Query({sql, {job_id, cluster}}).rows.size();
}

std::vector<JobAgent> AgentsUp(auto& results) {
  return LoadRows<JobAgent>(
      results.Query({"SELECT job_id, cluster, run_id, command_id IS NULL AS serves_all FROM nodes "
                     "JOIN client_job_agents USING (incarnation) WHERE state = 'up'"}));
}

}  // namespace trainbench::store
