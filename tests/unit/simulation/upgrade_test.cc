#include <gmock/gmock.h>

#include "common/base/files.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/store/database.h"
#include "coordinator/store/reader.h"

namespace trainbench::server {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// Stores an open campaign with a misspelt precision, one good run and one queued run.
void StoreRefusedCampaign(store::Store& results) {
  scheduler::Campaign campaign;
  campaign.request.set_id("earlier");
  campaign.request.set_repeat(2);
  v1::ScriptWork& script = (*campaign.request.mutable_scripts())["train.py"];
  script.add_arguments("{precision}");
  v1::Sweep& sweep = *campaign.request.add_sweeps();
  sweep.add_workloads("train.py");
  sweep.add_precisions("bf61");
  results.AddCampaign(campaign.request);

  scheduler::Case& only = campaign.cases.emplace_back();
  only.id = "earlier-c1";
  only.spec.set_workload("train.py");
  only.spec.set_nodes(1);
  only.spec.set_ranks_per_node(1);
  *only.spec.mutable_script() = script;
  results.AddCase(campaign, 0);
  results.EndRun(results.QueueRun("earlier-r1", only, 1), {run::State::kSucceeded, "", ""});
  results.QueueRun("earlier-r2", only, 2);
  results.Commit();
}

TEST(Upgrade, AStoredCampaignThatIsNowRefusedEndsAndKeepsItsResults) {
  const fs::path home = fs::temp_directory_path() / ("upgrade-" + RandomHex(8));
  fs::create_directories(home);
  {
    store::Store results(store::ResultsFile(home), /*serving=*/false);
    StoreRefusedCampaign(results);
    Dispatcher dispatcher(results, home, {}, 0);
    dispatcher.Commit(0);
    EXPECT_EQ(dispatcher.Progress("earlier").state(), "cancelled");
  }
  const Table runs = store::RunQuery(store::ResultsFile(home),
                                     {"SELECT state, reason, detail FROM stored_runs ORDER BY id"});
  fs::remove_all(home);
  ASSERT_EQ(runs.rows.size(), 2U);
  EXPECT_EQ(TextOf(runs.rows[0][0]), "succeeded");
  EXPECT_EQ(TextOf(runs.rows[1][0]), "failed");
  EXPECT_EQ(TextOf(runs.rows[1][1]), "unsupported");
  EXPECT_THAT(TextOf(runs.rows[1][2]), HasSubstr("unknown precision 'bf61'"));
}

}  // namespace
}  // namespace trainbench::server
