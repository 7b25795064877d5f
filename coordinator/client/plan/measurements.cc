#include "coordinator/client/plan/measurements.h"

#include <set>

#include "common/base/error.h"
#include "common/base/ranges.h"
#include "common/protocol/json.h"
#include "coordinator/client/analysis/presentation.h"
#include "coordinator/client/terminal/output.h"
#include "coordinator/scheduler/settings.h"
#include "coordinator/scheduler/targets.h"
#include "coordinator/store/evidence.h"
#include "coordinator/store/row_groups.h"

namespace trainbench::plan {
namespace {

using store::CaseRow, store::RankRow, store::RefsTo, store::Text;

// Drivers, firmware and neighbours change, and a stored run cannot tell.
constexpr int kReuseDays = 30;
// The administrator says how long the site's results hold, by replacing them.
constexpr int kSiteReuseDays = 100 * 365;

void TakeShares(const store::Refs<RankRow>& ranks, Timing& timing) {
  const auto mean = [&](std::optional<double> RankRow::* field) {
    return store::Mean(ranks, field).value_or(0);
  };
  timing.waiting = std::clamp(mean(&RankRow::exposed_communication), 0.0, 1.0);
  const double update_s = mean(&RankRow::phase_update_s);
  const double backward_s = mean(&RankRow::phase_backward_s);
  if (backward_s <= 0) return;  // The engine compiles a step into one program.
  const double step_s =
      mean(&RankRow::phase_input_s) + mean(&RankRow::phase_forward_s) + backward_s + update_s;
  timing.update = update_s / step_s;
  timing.backward = backward_s / step_s;
}

// A probe of a link times a tiny message and a large one.
void TakeLink(const std::map<uint64_t, analysis::MessageFigures>& messages, Timing& timing) {
  for (const auto& [bytes, figures] : messages) {
    if (!figures.latency_s) continue;
    timing.link.ranks = timing.row.ranks;
    (bytes == kTinyMessage ? timing.link.latency_s : timing.link.message_s) = *figures.latency_s;
    if (bytes != kTinyMessage) timing.link.message_bytes = bytes;
  }
}

// Later campaigns replace the timings of earlier ones.
Timings Read(cli::Client& client, const Words& campaigns) {
  if (campaigns.empty()) return {};
  std::map<Text, Text> case_of_run;
  for (const store::RunRow& run : Fetch(client, store::GoodRuns(campaigns)))
    case_of_run[run.run_id] = run.case_id;
  const auto all_ranks = Fetch(client, store::RankFigures(campaigns, {}));
  auto ranks =
      IndexBy(RefsTo(all_ranks), [&](const RankRow& it) { return case_of_run[it.run_id]; });
  const auto all_metrics = Fetch(client, store::CaseMetrics(campaigns));
  auto metrics = IndexBy(RefsTo(all_metrics), &store::MetricRow::case_id);
  analysis::CollectiveFigures messages = analysis::FiguresByMessage(all_metrics);
  Timings timings;
  for (const CaseRow& row : Fetch(client, store::Cases(campaigns))) {
    if (!row.probe) continue;
    Timing& timing = timings[*row.probe] = {row};
    TakeShares(ranks[row.case_id], timing);
    TakeLink(messages[row.case_id], timing);
    for (const store::MetricRow* metric : metrics[row.case_id]) {
      if (*metric->name == "epoch_samples") timing.epoch_samples = metric->value;
    }
  }
  return timings;
}

v1::CampaignRequest EmptyRequest(const Question& question, const std::string& name) {
  v1::CampaignRequest request;
  request.set_name(name);
  *request.mutable_descriptions() = question.request.descriptions();
  return request;
}

}  // namespace

v1::CampaignRequest RequestToCheck(const Question& question, const Candidate& candidate) {
  v1::CampaignRequest request = EmptyRequest(question, "check of a plan");
  request.set_repeat(question.request.repeat());
  *request.add_sweeps() = SweepFor(candidate.spec, *candidate.hardware);
  return request;
}

Timings Measurements::Stored(const ProbesByKey& wanted) {
  Timings timings =
      Read(client_,
           policy_.reuses && client_.HasResults()
               ? store::FirstColumn(client_.Query(store::WithProbes(KeysOf(wanted), kReuseDays)))
               : campaigns_);
  const auto is_useless = [&](const auto& entry) {
    const CaseRow& row = entry.second.row;
    return !wanted.contains(entry.first) || row.state != run::State::kSucceeded || row.runs == 0;
  };
  std::erase_if(timings, is_useless);
  if (policy_.reuses && timings.size() < wanted.size()) {
    for (auto& entry : ReadAtSite(KeysOf(wanted))) {
      if (!is_useless(entry) && timings.insert(entry).second)
        site_campaigns_.insert(*entry.second.row.campaign_id);
    }
  }
  return timings;
}

Measurements::Requests Measurements::RequestsFor(const std::vector<Probe>& probes,
                                                 const Timings& known) const {
  Requests requests;
  std::set<std::string> asked;
  for (const Probe& probe : probes) {
    if (known.contains(probe.Key()) || !asked.insert(probe.Key()).second) continue;
    auto entry = std::ranges::find(requests, probe.hardware, &Requests::value_type::first);
    if (entry == requests.end())
      entry = requests.emplace(entry, probe.hardware, EmptyRequest(question_, "probes of a plan"));
    entry->second.set_repeat(probe.repeat);
    v1::Sweep& sweep = *entry->second.add_sweeps() = SweepFor(probe.spec, *probe.hardware);
    sweep.set_probe(probe.Key());
  }
  return requests;
}

Timings Measurements::Of(const std::vector<Probe>& probes) {
  ProbesByKey wanted;
  for (const Probe& probe : probes) wanted[probe.Key()] = &probe;
  Timings timings = Stored(wanted);
  const auto is_earlier = [&](const auto& entry) {
    return std::ranges::count(campaigns_, *entry.second.row.campaign_id) == 0;
  };
  if (const auto reused = std::ranges::count_if(timings, is_earlier); reused > 0)
    cli::Say(Concat("reusing ", Counted(reused, "stored probe"), "; --fresh would time all again"));
  if (policy_.measures) timings.merge(Read(client_, Run(RequestsFor(probes, timings))));
  for (const auto& [key, timing] : timings) {
    const std::string& kind = wanted.at(key)->hardware->kind;
    if (!kind.empty() && timing.row.hardware && *timing.row.hardware != kind) {
      throw Error(Concat("the plan was for ", kind, ", but ", timing.row.case_id, " ran on ",
                         timing.row.hardware),
                  "plan again, now that those agents have joined");
    }
    if (!site_campaigns_.contains(*timing.row.campaign_id)) Note(*timing.row.campaign_id);
  }
  return timings;
}

v1::Hello Measurements::AgentOf(const Hardware& hardware, const v1::RunSpec& setting) {
  const Timings timings = Of({SurveyProbe(hardware, setting)});
  if (timings.empty()) {
    throw InputError("only a job can tell how much memory those nodes have",
                     "leave out --dry-run, or see `trainbench show` for the estimates alone");
  }
  const CaseRow& row = timings.begin()->second.row;
  v1::Target target;
  const bool has_target = JsonToMessage(*row.target, target) && !target.hardware_kind().empty();
  cli::Client& source = site_campaigns_.contains(*row.campaign_id) ? *site_ : client_;
  for (const store::HelloRow& known : Fetch(source, store::Hellos())) {
    scheduler::Agent agent{.kind = *known.hardware};
    if (has_target && JsonToMessage(*known.hello, agent.hello) && Fits(agent, target)) {
      agent.hello.clear_command_id();
      return agent.hello;
    }
  }
  throw Error(Concat("no node could be looked at: ", row.detail), "");
}

std::vector<store::StorageRow> Measurements::StorageRates() {
  std::vector<store::StorageRow> rates;
  if (client_.HasResults()) rates = Fetch(client_, store::StorageRates());
  return rates.empty() && SiteSource() ? Fetch(*site_, store::StorageRates()) : rates;
}

CaseRow Measurements::Verify(const Candidate& candidate) {
  const Words ids = Run({{candidate.hardware, RequestToCheck(question_, candidate)}});
  Note(ids.front());
  return Fetch(client_, store::Cases(ids)).at(0);
}

Timings Measurements::ReadAtSite(const Words& keys) {
  if (!site_) {
    const auto place = slurm::Slurm(client_).SiteResults();
    if (!place) return {};
    site_.emplace(*place);
  }
  return Read(*site_, store::FirstColumn(site_->Query(store::WithProbes(keys, kSiteReuseDays))));
}

std::optional<std::string> Measurements::SiteSource() const {
  return site_campaigns_.empty() ? std::nullopt : std::optional(site_->Home().string());
}

Words Measurements::Run(Requests requests) {
  slurm::Slurm slurm(client_);
  Words ids;
  const auto give_up = [&] {
    for (const std::string& id : ids) {
      client_.Cancel(id);
      slurm.Release(id);
    }
  };
  try {
    // All wait in Slurm's queue together.
    for (auto& [hardware, request] : requests) {
      request.set_id(RandomHex(12));
      request = scheduler::Completed(std::move(request));
      if (hardware->offer) {
        slurm.SubmitWithJobs(hardware->offer->options, request);
      } else {
        slurm.SubmitWithoutJobs(options_, slurm.SurroundingAllocation(), request);
      }
      ids.push_back(request.id());
      cli::Say(request.name() + ": campaign " + request.id());
    }
  } catch (const Error&) {
    give_up();
    throw;
  }
  for (const std::string& id : ids) {
    if (!policy_.follow(id)) {
      give_up();
      throw Error("the plan was cancelled", "the probes that have ended serve the next one");
    }
    slurm.Release(id);
  }
  return ids;
}

void Measurements::Note(const std::string& campaign_id) {
  if (std::ranges::count(campaigns_, campaign_id) == 0) campaigns_.push_back(campaign_id);
}

}  // namespace trainbench::plan
