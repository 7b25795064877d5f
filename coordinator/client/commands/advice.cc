// Gives the advisor the stored rows, and the answers of the code that makes requests.
#include "common/base/digest.h"
#include "common/base/files.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using analysis::Changes, store::CaseRow, store::Text;

bool CanRepeat(const v1::CampaignRequest& request) {
  const auto is_unchanged = [](const auto& script) {
    // Agents may see a file that this machine does not.
    const std::optional<std::string> text = ReadFile(script.second.path());
    return !text || Sha256().Add(*text).Hex() == script.second.content_hash();
  };
  return Secrets().Lacking(request).empty() && std::ranges::all_of(request.scripts(), is_unchanged);
}

// Returns the request as `run --like` makes it. `slurm` gets the options that are for Slurm.
v1::CampaignRequest Changed(Client& client, const CaseRow& row, const Changes& changes,
                            slurm::SlurmOptions& slurm) {
  Choices choices;
  for (const auto& [name, value] : changes)
    (name == "slurm"    ? slurm.partitions
     : name == "sbatch" ? slurm.sbatch
                        : choices[name])
        .push_back(value);
  return RequestLike(client, *row.case_id, choices, !slurm.partitions.empty());
}

std::string SpellOut(Client& client, const CaseRow& row, const Changes& changes) {
  slurm::SlurmOptions slurm;
  try {
    const v1::CampaignRequest request = Changed(client, row, changes, slurm);
    // The printed command has only the campaign's own jobs, and no trace.
    const bool is_whole =
        slurm.partitions.empty() && slurm.sbatch.empty() && request.sweeps(0).trace().empty();
    return is_whole ? CommandsOf(request).at(0) : "";
  } catch (const InputError&) {
    return "";
  }
}

bool SlurmHasNodes(Client& client, const CaseRow& row, const Changes& changes) {
  if (!slurm::Slurm::IsSetUp()) return false;
  slurm::SlurmOptions slurm;
  try {
    v1::CampaignRequest request = Changed(client, row, changes, slurm);
    slurm::Slurm::InheritJobs(request, slurm);
    return slurm.Given() && slurm::Slurm(client).HasNodesFor(slurm, scheduler::Completed(request));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

analysis::Advisor AdvisorOf(Client& client, const Words& campaigns, const store::CaseList& cases) {
  const auto can_repeat = [&client, known = std::map<Text, bool>()](const Text& id) mutable {
    if (client.IsExport()) return false;  // --like would look for it in the user's own home.
    if (!known.contains(id))
      known[id] = CanRepeat(StoredRequest(*Fetch(client, store::Requests({*id})).at(0).request));
    return known[id];
  };
  return {cases,
          Fetch(client, store::Descriptions(campaigns)),
          Fetch(client, store::Hellos()),
          {can_repeat, std::bind_front(SpellOut, std::ref(client)),
           std::bind_front(SlurmHasNodes, std::ref(client))}};
}

}  // namespace trainbench::cli
