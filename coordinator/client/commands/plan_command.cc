#include <iostream>
#include <list>
#include <memory>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/analysis/plan_text.h"
#include "coordinator/client/analysis/recommendation_text.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/job_arguments.h"
#include "coordinator/client/commands/progress.h"
#include "coordinator/client/commands/run_arguments.h"
#include "coordinator/client/plan/measurements.h"
#include "coordinator/client/plan/ranking.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::cli {
namespace {

using analysis::TrainingJob;
using plan::Candidate, plan::Ranked;

constexpr size_t kMostCandidates = 10'000;

struct PlanArguments {
  std::string target;
  RunArguments run;
  JobArguments job;
  bool verify = false, fresh = false, dry_run = false;
};

TrainingJob JobOf(const Invocation& invocation, const PlanArguments& arguments) {
  if (arguments.job.Sizes() > 1)
    throw InputError("a plan is for a job of one size",
                     "give one of --tokens, --samples and --epochs");
  TrainingJob job = arguments.job.Parsed(slurm::Slurm(invocation.place).ReadPrices());
  if (job.goal == analysis::Goal::kEnergy)
    throw InputError("a plan predicts no energy", "give --minimize time, gpu-hours or cost");
  if ((job.deadline_s || job.goal != analysis::Goal::kTime) && arguments.job.Sizes() == 0) {
    throw InputError(Concat(job.deadline_s ? "--deadline" : "--minimize", " needs the job's size"),
                     "add --tokens, --samples or --epochs");
  }
  if (job.checkpoints.AreAsked() && arguments.job.Sizes() == 0)
    throw InputError("--checkpoint-every needs the job's size",
                     "add --tokens, --samples or --epochs");
  if (arguments.verify && arguments.dry_run)
    throw InputError("--verify measures, and --dry-run does not", "leave one of them out");
  return job;
}

std::string JobText(const TrainingJob& job, const v1::RunSpec& spec) {
  const double amount = job.tokens + job.samples + job.epochs;
  if (amount == 0) return "";
  const std::string unit = job.tokens > 0 ? "tokens"
                           : job.samples > 0
                               ? "samples"
                               : "epochs of " + spec.model().data().source() + " data";
  const bool by_time = job.goal == analysis::Goal::kTime;
  return Concat(" for ", FormatNumber(amount), ' ', unit,
                job.deadline_s ? " within " + analysis::DurationText(*job.deadline_s) : "",
                job.checkpoints.JobText(), by_time ? "" : Concat(" at the least ", Name(job.goal)));
}

class Planning {
 public:
  Planning(const Invocation& invocation, const PlanArguments& arguments)
      : invocation_(invocation),
        arguments_(arguments),
        job_(JobOf(invocation, arguments)),
        question_(plan::Ask(arguments.target, arguments.run.Given())),
        client_(invocation.place),
        measurements_(client_, question_, arguments.run.slurm,
                      {!arguments.fresh, !arguments.dry_run,
                       [this](const auto& id) { return Follow(client_, id); }}) {}

  int Run() {
    plan::CheckSize(question_.subject, job_);
    if (!arguments_.run.slurm.Given()) CheckLocalData(invocation_, question_.request);
    FindCandidates();
    std::vector<Ranked> ranking = Predict();
    const auto chosen = std::ranges::find_if(
        ranking, [](const Ranked& it) { return !it.prediction.sbatch().empty(); });
    const bool can_check = chosen != ranking.end();
    if (!invocation_.ForMachines())
      Print(PlanOf(ranking), can_check ? &chosen->prediction : nullptr,
            ranking.front().about_checkpoints);
    else if (job_.checkpoints.AreAsked() && !ranking.front().prediction.has_checkpoint_s())
      Say("warning: " + ranking.front().about_checkpoints);
    const bool has_place = ranking.front().prediction.place() > 0;
    const bool verified = !arguments_.verify || (can_check && Verify(*chosen));
    const v1::Plan made = PlanOf(ranking);
    if (invocation_.ForMachines()) invocation_.Print(analysis::Tabulate(made));
    if (const auto file = measurements_.SiteSource())
      Say(invocation_.BelowTable(), "This is based on the site's results in " + *file + ".");
    std::cout.flush();
    if (arguments_.dry_run) return ranking.front().prediction.fits() ? 0 : 1;
    if (!measurements_.Campaigns().empty()) PrintProblems(client_, measurements_.Campaigns());
    Store(made);
    if (!has_place) Say("trainbench: no way to run it was found: " + made.predictions(0).verdict());
    if (has_place && arguments_.verify && !can_check)
      Say("trainbench: nothing was verified, since all places need more nodes than there are");
    return has_place && verified ? 0 : 1;
  }

