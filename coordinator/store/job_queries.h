#pragma once

#include <string>

#include "coordinator/store/reader.h"

// What the CLI asks about Slurm jobs.
namespace trainbench::store {

// The jobs that open campaigns still count on.
inline Query OpenJobs() {
  return {
      "SELECT jobs.* FROM jobs JOIN campaigns USING (campaign_id) "
      "WHERE campaigns.state = 'open' AND jobs.state <> 'ended'"};
}

// Jobs and agents that release 0.1 stored have no cluster, and belong to any.
inline std::string SameCluster(const std::string& one, const std::string& other) {
  return " coalesce(nullif(" + one + ", '') = nullif(" + other + ", ''), 1) ";
}

// With the `problem` that their agents found, if any.
inline Query JobsOf(const std::string& campaign) {
  return {
      "SELECT jobs.*, max(seen.problem) AS problem FROM jobs LEFT JOIN nodes AS seen "
      "ON seen.job_id = jobs.job_id AND" +
          SameCluster("seen.cluster", "jobs.cluster") +
          "WHERE campaign_id = ?1 GROUP BY jobs.job_id, jobs.cluster",
      {campaign}};
}

// The jobs that ran some of a campaign which asks for GPUs, had GPUs from Slurm, and could use
// none.
inline Query UnusableGpus(const std::string& campaign) {
  return {
      "SELECT DISTINCT n.job_id, n.partition, j.gpu_type, j.node_constraint FROM stored_cases AS c "
      "CROSS JOIN stored_runs AS r USING (case_id) CROSS JOIN stored_seats AS s ON s.run = r.id "
      "CROSS JOIN nodes AS n USING (incarnation) "
      "LEFT JOIN jobs AS j ON j.campaign_id = ?1 AND j.job_id = n.job_id "
      "WHERE c.campaign_id = ?1 AND (n.allocated_gpus > 0 OR j.gpu_type <> '') "
      "AND (n.gpu_count = 0 OR n.problem LIKE 'its GPU%') "
      "AND NOT EXISTS (SELECT * FROM stored_cases WHERE campaign_id = ?1 AND device = 'cuda' "
      "AND succeeded > 0 AND coalesce(target ->> '$.job_id', n.job_id) = n.job_id) "
      "AND EXISTS (SELECT * FROM campaigns, json_each(request, '$.sweeps') WHERE campaign_id = ?1 "
      "AND coalesce(value ->> '$.devices', 'cuda') LIKE '%cuda%')",
      {campaign}};
}

// The job's nodes whose agents have all gone.
inline Query DesertedNodes(const std::string& job_id, const std::string& cluster) {
  return {"SELECT node FROM nodes WHERE job_id = ?1 AND" + SameCluster("cluster", "?2") +
              "GROUP BY node HAVING max(state = 'up') = 0",
          {job_id, cluster}};
}

// The jobs with agents up that serve any command. A NULL job stands for those outside Slurm.
inline Query ServingJobs() {
  return {
      "SELECT DISTINCT job_id, cluster FROM nodes AS n JOIN stored_agents AS a USING (incarnation) "
      "WHERE n.state = 'up' AND a.hello ->> '$.command_id' IS NULL"};
}

// For each of the cluster's jobs with agents that are up: how many, and their runs.
inline Query AgentsByJob(const std::string& cluster) {
  return {
      "SELECT job_id, count(*) AS agents, group_concat(DISTINCT run_id) AS runs FROM nodes "
      "WHERE state = 'up' AND" +
          SameCluster("cluster", "?1") + "GROUP BY job_id",
      {cluster}};
}

}  // namespace trainbench::store
