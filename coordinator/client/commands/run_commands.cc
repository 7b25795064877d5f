// The commands run, submit, watch and cancel.
#include <algorithm>
#include <iostream>
#include <memory>
#include <set>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/protocol/run_spec.h"
#include "common/protocol/secrets.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/commands/answers.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/progress.h"
#include "coordinator/client/commands/run_arguments.h"
#include "coordinator/client/commands/traces.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/request/campaign_file.h"
#include "coordinator/client/request/earlier_campaign.h"
#include "coordinator/client/request/memory_table.h"
#include "coordinator/client/request/modules.h"
#include "coordinator/client/request/settings_table.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using namespace analysis;
using slurm::Slurm;

struct Submission : RunArguments {
  bool dry_run = false;
  std::string like;
  Words modules;
};

void WarnOfUnusableGpus(Client& client, const std::string& campaign_id) {
  const auto cases = Fetch(client, store::Cases({campaign_id}));
  // The failure of a case that found no agent says so itself.
  if (!Where(RefsTo(cases), &CaseRow::reason, Reason::kNoAgent).empty()) return;
  const bool needs_worker = std::ranges::any_of(
      cases, [](const CaseRow& row) { return row.engine && !TraitsOf(*row.engine).in_python; });
  for (const store::AgentRow& agent : Fetch(client, store::Agents(false))) {
    if (agent.state == store::AgentState::kUp && agent.problem &&
        (needs_worker || !agent.lacks_worker))
      Say("warning: " + *agent.agent + ": " + EscapeForTerminal(*agent.problem));
  }
}

int ExitStatus(Client& client, const std::string& campaign_id) {
  const auto cases = Fetch(client, store::Cases({campaign_id}));
  // Running out of memory is a result only beside a case that did not.
  const bool measured = std::ranges::count(cases, run::State::kSucceeded, &CaseRow::state) > 0;
  const auto is_result = [](const CaseRow& row) {
    return row.state == run::State::kSucceeded || row.reason == Reason::kOutOfMemory;
  };
  const bool cancelled = !client.Query(store::IfCancelled(campaign_id)).rows.empty();
  if (cancelled) std::cerr << "trainbench: campaign " << campaign_id << " was cancelled\n";
  const bool complete = measured && std::ranges::all_of(cases, is_result) &&
                        Slurm(client).Unmeasured(campaign_id).empty();
  return complete && !cancelled ? 0 : 1;
}

int PrintOutcome(const Invocation& invocation, Client& client, const std::string& campaign_id) {
  Slurm(client).Release(campaign_id);
  WarnOfUnusableGpus(client, campaign_id);
  if (invocation.ForMachines()) {
    invocation.Print(client.Query(store::Results({campaign_id})));
    PrintProblems(client, {campaign_id});
  } else {
    PrintComparison(invocation, client, {campaign_id});
  }
  ListTraces(client, campaign_id);
  return ExitStatus(client, campaign_id);
}

v1::CampaignRequest RequestOf(const Invocation& invocation, Submission& arguments) {
  const auto dashes = std::ranges::find(invocation.words, "--");
  Words targets;
  std::ranges::transform(arguments.modules, std::back_inserter(targets), ModuleTarget);
  targets.insert(targets.end(), invocation.words.begin(), dashes);
  if (arguments.like.empty() == targets.empty()) {
    throw InputError("name either what to run or --like CAMPAIGN",
                     "see `trainbench list` for the workloads");
  }
  Choices given = arguments.Given();
  if (invocation.words.end() - dashes > 1)
    given["arguments"].assign(dashes + 1, invocation.words.end());
  if (arguments.like.empty()) return BuildRequest(targets, given);
  Client client(invocation.place);
  const bool elsewhere = !arguments.slurm.partitions.empty() || !arguments.slurm.nodelist.empty();
  v1::CampaignRequest request = RequestLike(client, arguments.like, given, elsewhere);
  Slurm::InheritJobs(request, arguments.slurm);
  return request;
}