 private:
  void FindCandidates() {
    const plan::Survey survey = std::bind_front(&plan::Measurements::AgentOf, &measurements_);
    for (const scheduler::Setting& setting : question_.settings) {
      for (plan::Hardware& found : FindHardware(client_, setting, arguments_.run.slurm, survey)) {
        auto known = std::ranges::find(hardware_, found);
        if (known == hardware_.end()) known = hardware_.insert(known, std::move(found));
        std::ranges::move(CandidatesOf(question_, setting.spec, *known),
                          std::back_inserter(candidates_));
      }
      if (candidates_.size() > kMostCandidates)
        throw InputError(Concat("the plan has more than ", kMostCandidates, " rows"),
                         "shorten its lists");
    }
    if (std::ranges::none_of(candidates_, &Candidate::estimated_bytes))
      throw InputError(candidates_.front().why_not, "");
  }

  std::vector<Ranked> Predict() {
    const std::vector<plan::Basis> bases = ChooseProbes(question_, candidates_);
    std::vector<plan::Probe> probes;
    for (const auto& [models, links] : bases) {
      std::ranges::move(Mapped(models, &plan::ModelProbe::probe), std::back_inserter(probes));
      probes.insert(probes.end(), links.begin(), links.end());
    }
    const plan::Timings timings = measurements_.Of(probes);
    std::vector<std::optional<plan::Forecast>> forecasts;
    forecasts.reserve(bases.size());
    for (size_t i = 0; i < bases.size(); ++i)
      forecasts.push_back(plan::Predict(question_.subject, candidates_[i], bases[i], timings));
    job_.checkpoints.measured = measurements_.StorageRates();
    AddStorageOfSite(invocation_.place, job_.checkpoints);
    job_.checkpoints.bytes_of = [bytes = analysis::CheckpointBytes(question_.subject.whole)](
                                    const store::CaseRow&) { return bytes; };
    return Rank(question_, candidates_, forecasts, job_);
  }

  // Returns whether the run succeeded.
  bool Verify(Ranked& ranked) {
    std::cout.flush();
    const store::CaseRow row = measurements_.Verify(*ranked.candidate);
    if (!row.samples_per_s) {
      Say(Concat("trainbench: place ", ranked.prediction.place(),
                 " could not be verified: ", row.detail ? row.detail : row.unsteady_detail));
      return false;
    }
    v1::Prediction& it = ranked.prediction;
    it.set_measured_step_s(it.global_batch() / *row.samples_per_s);
    if (const auto peak = analysis::OnGpu(row) ? row.peak_device_bytes : row.peak_ram_bytes)
      it.set_measured_peak_bytes(*peak);
    Say(invocation_.BelowTable(), analysis::VerificationText(it));
    return true;
  }

  v1::Plan PlanOf(const std::vector<Ranked>& ranking) const {
    v1::Plan made;
    made.set_workload(question_.settings.front().spec.workload());
    made.set_command(invocation_.CommandLine());
    made.set_job(JobText(job_, question_.settings.front().spec));
    made.set_goal(Name(job_.goal));
    made.set_unit(analysis::UnitText(job_));
    for (const Ranked& it : ranking) *made.add_predictions() = it.prediction;
    for (const std::string& id : measurements_.Campaigns()) made.add_campaigns(id);
    return made;
  }

