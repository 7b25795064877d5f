#include "coordinator/client/commands/job_arguments.h"

#include <cmath>

#include "common/base/error.h"
#include "common/base/quantities.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/scheduler/storage.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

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

}  // namespace

void JobArguments::Declare(Options command, const std::string& goals) {
  command.Text("--minimize", "GOAL", goal, goals);
  command.Text("--epochs", "N", epochs, "The job's size, in epochs of the measured data");
  command.Text("--samples", "N", samples, "The job's size in samples, such as 115M");
  command.Text("--tokens", "N", tokens, "The job's size in tokens, such as 15B");
  command.Text("--deadline", "TIME", deadline,
               "Leave out the settings that may take longer than this, such as 12h");
  command.Text("--checkpoint-every", "TIME|STEPS", checkpoint_every,
               "Add checkpoints, at the speed that `run storage` measured: 30m or 1000steps");
  command.Text("--checkpoint-path", "FOLDER", checkpoint_path,
               "Where they go (default: the folder that was measured last)");
}

int64_t JobArguments::Sizes() const {
  return std::ranges::count(Words{epochs, samples, tokens}, false, &std::string::empty);
}

TrainingJob JobArguments::Parsed(const slurm::Prices& site) const {
  const std::optional<Goal> named = FromName<Goal>(goal);
  if (!named) throw UnknownNameError("goal", goal, AllNames<Goal>());
  TrainingJob job{.goal = *named, .currency = site.currency};
  if (!epochs.empty()) job.epochs = ParseAmount("--epochs", epochs);
  if (!samples.empty()) job.samples = ParseAmount("--samples", samples);
  if (!tokens.empty()) job.tokens = ParseAmount("--tokens", tokens);
  if (!deadline.empty()) job.deadline_s = ParseSeconds("--deadline", deadline);
  if (!checkpoint_every.empty()) job.checkpoints.ParseEvery(checkpoint_every);
  if (!checkpoint_path.empty()) job.checkpoints.folder = scheduler::AbsoluteFolder(checkpoint_path);
  job.price_per_hour = [site](const CaseRow& row) { return PricePerHour(site, row); };
  return job;
}

void AddStorageOfSite(const Place& place, Checkpoints& checkpoints) {
  if (!checkpoints.AreAsked() && checkpoints.folder.empty()) return;
  const std::optional<Place> site = slurm::Slurm(place).SiteResults();
  if (!site) return;
  Client client(*site);
  const std::vector<store::StorageRow> rates = Fetch(client, store::StorageRates());
  checkpoints.measured.insert(checkpoints.measured.begin(), rates.begin(), rates.end());
}

}  // namespace trainbench::cli
