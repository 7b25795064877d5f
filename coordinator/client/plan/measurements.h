// Finds the results of probes in the home, and runs those that have none.
#pragma once

#include "coordinator/client/plan/predictor.h"

namespace trainbench::plan {

class Measurements {
 public:
  struct Policy {
    bool reuses = true;
    bool measures = true;
    // It shows a campaign's progress, and returns false if the user interrupts it.
    std::function<bool(const std::string& campaign_id)> follow;
  };

  // The client and the question must outlive it.
  Measurements(cli::Client& client, const Question& question, slurm::SlurmOptions options,
               Policy policy)
      : client_(client),
        question_(question),
        options_(std::move(options)),
        policy_(std::move(policy)) {}

  // A probe that failed has a timing too. Throws Error if the user interrupts it.
  Timings Of(const std::vector<Probe>& probes);
  // Serves as a Survey.
  v1::Hello AgentOf(const Hardware& hardware, const v1::RunSpec& setting);
  // Measures the whole model, and returns its case.
  store::CaseRow Verify(const Candidate& candidate);

  // Returns those that gave all this, in order.
  const Words& Campaigns() const { return campaigns_; }

 private:
  using Requests = std::vector<std::pair<const Hardware*, v1::CampaignRequest>>;

  // Later campaigns replace the timings of earlier ones.
  Timings Read(const Words& campaigns);
  // Returns the ids of the campaigns once they have ended.
  Words Run(Requests requests);
  void Note(const std::string& campaign_id);

  cli::Client& client_;
  const Question& question_;
  slurm::SlurmOptions options_;
  Policy policy_;
  Words campaigns_;
};

// Returns the request that measures the candidate, as `run` would make it but without an id.
v1::CampaignRequest RequestToCheck(const Question& question, const Candidate& candidate);

}  // namespace trainbench::plan
