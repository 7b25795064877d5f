// Turns an idea for the next measurement into a command, if that holds: `run` accepts it, known
// agents can meet it, it fits their memory, and it measures something new.
#pragma once

#include "coordinator/client/analysis/feasibility.h"

namespace trainbench::analysis {

// Options of `run`, without their dashes, and their values.
using Changes = std::vector<std::pair<std::string, std::string>>;

// It is empty if nothing is left to try.
struct Advice {
  std::string command;
  // They stand in where no command could work from here, as for imported results.
  std::string words;

  explicit operator bool() const { return !command.empty() || !words.empty(); }
  const std::string& Text() const { return command.empty() ? words : command; }
};

// What only the code that makes requests can tell.
struct Requests {
  // Returns false if --like would fail, for lack of a secret or since a script has changed.
  std::function<bool(const Text& campaign_id)> can_repeat;
  // Returns the command for a changed case that does without --like, or nothing.
  std::function<std::string(const CaseRow&, const Changes&)> spell_out;
  // Returns whether Slurm has the nodes for a changed case.
  std::function<bool(const CaseRow&, const Changes&)> slurm_has_nodes;
};

class Advisor {
 public:
  // `cases` are all cases of their campaigns, and must outlive it.
  Advisor(const CaseList& cases, std::vector<store::DescriptionRow> descriptions,
          const std::vector<store::HelloRow>& agents, Requests requests);

  std::optional<Capacity> CapacityFor(const Variant& variant) { return agents_.For(variant); }
  bool CanRun(const Variant& variant);
  bool IsNew(const Variant& variant) const { return feasibility_.IsNew(variant); }
  bool HasNodes(const CaseRow& row, const Words& nodes) const { return agents_.Has(row, nodes); }

  // `changes` turn the case into the variant, beside which they may repeat the case itself.
  Advice Offer(const Variant& variant, const Changes& changes);
  // Does the same for a script that must be edited first, which --like would refuse.
  Advice OfferAfterEditing(const Variant& variant, const Changes& changes);
  // Offers it on a GPU of the same agents, or else of a Slurm partition.
  Advice OfferOnGpu(const CaseRow& row);
  // These changes leave the settings alone, so the caller knows whether they teach something.
  Advice Repeat(const CaseRow& row, const Changes& changes);
  // Returns nothing unless every case of the campaign was measured and passes the test.
  Advice RepeatCampaign(const Text& campaign_id, const Changes& changes,
                        const std::function<bool(const CaseRow&)>& test);

 private:
  Advice Again(const CaseRow& row, const Changes& changes, bool may_use_like = true) const;
  bool SlurmHasNodes(const Variant& variant, const Changes& changes, const std::string& partition);

  std::map<Text, CaseList> campaigns_;
  KnownAgents agents_;
  Feasibility feasibility_;
  Requests requests_;
  std::map<Row, bool> slurm_answers_;
};

}  // namespace trainbench::analysis
