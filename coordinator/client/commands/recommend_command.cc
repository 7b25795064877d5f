#include <algorithm>
#include <cmath>
#include <iostream>
#include <memory>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/quantities.h"
#include "coordinator/client/analysis/recommendation.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/slurm/site_file.h"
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
  std::string deadline;
};

std::optional<double> PricePerHour(const slurm::SiteFile& site, const Record& of) {
  // The prices are this site's, and say nothing of imported results.
  if (of["site"] != Cell()) return std::nullopt;
  const std::optional<slurm::Price> price = site.PriceOf(of.Text("partition"));
  if (!price || (OnGpu(of) && !price->gpu_hour && !price->node_hour)) return std::nullopt;
  const double threads_per_core = of.Number("smt") != 0 ? of.Number("threads_per_core") : 1;
  const double cores = std::ceil(of.Number("threads") / std::max(1.0, threads_per_core));
  const double per_rank =
      price->core_hour.value_or(0) * cores + (OnGpu(of) ? price->gpu_hour.value_or(0) : 0);
  return price->node_hour.value_or(0) * of.Number("node_count") + per_rank * of.Number("ranks");
}

Job JobOf(const JobArguments& arguments, const slurm::SiteFile& site) {
  const Words goals = {"time", "gpu-hours", "energy", "cost"};
  if (std::ranges::count(goals, arguments.goal) == 0)
    throw UnknownNameError("goal", arguments.goal, goals);
  if (arguments.epochs.empty() == arguments.samples.empty()) {
    throw InputError("a recommendation is for a job of one size",
                     "give either --epochs or --samples");
  }
  Job job{.goal = arguments.goal, .currency = site.currency};
  if (!arguments.epochs.empty()) job.epochs = ParseAmount("--epochs", arguments.epochs);
  if (!arguments.samples.empty()) job.samples = ParseAmount("--samples", arguments.samples);
  if (!arguments.deadline.empty()) job.deadline_s = ParseSeconds("--deadline", arguments.deadline);
  job.price_per_hour = [site](const Record& of) { return PricePerHour(site, of); };
  return job;
}

void PrintContest(const Records& contest, const ScalingTables& scalings, bool one_size,
                  const Job& job, TableFormat format) {
  PrintSections({PresentContest(contest, job)}, format);
  const Record& first = contest.front();
  if (first["sbatch"] != Cell()) {
    const std::string lines = "\n" + first.Text("sbatch");
    Say(std::cout, format == TableFormat::kMarkdown ? "\n```" + lines + "\n```" : lines);
    if (const Section scaling = scalings.Of(first); !scaling.table.rows.empty()) {
      std::cout << '\n';
      PrintSections({scaling}, format);
    }
  }
  std::set<std::string> next;
  for (const Record& of : contest) {
    if (of["next"] != Cell()) next.insert(of.Text("next"));
  }
  const bool too_slow =
      first["place"] == Cell() && first.Text("why_not") == "it misses the deadline";
  if (too_slow ||
      (next.empty() && first["place"] != Cell() && one_size && first["global_batch"] != Cell())) {
    const auto nodes = static_cast<int64_t>(first.Number("node_count"));
    const std::string batch =
        first["global_batch"] == Cell() ? "" : " --global-batch " + first.Text("global_batch");
    next.insert(Again(first, Concat("--nodes ", nodes, ",", 2 * nodes, batch)));
  }
  if (!next.empty()) Say(std::cout, "\nMeasure next: " + Join(next, "\nMeasure next: "));
}

// The only workload of those campaigns.
std::string SoleWorkload(const Invocation& invocation, Client& client) {
  const Table cases = client.Query(store::CaseFacts(invocation.Campaigns(client)));
  std::set<std::string> names;
  for (const Record& of : RecordsOf(cases)) names.insert(of.Text("workload"));
  if (names.size() == 1) return *names.begin();
  if (names.empty()) throw InputError("nothing has been measured", "start with `trainbench run`");
  throw InputError("several workloads were measured", "name one of " + Join(names, ", "));
}

int PrintRecommendation(const Invocation& invocation, const JobArguments& arguments) {
  const Job job = JobOf(arguments, slurm::ReadSiteFile(HomeDirectory(invocation.place.home)));
  Client client(invocation.place);
  const std::string workload =
      arguments.workload.empty() ? SoleWorkload(invocation, client) : arguments.workload;
  const Table latest = client.Query(store::LatestWith(workload));
  const bool chosen = invocation.all || !invocation.words.empty() || arguments.workload.empty();
  const InputError unmeasured(
      "'" + workload + "' has no measured throughput" + (chosen ? " there" : ""),
      "start with `trainbench run` of a model or a script");
  if (latest.rows.empty()) throw InputError(unmeasured);
  const Words campaigns = chosen ? invocation.Campaigns(client) : Words{TextOf(latest.rows[0][0])};
  const Table table = Recommend(client.Query(store::CaseFacts(campaigns)), workload,
                                client.Query(store::RunCosts(campaigns)),
                                client.Query(store::CaseMetrics(campaigns)), job);
  if (table.rows.empty()) throw InputError(unmeasured);
  const Records all = RecordsOf(table);
  if (invocation.ForMachines()) {
    invocation.Print(table);
  } else {
    const ScalingTables scalings(all);
    const bool one_size = AllEqual(all, "ranks");
    for (const Records& contest : GroupBy(all, {"contest"})) {
      if (contest.front().Number("contest") > 1) std::cout << '\n';
      PrintContest(contest, scalings, one_size, job, invocation.Format());
    }
  }
  std::cout.flush();
  if (!chosen && NumberOf(latest.rows[0][1]) > 1)
    Say("note: this is the latest campaign with it; --all adds the others");
  if (!Where(all, "place", int64_t{1}).empty()) return 0;
  Say("trainbench: no measured setting can be recommended: " + all.front().Text("why_not"));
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
  recommend.Text("--deadline", "TIME", job->deadline,
                 "Leave out what may take longer, such as 12h");
  recommend.Examples(
      {"trainbench recommend cnn-mnist --epochs 90",
       "trainbench recommend resnet50 --all --samples 115M --minimize cost --deadline 2d"});
}

}  // namespace trainbench::cli
