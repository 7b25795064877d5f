#include "coordinator/client/plan/question.h"

#include "common/base/error.h"
#include "common/base/files.h"
#include "coordinator/client/request/campaign_file.h"
#include "coordinator/scheduler/settings.h"

namespace trainbench::plan {
namespace {

// Takes the options out of `choices`.
v1::Sweep TakeOpenLists(cli::Choices& choices) {
  v1::Sweep open;
  for (const char* name : {"nodes", "ranks-per-node", "shard", "tensor-parallel", "recompute",
                           "accumulate", "batch", "global-batch"}) {
    if (auto option = choices.extract(name))
      open.MergeFrom(cli::SweepOf({{name, std::move(option.mapped())}}));
  }
  for (const scheduler::RunOption* option : scheduler::SweepOptions())
    scheduler::CheckValues(*option, open);
  const auto has_global = std::ranges::count_if(open.batches(), &v1::Batch::has_global);
  if (has_global > 0 && has_global < open.batches_size() && !open.accumulates().empty()) {
    throw InputError("--global-batch and --batch together already decide --accumulate",
                     "leave one of the three out");
  }
  return open;
}

void RequireOneModel(const std::string& target, const v1::CampaignRequest& request) {
  const v1::Sweep& sweep = request.sweeps(0);
  if (request.sweeps_size() > 1 || sweep.workloads_size() > 1 || !request.study().empty())
    throw InputError("a plan is for one model, and " + target + " has several", "name one");
  if (!request.scripts().empty()) {
    throw InputError("a script cannot be cut to a few layers",
                     "plan its config.json or a description of its model, or measure the script "
                     "with `trainbench run` and ask `trainbench recommend`");
  }
  if (!request.descriptions().contains(sweep.workloads(0)))
    throw InputError(target + " is no model", "see `trainbench list`");
  const auto refuse_list = [](const std::string& option, int size) {
    if (size > 1) throw InputError("a plan is for one model and its data", "give one " + option);
  };
  for (const auto& [key, list] : sweep.settings())
    refuse_list("value for --set " + key, list.values_size());
  refuse_list("--data", sweep.data_size());
  refuse_list("--limit", sweep.limits_size());
  refuse_list("--seed", sweep.seeds_size());
  refuse_list("length of a run", sweep.lengths_size());
  if (std::ranges::count(sweep.tasks(), Name(run::Task::kInfer)) > 0)
    throw InputError("a plan is for training", "measure inference with `trainbench run`");
}

}  // namespace

Question Ask(const std::string& target, cli::Choices choices) {
  v1::Sweep open = TakeOpenLists(choices);
  // This is the code that users run.
  choices.try_emplace("engine", Words{Name(run::Engine::kPyTorch)});
  choices.try_emplace("tuning", Words{Name(run::Tuning::kStock)});
  v1::CampaignRequest request = cli::BuildRequest({target}, choices);
  if (request.auto_repeat())
    throw InputError("a plan has no --repeat auto", "give the number of each probe's runs");
  const std::optional<uint32_t> repeat =
      choices.contains("repeat") ? std::optional(request.repeat()) : std::nullopt;
  request.set_id(RandomHex(12));
  request = scheduler::Completed(std::move(request));
  RequireOneModel(target, request);
  std::vector<scheduler::Setting> settings = scheduler::ExpandSweeps(request);
  const v1::RunSpec& spec = settings.front().spec;
  Subject subject({spec.workload(), request.descriptions().at(spec.workload())},
                  {spec.settings().begin(), spec.settings().end()});
  return {target, std::move(request), std::move(settings), std::move(subject), std::move(open),
          repeat};
}

}  // namespace trainbench::plan