  // `chosen` is the first place that the known nodes can run, if any.
  void Print(const v1::Plan& made, const v1::Prediction* chosen,
             const std::string& about_checkpoints) const {
    PrintSections(analysis::Present(made), invocation_.Format());
    Words lines = analysis::AboutPlan(made);
    if (lines.empty()) return;
    if (!about_checkpoints.empty()) lines.push_back(about_checkpoints);
    if (chosen == nullptr || chosen->place() > 1) {
      lines.push_back(Concat("It needs more nodes than there are, so ",
                             chosen ? Concat("what follows is for place ", chosen->place())
                                    : "it cannot be submitted or checked here",
                             '.'));
    }
    Say(std::cout, "\n" + Join(lines, "\n"));
    if (chosen == nullptr) return;
    const char* fence = invocation_.Format() == TableFormat::kMarkdown ? "```\n" : "";
    Say(std::cout,
        Concat('\n', fence, chosen->sbatch(), '\n', fence, "\nCheck it with: ", chosen->check()));
  }

  void Store(const v1::Plan& made) {
    if (!client_.CanWrite())
      return Say("note: the plan is not stored, since the home is read-only");
    v1::CampaignRequest request;
    request.set_id(question_.request.id());
    request.set_name(question_.request.name().empty() ? "plan" : question_.request.name());
    *request.mutable_plan() = made;
    client_.Submit(request);
    Say("plan: campaign " + request.id() + "; `trainbench report` draws it");
  }

  const Invocation& invocation_;
  const PlanArguments& arguments_;
  TrainingJob job_;
  plan::Question question_;
  Client client_;
  plan::Measurements measurements_;
  std::list<plan::Hardware> hardware_;  // Candidates point to them.
  std::vector<Candidate> candidates_;
};

}  // namespace

void DeclarePlan(Options app, Invocation& invocation) {
  const auto arguments = std::make_shared<PlanArguments>();
  Options command = invocation.TableCommand(
      app, "plan", "Predict what fits and how long a job takes, from short runs of a few layers",
      [&invocation, arguments] { return Planning(invocation, *arguments).Run(); });
  command.Text(
      "workload", "WORKLOAD", arguments->target,
      "A workload, a description of a model, a config.json or its folder, or hf:OWNER/NAME",
      /*required=*/true);
  command.Suggest("workload", catalog::BundledNames());
  arguments->job.Declare(command, "time (default), gpu-hours or cost");
  command.Flag("--verify", arguments->verify, "Also measure the first place, and show the error");
  command.Flag("--fresh", arguments->fresh, "Time all probes again, and reuse no stored ones");
  std::map<std::string, std::string> changed = {
      {"engine", "What runs the model (default: pytorch)"},
      {"tuning", "Stock is training as people write it; tuned compiles it (default: stock)"},
      {"device", "The kind of device (default: GPUs if there are any)"},
      {"nodes", "The numbers of nodes to predict; probes take at most two (default: 1)"},
      {"ranks-per-node", "Processes on each node (default: all, which is one for each GPU)"},
      {"shard", "Layouts: none, zero2, zero3, hsdp (default: all that differ)"},
      {"recompute", "Activation checkpointing (default: off, and also on where memory is short)"},
      {"batch",
       "Micro-batches of one rank; max tries the powers of two (default: the workload's, "
       "or max with --global-batch)"},
      {"global-batch", "Samples in one step of all ranks; the plan accumulates to reach it"},
      {"seconds", "Measure each probe for this time (default: 2)"},
      {"repeat", "Runs of each probe (default: 2)"}};
  for (const char* name :
       {"task", "epochs", "until-accuracy", "count-samples", "trace", "sample", "quick", "wait"})
    changed[name];
  arguments->run.Declare(command, changed);
  command.Flag("--dry-run", arguments->dry_run,
               "Time nothing, and answer from the estimate of memory and any stored probes");
  invocation.TakeCache(command);
  command.Examples(
      {"trainbench plan llama-small --set layers=32 --tokens 100M --verify",
       "trainbench plan llama-3.1-8b --slurm gpu --precision bf16 --tokens 15B --global-batch 512 "
       "--nodes 1,2,4,8 --deadline 3d"});
}

}  // namespace trainbench::cli
