#include <cmath>
#include <filesystem>
#include <iostream>
#include <memory>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "coordinator/client/analysis/findings.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

struct JobArguments {
  std::string workload;
  std::string goal = "time";
  std::string epochs;
  std::string samples;
  std::string tokens;
  std::string deadline;
  std::string global_batch;
};

std::optional<double> PricePerHour(const slurm::Prices& site, const CaseRow& row) {
  // The prices are this site's, and say nothing of imported results.
  if (row.site) return std::nullopt;
  const std::optional<slurm::Price> price = site.PriceOf(*row.partition);
  if (!price || (OnGpu(row) && !price->gpu_hour && !price->node_hour)) return std::nullopt;
  const double threads_per_core = row.smt ? std::max<int64_t>(1, row.threads_per_core) : 1;
  const double cores = std::ceil(row.threads.value_or(0) / threads_per_core);
  const double per_rank =
      price->core_hour.value_or(0) * cores + (OnGpu(row) ? price->gpu_hour.value_or(0) : 0);
  return price->node_hour.value_or(0) * row.node_count + per_rank * row.ranks;
}

TrainingJob JobOf(const JobArguments& arguments, const slurm::Prices& site) {
  const std::optional<Goal> goal = FromName<Goal>(arguments.goal);
  if (!goal) throw UnknownNameError("goal", arguments.goal, AllNames<Goal>());
  if (std::ranges::count(Words{arguments.epochs, arguments.samples, arguments.tokens}, "") != 2) {
    throw InputError("a recommendation is for a job of one size",
                     "give one of --epochs, --samples and --tokens");
  }
  TrainingJob job{.goal = *goal, .currency = site.currency};
  if (!arguments.epochs.empty()) job.epochs = ParseAmount("--epochs", arguments.epochs);
  if (!arguments.samples.empty()) job.samples = ParseAmount("--samples", arguments.samples);
  if (!arguments.tokens.empty()) job.tokens = ParseAmount("--tokens", arguments.tokens);
  if (!arguments.deadline.empty()) job.deadline_s = ParseSeconds("--deadline", arguments.deadline);
  job.price_per_hour = [site](const CaseRow& row) { return PricePerHour(site, row); };
  return job;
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
  for (const CaseRow& row : Fetch(client, store::Cases(invocation.Campaigns(client))))
    names.insert(*row.workload);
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

int PrintRecommendation(const Invocation& invocation, const JobArguments& arguments) {
  const TrainingJob job = JobOf(arguments, slurm::Slurm(invocation.place).ReadPrices());
  Client client(invocation.place);
  const std::string workload = arguments.workload.empty()
                                   ? SoleWorkload(invocation, client)
                                   : NameInResults(client, arguments.workload);
  const Words latest = store::FirstColumn(client.Query(store::LatestWith(workload)));
  const bool chosen = invocation.all || !invocation.words.empty() || arguments.workload.empty();
  const InputError unmeasured(
      "'" + workload + "' has no steady, measured throughput" + (chosen ? " there" : ""),
      "start with `trainbench run` of a model or a script");
  if (latest.empty()) throw InputError(unmeasured);
  const Words campaigns = chosen ? invocation.Campaigns(client) : Words{latest[0]};
  const auto runs = Fetch(client, store::GoodRuns(campaigns));
  Table answer = client.Query(store::Cases(campaigns));
  const auto cases = store::LoadRows<CaseRow>(answer);
  if (!invocation.ForMachines()) answer = {};  // That frees its memory.
  const CaseList measured = Measured(Where(RefsTo(cases), &CaseRow::workload, Text(workload)));
  if (measured.empty()) throw InputError(unmeasured);
  for (const std::string& note :
       UnrankedNotes(Where(RefsTo(cases), &CaseRow::workload, Text(workload))))
    Say("warning: " + note);
  const std::vector<Ranking> rankings =
      Recommend(WithGlobalBatch(measured, arguments.global_batch), RefsTo(runs),
                Fetch(client, store::CaseMetrics(campaigns)), job,
                Fetch(client, store::Overheads(campaigns)));
  Advisor advisor = AdvisorOf(client, campaigns, RefsTo(cases));
  JobAdvice advice(advisor, rankings);
  if (invocation.ForMachines()) {
    invocation.Print(Tabulate(rankings, job, cases, std::move(answer), advice));
  } else {
    PrintRankings(rankings, job, advice, invocation.Format());
  }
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
  const auto job = std::make_shared<JobArguments>();
  Options recommend =
      invocation.TableCommand(app, "recommend", "Rank the measured settings for a job",
                              [&invocation, job] { return PrintRecommendation(invocation, *job); });
  recommend.Text("workload", "WORKLOAD", job->workload,
                 "As results name it; needed if there are several, or to name campaigns");
  invocation.TakeCampaigns(recommend);
  recommend.Text("--minimize", "GOAL", job->goal, "time (default), gpu-hours, energy or cost");
  recommend.Text("--epochs", "N", job->epochs, "The job's size, in epochs of the measured data");
  recommend.Text("--samples", "N", job->samples, "Or in samples, such as 115M");
  recommend.Text("--tokens", "N", job->tokens, "Or in tokens, such as 15B");
  recommend.Text("--deadline", "TIME", job->deadline,
                 "Leave out what may take longer, such as 12h");
  recommend.Text("--global-batch", "N", job->global_batch, "Rank only the cases with this one");
  recommend.Examples(
      {"trainbench recommend cnn-mnist --epochs 90",
       "trainbench recommend gpt2 --tokens 15B --global-batch 512",
       "trainbench recommend resnet50 --all --samples 115M --minimize cost --deadline 2d"});
}

}  // namespace trainbench::cli
