#include "coordinator/client/request/earlier_campaign.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/protocol/json.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/analysis/record.h"
#include "coordinator/client/commands/invocation.h"
#include "coordinator/client/request/campaign_file.h"
#include "coordinator/store/evidence.h"

namespace trainbench::cli {
namespace {

using analysis::Record;

template <typename Message>
Message Parsed(const std::string& json) {
  Message message;
  if (!JsonToMessage(json, message))
    throw Error("the stored campaign is damaged", "restore it from an export");
  return message;
}

// The lists that yield this one case. `stored` is the campaign's sweep that holds its workload.
v1::Sweep SweepOfCase(const v1::RunSpec& spec, const v1::Target& target, const v1::Sweep& stored) {
  v1::Sweep sweep;
  sweep.add_workloads(spec.workload());
  for (const auto& [key, value] : spec.settings())
    (*sweep.mutable_settings())[key].add_values(value);
  if (!spec.device().empty()) sweep.add_devices(spec.device());
  if (!target.agent_names().empty() && target.job_id().empty()) {
    sweep.add_on("node=" + Join(target.agent_names(), "+"));
  } else if (!target.tag().empty() || !target.partition().empty()) {
    sweep.add_on(target.tag().empty() ? "partition=" + target.partition() : "tag=" + target.tag());
  }
  *sweep.add_lengths() = spec.length();
  sweep.add_threads(spec.threads());
  if (spec.smt()) sweep.add_smt(true);
  sweep.add_nodes(spec.nodes());
  sweep.add_ranks_per_node(spec.ranks_per_node());
  if (!spec.has_script() || spec.seed() != 0) sweep.add_seeds(spec.seed());
  sweep.set_no_graph(spec.no_graph());
  sweep.set_python(stored.python());
  if (spec.has_model() || spec.ceiling().kind() == "matmul") sweep.add_precisions(spec.precision());
  if (spec.has_script() && !spec.precision().empty()) sweep.add_precisions(spec.precision());
  if (spec.script().global_batch() > 0)
    sweep.add_batches()->set_global(spec.script().global_batch());
  if (!spec.has_model()) return sweep;
  const v1::ModelWork& work = spec.model();
  sweep.add_engines(spec.engine());
  sweep.add_tunings(spec.tuning());
  sweep.add_tasks(work.task());
  sweep.add_data(work.data().source());
  if (work.data().limit() > 0) sweep.add_limits(work.data().limit());
  sweep.set_skip_bad(work.data().skip_bad());
  sweep.set_mirror(work.data().mirror());
  sweep.set_layout(work.data().layout());
  const uint32_t ranks = spec.nodes() * spec.ranks_per_node();
  const bool per_rank = work.global_batch() % ranks == 0 &&
                        std::ranges::none_of(stored.batches(), &v1::Batch::has_global);
  v1::Batch& batch = *sweep.add_batches();
  work.max_batch() ? batch.set_max(true)
  : per_rank       ? batch.set_per_rank(work.global_batch() / ranks)
                   : batch.set_global(work.global_batch());
  return sweep;
}

// The later of two options holds, so these narrow what the campaign asked for.
void KeepKindOfNode(const v1::SlurmJob& job, v1::CampaignRequest& request) {
  const auto add = [&](const std::string& option, const std::string& value) {
    if (!value.empty()) (*request.mutable_slurm_options())["sbatch"].add_values(option + value);
  };
  add("--constraint=", job.constraint());
  add("--exclude=", job.exclude());
}

void KeepCase(v1::CampaignRequest& request, const Record& of, const Choices& options) {
  const auto spec = Parsed<v1::RunSpec>(of.Text("spec"));
  const auto target = Parsed<v1::Target>(of.Text("target"));
  const v1::Sweep stored = *std::ranges::find_if(request.sweeps(), [&](const v1::Sweep& sweep) {
    return std::ranges::count(sweep.workloads(), spec.workload()) > 0;
  });
  request.clear_sweeps();
  v1::Sweep& sweep = *request.add_sweeps() = SweepOfCase(spec, target, stored);
  // Its node, partition and share of the cores would not suit another device or layout.
  const bool moves = options.contains("device");
  if (moves || (options.contains("nodes") && !target.agent_names().empty())) sweep.clear_on();
  if (moves || options.contains("ranks-per-node")) sweep.clear_threads();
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

// Each list that `changes` has replaces the sweep's own; --set does so key by key.
void Apply(const v1::Sweep& changes, v1::Sweep& sweep) {
  std::vector<const google::protobuf::FieldDescriptor*> given;
  changes.GetReflection()->ListFields(changes, &given);
  for (const auto* field : given) {
    if (!field->is_map()) sweep.GetReflection()->ClearField(&sweep, field);
  }
  sweep.MergeFrom(changes);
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

}  // namespace

v1::CampaignRequest StoredRequest(const std::string& json) {
  return Parsed<v1::CampaignRequest>(json);
}

Words PartitionsOf(const v1::CampaignRequest& request) {
  Words partitions;
  for (const v1::SlurmJob& job : request.jobs()) {
    const bool typed = !job.gpu_type().empty() && job.gpu_type() != "any";
    const std::string word = job.partition() + (typed ? ":" + job.gpu_type() : "");
    if (std::ranges::count(partitions, word) == 0) partitions.push_back(word);
  }
  return partitions;
}

v1::CampaignRequest RequestLike(Client& client, const std::string& word, Choices options) {
  const Words arguments = options["arguments"];
  options.erase("arguments");
  const Table found = client.Query(store::FindCase(word));
  const std::string id = found.rows.empty() ? FindCampaign(client, word) : TextOf(found.rows[0][0]);
  const Table stored = client.Query(store::Requests({id}));
  auto request = StoredRequest(TextOf(stored.At(stored.rows.at(0), "request")));
  if (!found.rows.empty()) KeepCase(request, {found, found.rows[0]}, options);

  v1::CampaignRequest changes = BuildRequest({"matmul"}, options);  // Any name serves.
  changes.mutable_sweeps(0)->clear_workloads();
  for (v1::Sweep& sweep : *request.mutable_sweeps()) {
    if (options.contains("data")) sweep.clear_layout();  // It describes the earlier data's files.
    Apply(changes.sweeps(0), sweep);
  }
  if (options.contains("repeat")) {
    request.set_repeat(changes.repeat());
    request.set_auto_repeat(changes.auto_repeat());
  }
  request.set_name(changes.name());
  request.set_wait(changes.wait());
  SupplySecrets(arguments, request);
  return request;
}

}  // namespace trainbench::cli