int Submit(const Invocation& invocation, Submission arguments, bool follow) {
  v1::CampaignRequest request = RequestOf(invocation, arguments);
  Slurm(invocation.place).ResolveNodelist(arguments.slurm, request);
  request.set_id(RandomHex(12));
  ConcealSecrets(request);
  std::set<std::string> hidden;
  for (const auto& [key, value] : request.secrets()) hidden.insert(key.substr(0, key.rfind(' ')));
  if (!hidden.empty()) Say("note: taken for secrets, and not stored: " + Join(hidden, ", "));
  request = scheduler::Completed(request);
  const std::vector<scheduler::Setting> settings = scheduler::ExpandSweeps(request);
  const bool on_slurm = arguments.slurm.Given();
  if (arguments.dry_run && on_slurm) {
    std::cout << Slurm(invocation.place).BatchScripts(arguments.slurm, request);
    return 0;
  }
  if (arguments.dry_run) {
    const Table table = SettingsTable(settings, request);
    invocation.Print(invocation.ForMachines() ? WithMemoryColumns(table, settings, request)
                                              : table);
    if (!invocation.ForMachines())
      WriteMemoryTable(std::cout, settings, request, invocation.Format());
    return 0;
  }
  if (!on_slurm) CheckLocalData(invocation, request);
  Client client(invocation.place);
  Slurm slurm(client);
  if (on_slurm) {
    slurm.SubmitWithJobs(arguments.slurm, request);
  } else {
    slurm.SubmitWithoutJobs(arguments.slurm, slurm.SurroundingAllocation(), request);
  }
  if (!follow && Interrupted()) {
    client.Cancel(request.id());
    slurm.Release(request.id());
    throw Error("campaign " + request.id() + " was cancelled", "");
  }
  if (!follow) {
    AnnounceTraces(request);
    if (Slurm::IsInsideJob() && !on_slurm) {
      Say("note: the campaign ends with this Slurm job; keep that alive with `trainbench watch`");
    }
    if (invocation.ForMachines()) invocation.Print({{"campaign_id"}, {{request.id()}}});
    if (!invocation.ForMachines()) std::cout << request.id() << '\n';
    return 0;
  }
  std::cerr << "campaign " << request.id() << '\n';
  if (!Follow(client, request.id())) client.Cancel(request.id());
  return PrintOutcome(invocation, client, request.id());
}

int Watch(const Invocation& invocation, const std::string& word) {
  Client client(invocation.place);
  const std::string id = FindCampaign(client, word);
  if (Follow(client, id)) return PrintOutcome(invocation, client, id);
  std::cerr << "campaign " << id << " goes on\n";
  return 0;
}

int Cancel(const Invocation& invocation) {
  Client client(invocation.place);
  for (const std::string& id : invocation.Campaigns(client)) {
    const bool cancelled = client.Cancel(id);
    Slurm(client).Release(id);
    std::cout << "campaign " << id << (cancelled ? " is cancelled\n" : " had already ended\n");
  }
  return 0;
}

void DeclareSubmission(Options app, Invocation& invocation, const std::string& name,
                       const std::string& summary) {
  const auto arguments = std::make_shared<Submission>();
  Options command = invocation.TableCommand(app, name, summary, [&invocation, arguments, name] {
    return Submit(invocation, *arguments, name == "run");
  });
  command.List("target", "TARGET", invocation.words,
               "Workloads, descriptions of models, config.json files or their folders, "
               "hf:OWNER/NAME, Python scripts, or campaign files");
  command.List("-m,--module", "NAME", arguments->modules,
               "A script to run by its module's name, as with python -m");
  command.Text("--like", "CAMPAIGN|CASE", arguments->like,
               "Repeat an earlier campaign or case; any other option overrides its settings");
  command.Suggest("target", catalog::BundledNames());
  arguments->Declare(command);
  command.Text("--nodelist", "NODES", arguments->slurm.nodelist,
               "Measure each of these, such as gpu[01-04]; with --slurm, --on each takes all");
  command.Flag(
      "--dry-run", arguments->dry_run,
      "Print the cases and their memory, or with --slurm the batch scripts, and submit nothing");
  invocation.TakeCache(command);
  const std::string start = "trainbench " + name;
  command.Examples(
      {"An option may take a list, such as --threads 1,2. Every combination is run.",
       start + " cnn-mnist --data fashion-mnist --epochs 1 --threads 1,2",
       start + " fnn gan --tuning stock,tuned --on each",
       start + " resnet50 --device cuda --nodes 1,2 --ranks-per-node 4",
       start + " cnn-mnist --slurm cpu,gpu", start + " resnet50 --slurm gpu --on each",
       start + " train.py --batch 64,128 -- --batch-size {batch}",
       start + " -m project.train --set data.workers=2,4 -- data.workers={data.workers}",
       start + " my-campaign.yaml --dry-run"});
}

}  // namespace

void DeclareRunCommands(Options app, Invocation& invocation) {
  DeclareSubmission(app, invocation, "run",
                    "Run benchmarks, show their progress, and compare the results");
  DeclareSubmission(app, invocation, "submit",
                    "Queue benchmarks without waiting, and print the campaign's id");

  const auto word = std::make_shared<std::string>();
  Options watch =
      invocation.TableCommand(app, "watch", "Follow a campaign; Ctrl-C leaves it running",
                              [&invocation, word] { return Watch(invocation, *word); });
  watch.Text("campaign", "CAMPAIGN", *word,
             "An id, a prefix of one, or a name (default: the latest)");
  watch.Examples({"trainbench watch"});

  Options cancel = invocation.Command(app, "cancel", "Cancel campaigns; finished runs are kept",
                                      [&invocation] { return Cancel(invocation); });
  cancel.List("campaign", "CAMPAIGN", invocation.words,
              "Ids, prefixes of ids, or names (default: the latest)");
  cancel.Examples({"trainbench cancel 3f9a"});
}

}  // namespace trainbench::cli
