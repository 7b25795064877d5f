#include "coordinator/client/commands/traces.h"

#include <filesystem>
#include <set>

#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/scripts.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

std::set<std::string> AskedTraces(const v1::CampaignRequest& request) {
  std::set<std::string> files;
  for (const v1::Sweep& sweep : request.sweeps()) files.insert(sweep.trace());
  files.erase("");
  return files;
}

}  // namespace

void AnnounceTraces(const v1::CampaignRequest& request) {
  for (const std::string& file : AskedTraces(request)) {
    Say(Concat("note: the trace goes to ", file, ", or with several cases to ",
               scheduler::TraceOfCase(file, 1), " and so on"));
  }
}

void ListTraces(Client& client, const std::string& campaign_id) {
  const auto campaigns = Fetch(client, store::Requests({campaign_id}));
  if (AskedTraces(StoredRequest(*campaigns.at(0).request)).empty()) return;
  for (const store::CaseRow& row : Fetch(client, store::Cases({campaign_id}))) {
    const v1::RunSpec spec = StoredSpec(*Fetch(client, store::FindCase(*row.case_id)).at(0).spec);
    const std::string& file = spec.script().trace();
    if (file.empty() || row.runs == 0) continue;
    const std::string name = analysis::ShortCaseId(row.case_id);
    std::error_code ignored;
    Say(std::filesystem::exists(file, ignored)
            ? Concat("trace of ", name, ", for ui.perfetto.dev: ", file)
            : Concat(
                  "warning: the trace of ", name, " is not at ", file,
                  " on this machine; rank 0 saves it on its own node, if it trains with PyTorch"));
  }
}

}  // namespace trainbench::cli
