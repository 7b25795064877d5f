// Finds the results of probes in the home or the site's export, and runs those that have none.
#pragma once

#include "coordinator/client/plan/predictor.h"
#include "coordinator/store/storage_rates.h"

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
  // Returns the home's, or if it has none and some timing came from the site's export, that one's.
  std::vector<store::StorageRow> StorageRates();
  // Measures the whole model, and returns its case.
  store::CaseRow Verify(const Candidate& candidate);

  // Returns those of the home that gave all this, in order.
  const Words& Campaigns() const { return campaigns_; }
  // Returns the path of the site's export, if some timing came from it.
  std::optional<std::string> SiteSource() const;

 private:
  using Requests = std::vector<std::pair<const Hardware*, v1::CampaignRequest>>;
  using ProbesByKey = std::map<std::string, const Probe*>;

  // Returns the good timings that the home has, or else the site's export.
  Timings Stored(const ProbesByKey& wanted);
  // Returns a request for each kind of node, with the probes that are not known yet.
  Requests RequestsFor(const std::vector<Probe>& probes, const Timings& known) const;
  // Returns what the site's export has for these probes.
  Timings ReadAtSite(const Words& keys);
  // Returns the ids of the campaigns once they have ended.
  Words Run(Requests requests);
  void Note(const std::string& campaign_id);

  cli::Client& client_;
  const Question& question_;
  slurm::SlurmOptions options_;
  Policy policy_;
  Words campaigns_;
  std::optional<cli::Client> site_;
  std::set<std::string> site_campaigns_;
};

// Returns the request that measures the candidate, as `run` would make it but without an id.
v1::CampaignRequest RequestToCheck(const Question& question, const Candidate& candidate);

}  // namespace trainbench::plan
