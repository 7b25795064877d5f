#include <filesystem>
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/job_arguments.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

struct RecommendArguments : JobArguments {
  std::string workload;
  std::string global_batch;
};

// A plan's probes are cut models, which nobody means to train.
CaseList WithoutProbes(const std::vector<CaseRow>& cases) {
  return Where(RefsTo(cases), &CaseRow::probe, Text());
}

void PrintRankings(const std::vector<Ranking>& rankings, const TrainingJob& job, JobAdvice& advice,
                   TableFormat format) {
  const ScalingIndex scalings(rankings);
  for (const Ranking& ranking : rankings) {
    if (&ranking != rankings.data()) std::cout << '\n';
    PrintSections({Present(ranking, job)}, format);
    Say(std::cout, "\n" + AboutTime(ranking, job, advice));
    const Candidate& first = ranking[0];
    if (first.IsRanked() && (first.has_time || !advice.HasTimeFor(ranking))) {
      const std::string lines = "\n" + SbatchLines(first);
      Say(std::cout, format == TableFormat::kMarkdown ? "\n```" + lines + "\n```" : lines);
    }
    if (first.IsRanked()) {
      if (const auto scaling = PresentScaling(*first.row, scalings.For(*first.row))) {
        std::cout << '\n';
        PrintSections({*scaling}, format);
      }
    }
    std::string next;
    for (const Advice& it : advice.For(ranking)) next += "\nMeasure next: " + it.Text();
    if (!next.empty()) Say(std::cout, next);
  }
}

std::string SoleWorkload(const Invocation& invocation, Client& client) {
  std::set<std::string> names;
  const auto cases = Fetch(client, store::Cases(invocation.Campaigns(client)));
  for (const CaseRow* row : WithoutProbes(cases)) names.insert(*row->workload);
  if (names.size() == 1) return *names.begin();
  if (names.empty()) throw InputError("nothing has been measured", "start with `trainbench run`");
  throw InputError("several workloads were measured", "name one of " + Join(names, ", "));
}

// Results name a model's folder by its config.json.
std::string NameInResults(Client& client, const std::filesystem::path& target) {
  const std::filesystem::path plain = target.lexically_normal();
  for (const std::string name : {target, target / "config.json", plain, plain / "config.json"}) {
    if (!client.Query(store::LatestWith(name)).rows.empty()) return name;
  }
  return target;
}

bool HasMeasured(const Place& place, const std::string& workload) {
  Client client(place);
  if (!client.HasResults()) return false;
  if (!workload.empty())
    return !client.Query(store::LatestWith(NameInResults(client, workload))).rows.empty();
  return !client.Query({"SELECT 1 FROM client_cases WHERE spec -> '$.probe' ISNULL LIMIT 1"})
              .rows.empty();
}

// Returns the site's export if only that has the workload.
std::optional<Place> SiteInstead(const Invocation& invocation, const std::string& workload) {
  if (HasMeasured(invocation.place, workload)) return std::nullopt;
  std::optional<Place> site = slurm::Slurm(invocation.place).SiteResults();
  return site && HasMeasured(*site, workload) ? site : std::nullopt;
}

CaseList WithGlobalBatch(const CaseList& measured, const std::string& text) {
  if (text.empty()) return measured;
  const int64_t batch = ParseCount("--global-batch", text);
  CaseList chosen = Where(measured, &CaseRow::global_batch, batch);
  if (!chosen.empty()) return chosen;
  std::set<int64_t> others;
  for (const CaseRow* row : Where(measured, &CaseRow::global_batch))
    others.insert(*row->global_batch);
  throw InputError(Concat("no case with a global batch of ", batch, " was measured"),
                   others.empty() ? "leave --global-batch out"
                                  : "measure one, or give one of " + Join(others, ", "));
}

