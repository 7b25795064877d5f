#include "coordinator/client/request/earlier_campaign.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/request/campaign_file.h"
#include "coordinator/client/request/command_line.h"
#include "coordinator/client/request/job_words.h"
#include "coordinator/client/request/same_nodes.h"
#include "coordinator/client/request/scripts.h"
#include "coordinator/scheduler/builtins.h"
#include "coordinator/scheduler/lowered_models.h"
#include "coordinator/scheduler/scripts.h"
#include "coordinator/scheduler/storage.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/store/job_queries.h"

namespace trainbench::cli {
namespace {

using scheduler::Form;
using scheduler::RunOption;

template <typename Message>
Message Parsed(const std::string& json) {
  Message message;
  if (!JsonToMessage(json, message))
    throw Error("the stored campaign is damaged", "restore it from an export");
  return message;
}

void KeepKindOfNode(const v1::SlurmJob& job, v1::CampaignRequest& request) {
  for (const std::string& option : KindOptions(job))
    (*request.mutable_slurm_options())["sbatch"].add_values(option);
}

void KeepCase(v1::CampaignRequest& request, const StoredCase& one_case, const Choices& options) {
  const auto& [spec, target, same_hardware] = one_case;
  v1::Sweep stored;
  for (const v1::Sweep& sweep : request.sweeps()) {
    if (std::ranges::count(sweep.workloads(), spec.workload()) > 0) stored.MergeFrom(sweep);
  }
  request.clear_sweeps();
  v1::Sweep& sweep = *request.add_sweeps() = SweepOfCase(one_case, stored);
  // Its node, partition and share of the cores would not suit another device or layout.
  const Choices own = ChoicesOf(sweep), given = ChoicesOf(SweepOf(options));
  const auto changes = [&](const std::string& name) {
    return given.contains(name) && !(own.contains(name) && own.at(name) == given.at(name));
  };
  const bool moves = changes("device");
  if (moves || (changes("nodes") && !target.agent_names().empty())) sweep.clear_on();
  if (moves || changes("ranks-per-node")) sweep.clear_threads();
  if (moves) sweep.clear_smt();
  auto& jobs = *request.mutable_jobs();
  const auto is_other = [&](const v1::SlurmJob& job) {
    return !moves && !target.job_id().empty() && job.id() != target.job_id();
  };
  jobs.erase(std::remove_if(jobs.begin(), jobs.end(), is_other), jobs.end());
  if (!moves && !target.job_id().empty() && jobs.size() == 1) KeepKindOfNode(jobs[0], request);
  if (spec.has_script()) {  // The others' secrets are not needed.
    const v1::ScriptWork script = request.scripts().at(spec.workload());
    request.clear_scripts();
    (*request.mutable_scripts())[spec.workload()] = script;
  }
  request.clear_study();
  request.clear_quick();
}

// Returns the sweep as if the options had been given with it. Only their own fields are rewritten,
// since other clients may have sent lists that no command line can express.
v1::Sweep Changed(v1::Sweep sweep, const Choices& options) {
  Choices earlier = ChoicesOf(sweep), kept;
  sweep.clear_probe();                                 // Its key stands for the earlier settings.
  if (options.contains("data")) sweep.clear_layout();  // It describes the earlier data's files.
  for (const RunOption& option : scheduler::RunOptions()) {
    const auto shares_field = [&](const auto& given) {
      const RunOption* other = scheduler::FindOption(given.first);
      return other != nullptr && std::string_view(other->sweep_field) == option.sweep_field;
    };
    if (option.form == Form::kCampaign) continue;
    if (!option.once) {
      if (std::ranges::none_of(options, shares_field)) continue;
      kept.insert(earlier.extract(option.name));
    }
    scheduler::ClearField(sweep, option.sweep_field);
  }
  sweep.MergeFrom(SweepOf(Override(kept, options)));
  scheduler::ResolveStoragePaths(sweep);
  return sweep;
}

// The stored request has only masks. `words` are the script's arguments that have the values.
void SupplySecrets(const Words& words, v1::CampaignRequest& request) {
  v1::RunSpec typed;
  typed.mutable_script()->mutable_arguments()->Add(words.begin(), words.end());
  Secrets given;
  given.Conceal(typed);
  const auto is_kept = [&](const std::string& word) {
    return word.find("***") != std::string::npos ||
           std::ranges::any_of(request.scripts(), [&](const auto& script) {
             return std::ranges::any_of(script.second.arguments(), [&](const std::string& own) {
               return own == word || own.starts_with(word + "=***");
             });
           });
  };
  if (!words.empty() &&
      (given.All().empty() || !std::ranges::all_of(typed.script().arguments(), is_kept))) {
    throw InputError("--like keeps a script's arguments", "name the script to give it others");
  }
  ConcealSecrets(request);
  const auto name_of = [](const std::string& key) { return key.substr(0, key.rfind(' ')); };
  Secrets::Values unused = given.All();
  std::set<std::string> lacking;
  for (const std::string& key : Secrets(request.secrets()).Lacking(request)) {
    const auto value =
        std::ranges::find(unused, name_of(key), [&](auto& it) { return name_of(it.first); });
    if (value == unused.end()) {
      lacking.insert(name_of(key));
      continue;
    }
    (*request.mutable_secrets())[key] = value->second;
    unused.erase(value);
  }
  if (lacking.empty()) return;
  throw InputError(
      "secrets are not stored, so --like needs these again: " + Join(lacking, ", "),
      "repeat the --mirror or --set that had them, or a script's argument after `--`, as in "
      "`-- --hf-token VALUE`");
}

// The usual remedy is to add an argument, which --like does not take.
void RefuseUnplacedOptions(v1::CampaignRequest request) {
  for (int i = 0; i < request.sweeps_size(); ++i) {
    const v1::Sweep& sweep = request.sweeps(i);
    const auto is_script = [&](const std::string& name) {
      return request.scripts().contains(name);
    };
    if (!std::ranges::all_of(sweep.workloads(), is_script)) continue;
    Words unplaced;
    for (const std::string& name : sweep.workloads()) {
      v1::ScriptWork& script = request.mutable_scripts()->at(name);
      for (const RunOption* option : scheduler::SweepOptions()) {
        if (option->placeholder == scheduler::Placeholder::kNone ||
            scheduler::FieldSize(sweep, option->sweep_field) == 0 ||
            scheduler::HasPlaceholder(script, *option)) {
          continue;
        }
        script.add_arguments(Concat("--", option->name));
        script.add_arguments(Concat('{', option->name, '}'));
        unplaced.push_back(Concat("--", option->name, " would not reach ", name));
      }
    }
    if (unplaced.empty()) continue;
    throw InputError(
        unplaced[0] + ", and --like keeps a script's arguments",
        "with the script's own name for the argument, run: " + CommandsOf(request).at(i));
  }
}

}  // namespace

v1::Sweep SweepOfCase(const StoredCase& one_case, const v1::Sweep& stored) {
  const auto& [spec, target, same_hardware] = one_case;
  using scheduler::Work;
  const Work work = spec.has_model()    ? Work::kModel
                    : spec.has_script() ? Work::kScript
                                        : scheduler::WorkOfBuiltIn(spec.workload());
  v1::Sweep sweep;
  sweep.add_workloads(spec.workload());
  for (const auto& [key, value] : spec.settings())
    (*sweep.mutable_settings())[Lowercase(key)].add_values(value);
  if (!spec.length().adapts() && !stored.lengths().empty()) *sweep.add_lengths() = spec.length();
  sweep.set_python(stored.python());  // A further --engine may need it.
  for (const RunOption* option : scheduler::SweepOptions()) {
    if (*option->spec_field == '\0' || !option->works.Contains(work)) continue;
    for (const std::string& value : scheduler::FieldValues(spec, option->spec_field))
      scheduler::AddFieldValue(sweep, option->sweep_field, value);
  }
  const std::string selector = scheduler::SelectorOf(target, same_hardware);
  if (!selector.empty()) sweep.add_on(selector);
  // A case that found no agent still stands for all that was asked.
  if (target.hardware_kind().empty() && target.agent_names().empty()) {
    if (std::ranges::count(stored.on(), "each") > 0) sweep.add_on("each");
    const auto& ranks = stored.ranks_per_node();
    if (spec.ranks_per_node() == 1 && std::ranges::count(ranks, 0) > 0 &&
        std::ranges::count(ranks, 1) == 0)
      sweep.set_ranks_per_node(0, 0);
  }
  const uint32_t global = spec.model().global_batch() + spec.script().global_batch();
  if (spec.model().max_batch() || spec.script().max_batch()) {
    sweep.add_batches()->set_max(true);
  } else if (global > 0 && std::ranges::count(stored.batches(), global, &v1::Batch::global) > 0) {
    sweep.add_batches()->set_global(global);
  } else if (global > 0) {
    sweep.add_batches()->set_per_rank(global / scheduler::PartsOfStep(spec));
  }
  return sweep;
}

v1::CampaignRequest StoredRequest(const std::string& json) {
  return Parsed<v1::CampaignRequest>(json);
}

v1::RunSpec StoredSpec(const std::string& json) { return Parsed<v1::RunSpec>(json); }

bool AsksForEach(const v1::CampaignRequest& request) {
  return std::ranges::any_of(request.sweeps(), [](const v1::Sweep& sweep) {
    return std::ranges::count(sweep.on(), "each") > 0;
  });
}

Words PartitionsOf(const v1::CampaignRequest& request) {
  // Some partition may have had all its nodes left out.
  const auto named = request.slurm_options().find(kPartitionsKey);
  if (named != request.slurm_options().end())
    return {named->second.values().begin(), named->second.values().end()};
  Words partitions;
  for (const v1::SlurmJob& job : request.jobs()) {
    const std::string word = PartitionWord(job);
    if (std::ranges::count(partitions, word) == 0) partitions.push_back(word);
  }
  return partitions;
}

v1::CampaignRequest RequestLike(v1::CampaignRequest request,
                                const std::optional<StoredCase>& one_case, Choices options) {
  if (options.contains("quick"))
    throw InputError("--like keeps the form of a study", "name the study to run it with --quick");
  if (request.has_plan()) {
    throw InputError("campaign " + request.id() + " is a plan, and has no runs",
                     "to plan again, run: " + request.plan().command());
  }
  if (request.has_check()) {
    throw InputError("campaign " + request.id() + " has the verdicts of a check, and no runs",
                     "to check again, run: " + request.check().command());
  }
  options = WithAbsolutePaths(options);
  if (one_case) KeepCase(request, *one_case, options);
  std::vector<v1::Sweep> sweeps;
  const RunOption* dropped = nullptr;
  std::set<std::string> scripts;
  for (const v1::Sweep& sweep : request.sweeps()) {
    Choices changes = options;
    Words own;
    std::ranges::copy_if(sweep.workloads(), std::back_inserter(own),
                         [&](auto& name) { return request.scripts().contains(name); });
    if (own.empty()) dropped = DropScriptOptions(changes);
    scripts.insert(own.begin(), own.end());
    // Some workloads of a study read no images.
    if (!request.study().empty() && sweep.data().empty()) changes.erase("data");
    std::ranges::move(Sampled(Changed(sweep, changes), options), std::back_inserter(sweeps));
  }
  if (dropped != nullptr && scripts.empty()) throw scheduler::NeedsScript(*dropped);
  if (options.contains("python")) {
    for (const std::string& name : scripts)
      FindModuleAgain(options["python"].back(), request.mutable_scripts()->at(name));
  }
  request.mutable_sweeps()->Assign(sweeps.begin(), sweeps.end());
  SetCampaignOptions(options, request);
  SupplySecrets(options["arguments"], request);
  RefuseUnplacedOptions(request);
  return request;
}

v1::CampaignRequest RequestLike(Client& client, const std::string& word, const Choices& options,
                                bool elsewhere) {
  const auto found = Fetch(client, store::FindCase(word));
  const std::string id = found.empty() ? FindCampaign(client, word) : *found[0].campaign_id;
  const auto request = StoredRequest(*Fetch(client, store::Requests({id})).at(0).request);
  std::optional<StoredCase> one_case;
  if (!found.empty()) {
    // Otherwise the command's own agent runs it, whatever this machine is.
    const bool chooses_agents = client.HasService() || request.wait() ||
                                std::ranges::any_of(request.sweeps(), &v1::Sweep::on_size);
    one_case = {StoredSpec(*found[0].spec), Parsed<v1::Target>(*found[0].target),
                chooses_agents && !elsewhere};
  }
  v1::CampaignRequest like = RequestLike(request, one_case, options);
  if (like.jobs().empty()) return like;
  if (elsewhere || options.contains("on")) {
    ForgetNodes(like);
  } else {
    KeepNodes(store::NodesOfJobs(client, id, one_case ? word : ""), request, one_case, like);
  }
  return like;
}

}  // namespace trainbench::cli