int PrintRecommendation(const Invocation& invocation, const RecommendArguments& arguments) {
  TrainingJob job = arguments.Parsed(slurm::Slurm(invocation.place).ReadPrices());
  if (arguments.Sizes() != 1) {
    throw InputError("a recommendation is for a job of one size",
                     "give one of --epochs, --samples and --tokens");
  }
  const std::optional<Place> site = SiteInstead(invocation, arguments.workload);
  Client client(site.value_or(invocation.place));
  const std::string workload = arguments.workload.empty()
                                   ? SoleWorkload(invocation, client)
                                   : NameInResults(client, arguments.workload);
  const Words latest = store::FirstColumn(client.Query(store::LatestWith(workload)));
  const bool chosen = invocation.all || !invocation.words.empty() || arguments.workload.empty();
  const InputError unmeasured(
      "no workload named '" + workload + "' has a steady, measured throughput" +
          (chosen ? " there" : ""),
      "name a model or script that `trainbench run` has measured; a plan's probes do not count");
  if (latest.empty()) throw InputError(unmeasured);
  const Words campaigns = chosen ? invocation.Campaigns(client) : Words{latest[0]};
  const auto runs = Fetch(client, store::GoodRuns(campaigns));
  Table answer = client.Query(store::Cases(campaigns));
  const auto cases = store::LoadRows<CaseRow>(answer);
  if (!invocation.ForMachines()) answer = {};  // That frees its memory.
  const CaseList measured =
      Measured(Where(WithoutProbes(cases), &CaseRow::workload, Text(workload)));
  if (measured.empty()) throw InputError(unmeasured);
  for (const std::string& note :
       UnrankedNotes(Where(WithoutProbes(cases), &CaseRow::workload, Text(workload))))
    Say("warning: " + note);
  job.checkpoints.measured = Fetch(client, store::StorageRates());
  if (!site) AddStorageOfSite(invocation.place, job.checkpoints);
  job.checkpoints.bytes_of = [all = Fetch(client, store::Descriptions(campaigns))](
                                 const CaseRow& row) { return CheckpointBytes(row, all); };
  const std::vector<Ranking> rankings =
      Recommend(WithGlobalBatch(measured, arguments.global_batch), RefsTo(runs),
                Fetch(client, store::CaseMetrics(campaigns)), job,
                Fetch(client, store::Overheads(campaigns)));
  Advisor advisor = AdvisorOf(client, campaigns, RefsTo(cases));
  JobAdvice advice(advisor, rankings);
  if (invocation.ForMachines()) {
    invocation.Print(Tabulate(rankings, job, cases, std::move(answer), advice));
    const Candidate& first = rankings[0][0];
    if (job.checkpoints.AreAsked() && !first.job_time.Seconds(Overhead::kCheckpoint))
      Say("warning: " + job.checkpoints.About(*first.row));
  } else {
    PrintRankings(rankings, job, advice, invocation.Format());
  }
  if (site)
    Say(invocation.BelowTable(), "This is based on the site's results in " + site->home + ".");
  std::cout.flush();
  if (!chosen && latest.size() > 1)
    Say("note: this is the latest campaign with it; --all adds the others");
  // A tuned loop's order is no answer where the cases with a time all miss the deadline.
  const auto answers = [&](const Ranking& it) {
    return it[0].IsRanked() && (it[0].has_time || !job.deadline_s || !advice.HasTimeFor(it));
  };
  if (std::ranges::any_of(rankings, answers)) return 0;
  Say(Concat("trainbench: no measured setting can be recommended: ",
             RatingText(rankings[0][0].verdict)));
  return 1;
}

}  // namespace

void DeclareRecommend(Options app, Invocation& invocation) {
  const auto job = std::make_shared<RecommendArguments>();
  Options recommend =
      invocation.TableCommand(app, "recommend", "Rank the measured settings for a job",
                              [&invocation, job] { return PrintRecommendation(invocation, *job); });
  recommend.Text(
      "workload", "WORKLOAD", job->workload,
      "The workload's name in the results; needed if there are several, or before campaigns");
  invocation.TakeCampaigns(recommend);
  job->Declare(recommend, "time (default), gpu-hours, energy or cost");
  recommend.Text("--global-batch", "N", job->global_batch,
                 "Rank only the cases with this global batch size");
  recommend.Examples(
      {"trainbench recommend cnn-mnist --epochs 90",
       "trainbench recommend gpt2 --tokens 15B --global-batch 512",
       "trainbench recommend resnet50 --all --samples 115M --minimize cost --deadline 2d"});
}

}  // namespace trainbench::cli
