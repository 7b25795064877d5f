#include "coordinator/client/analysis/recommendation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

const Words kAdded = {"contest",    "place",       "why_not", "job_samples", "time_s",
                      "time_s_low", "time_s_high", "value",   "value_low",   "value_high",
                      "unit",       "verdict",     "sbatch",  "next"};

// Room for what a short benchmark does not see, such as checkpoints and validation.
constexpr double kTimeMargin = 1.2;
constexpr double kMemoryMargin = 1.25;

// What one case would take for the job.
struct Offer {
  Record of;
  Records runs;
  double samples = 0;
  LogSample time;
  std::optional<LogSample> value;
  std::string why_not;
  std::string next;
};

LogSample Scaled(LogSample sample, double factor) {
  sample.mean += std::log(factor);
  return sample;
}

// A figure of only some runs, or of only the GPUs beside one of whole nodes, would mislead.
std::optional<LogSample> JoulesPerSample(const Offer& offer, bool with_cpu) {
  std::vector<double> values;
  for (const Record& run : offer.runs) {
    const auto gpu = OnGpu(run) ? run.Find("gpu_energy_j") : 0.0;
    const auto cpu = with_cpu ? run.Find("cpu_energy_j") : 0.0;
    // The counters of a shared node's processors include other jobs.
    if (with_cpu && run.Number("shared") > 0) return std::nullopt;
    if (!gpu || !cpu || *gpu + *cpu <= 0) return std::nullopt;
    values.push_back((*gpu + *cpu) / run.Number("samples"));
  }
  return values.empty() ? std::nullopt : std::optional(SummariseLogs(values));
}

void Assess(Offer& offer, const Job& job, bool with_cpu_energy) {
  const Record& of = offer.of;
  if (of.Text("engine") == "slide") {
    offer.why_not = "its samples are less work; compare it with --until-accuracy";
  } else if (job.goal == "time") {
    offer.value = offer.time;
  } else if (job.goal == "gpu-hours") {
    if (OnGpu(of)) offer.value = Scaled(offer.time, of.Number("ranks") / 3600);
    if (!OnGpu(of)) offer.why_not = "it uses no GPU";
  } else if (job.goal == "cost") {
    const double price = job.price_per_hour(of).value_or(0);
    if (price > 0) offer.value = Scaled(offer.time, price / 3600);
    if (price <= 0) offer.why_not = "site.yaml gives no price for what it uses";
  } else if (const auto joules = JoulesPerSample(offer, with_cpu_energy)) {
    offer.value = Scaled(*joules, offer.samples / 3.6e6);
  } else if (of.Number("shared") > 0 && (with_cpu_energy || !OnGpu(of))) {
    offer.why_not = "it shared its node, whose CPU energy includes other jobs";
    if (of["partition"] != Cell()) offer.next = Again(of, "--sbatch=--exclusive");
  } else {
    offer.why_not = "its energy is unknown (the view metrics says why)";
    if (of.Number("train_s") < 2) offer.next = Again(of, "--seconds 10");
  }
  if (!offer.value || !job.deadline_s) return;
  const auto [seconds, interval] = Level(offer.time);
  if (seconds > *job.deadline_s) {
    offer.why_not = "it misses the deadline";
  } else if (interval && interval->high > *job.deadline_s) {
    offer.why_not = "it may miss the deadline";
    offer.next = Again(of, "--repeat auto");
  }
}

std::string SbatchLines(const Offer& offer) {
  const Record& of = offer.of;
  const auto per_node = static_cast<int64_t>(of.Number("ranks") / of.Number("node_count"));
  const auto [seconds, interval] = Level(offer.time);
  const double start_s =
      Mean(offer.runs, "setup_s").value_or(0) + Mean(offer.runs, "warmup_s").value_or(0);
  const auto minutes = static_cast<int64_t>(
      std::ceil(((interval ? interval->high : seconds) * kTimeMargin + start_s) / 60));
  Words lines;
  if (of["partition"] != Cell()) lines.push_back("partition=" + of.Text("partition"));
  if (of["node_constraint"] != Cell()) lines.push_back("constraint=" + of.Text("node_constraint"));
  if (of["excluded_nodes"] != Cell()) lines.push_back("exclude=" + of.Text("excluded_nodes"));
  lines.push_back("nodes=" + of.Text("node_count"));
  lines.push_back(Concat("ntasks-per-node=", per_node));
  if (of["threads"] != Cell()) lines.push_back("cpus-per-task=" + of.Text("threads"));
  // With these, the count means the same whether the site's CPUs are cores or hardware threads.
  if (of.Number("threads_per_core") > 1) {
    lines.emplace_back(of.Number("smt") != 0 ? "hint=multithread" : "hint=nomultithread");
  }
  const std::string type = of["gpu_type"] == Cell() ? "" : of.Text("gpu_type") + ":";
  if (OnGpu(of)) lines.push_back(Concat("gpus-per-node=", type, per_node));
  if (const std::vector<double> peaks = Numbers(offer.runs, "peak_ram_bytes"); !peaks.empty()) {
    lines.push_back(fmt::format(
        "mem={:.0f}G", std::ceil(std::ranges::max(peaks) * per_node * kMemoryMargin / 0x1p30)));
  }
  lines.push_back(
      fmt::format("time={}-{:02}:{:02}:00", minutes / 1440, minutes / 60 % 24, minutes % 60));
  return "#SBATCH --" + Join(lines, "\n#SBATCH --");
}

void Append(Row& row, const std::optional<LogSample>& sample) {
  const Estimate estimate = sample ? Level(*sample) : Estimate();
  row.push_back(sample ? Cell(estimate.value) : Cell());
  row.push_back(estimate.interval ? Cell(estimate.interval->low) : Cell());
  row.push_back(estimate.interval ? Cell(estimate.interval->high) : Cell());
}

void Rank(std::vector<Offer> offers, const Job& job, int64_t contest, const Words& columns,
          Table& table) {
  const bool with_cpu = std::ranges::any_of(
      offers, [](const Offer& o) { return JoulesPerSample(o, true).has_value(); });
  const std::string unit = job.goal == "time"        ? "s"
                           : job.goal == "gpu-hours" ? "GPU hours"
                           : job.goal == "energy"    ? (with_cpu ? "kWh" : "kWh of GPUs alone")
                           : job.currency.empty()    ? "cost"
                                                     : job.currency;
  for (Offer& offer : offers) Assess(offer, job, with_cpu);
  std::ranges::stable_sort(offers, {}, [](const Offer& offer) {
    return std::tuple(!offer.why_not.empty(), !offer.value, offer.value.value_or(offer.time).mean);
  });
  for (size_t i = 0; i < offers.size(); ++i) {
    Offer& offer = offers[i];
    const bool ranked = offer.why_not.empty();
    Cell verdict;
    if (ranked && i == 0) verdict = "best";
    if (ranked && i > 0) {
      const auto interval = Ratio(*offer.value, *offers[0].value).interval;
      const bool worse = interval && interval->low > 1;
      verdict = worse ? "worse" : interval ? "no clear difference" : "one run, no interval";
      if (!worse)
        offer.next = "trainbench run --like " + offer.of.Text("campaign_id") + " --repeat auto";
    }
    Row& row = table.rows.emplace_back(offer.of.Cells(columns));
    row.reserve(table.columns.size());
    row.insert(row.end(), {contest, ranked ? Cell(static_cast<int64_t>(i + 1)) : Cell(),
                           TextOrNull(offer.why_not), offer.samples});
    Append(row, offer.time);
    Append(row, offer.value);
    row.insert(row.end(), {unit, verdict, ranked && i == 0 ? Cell(SbatchLines(offer)) : Cell(),
                           TextOrNull(offer.next)});
  }
}

constexpr std::array kBatches = {"global_batch", "batch_per_rank"};

// Equal for the cases that scale with that batch fixed.
Row KinOf(const Record& of, const char* batch) {
  Row key =
      of.Cells({"work_hash", "hardware", "device", "engine", "tuning", "precision", "smt", batch});
  key.emplace_back(batch == kBatches[0]);
  return key;
}

}  // namespace

Table Recommend(const Table& cases, const std::string& workload, const Table& runs,
                const Table& metrics, const Job& job) {
  std::map<Cell, Records> runs_of = IndexBy(RecordsOf(runs), "case_id");
  std::map<Cell, double> epoch_samples;
  for (const Record& metric : Where(RecordsOf(metrics), "name", "epoch_samples")) {
    epoch_samples[metric["case_id"]] = metric.Number("value");
  }
  Table table{cases.columns};
  table.columns.insert(table.columns.end(), kAdded.begin(), kAdded.end());
  const Records measured = Measured(Where(RecordsOf(cases), "workload", workload));
  int64_t number = 0;
  for (const Records& rivals : GroupBy(measured, {"work_hash", "tuning", "global_batch"})) {
    std::vector<Offer> offers;
    for (const Record& of : rivals) {
      const double samples =
          job.samples > 0 ? job.samples : job.epochs * epoch_samples[of["case_id"]];
      if (samples <= 0) {
        throw InputError("the size of an epoch of " + of.Text("case_id") + " is unknown",
                         "give --samples instead");
      }
      LogSample time = SampleOf(of);
      time.mean = std::log(samples) - time.mean;
      offers.push_back({of, runs_of[of["case_id"]], samples, time});
    }
    Rank(std::move(offers), job, ++number, cases.columns, table);
  }
  return table;
}

Section PresentContest(const Records& contest, const Job& job) {
  Section section = SettingsOf(contest);
  section.heading += "\nfor " + FormatNumber(contest.front().Number("job_samples")) + " samples";
  if (job.epochs > 0 && contest.front().Text("data") == "synthetic") {
    section.heading += ", in epochs of the synthetic data; give --samples for your own";
  }
  Table& table = section.table;
  table.columns.insert(table.columns.begin(), "place");
  table.columns.insert(
      table.columns.end(),
      {"time (95 %)", contest.front().Text("unit") + " (95 %)", "node shared", "verdict"});
  for (size_t i = 0; i < contest.size(); ++i) {
    const Record& of = contest[i];
    Row& row = table.rows[i];
    row.insert(row.begin(), of["place"]);
    row.insert(row.end(), {WithInterval(of, "time_s", DurationText),
                           job.goal == "time" ? Cell() : WithInterval(of, "value", FormatNumber),
                           of.Number("shared") > 0 ? Cell("yes") : Cell(),
                           of[of["why_not"] == Cell() ? "verdict" : "why_not"]});
  }
  table = table.WithoutEmptyColumns();
  return section;
}

ScalingTables::ScalingTables(const Records& recommended) : all_(recommended) {
  for (size_t i = 0; i < all_.size(); ++i) {
    for (const char* batch : kBatches) kin_[KinOf(all_[i], batch)].push_back(i);
  }
}

Section ScalingTables::Of(const Record& winner) const {
  std::set<size_t> places;
  for (const char* batch : kBatches) {
    const std::vector<size_t>& kin = kin_.at(KinOf(winner, batch));
    places.insert(kin.begin(), kin.end());
  }
  Records family;
  for (const size_t place : places) family.push_back(all_[place]);
  std::ranges::stable_sort(family, {}, Units);
  const std::string noun = OnGpu(winner) ? "GPU"
                           : winner.Text("device") == "cpu"
                               ? (winner.Number("smt") > 0 ? "hardware thread" : "core")
                               : "device";
  Section section{"Scaling on " + EscapeForTerminal(winner.Text("hardware")),
                  {{"nodes", "ranks", noun + "s", "global batch", "time", "speed-up", "scaling",
                    noun + " hours"}}};
  if (Units(family.front()) == Units(family.back())) return section;
  for (const Record& of : family) {
    const double speedup = family.front().Number("time_s") / of.Number("time_s");
    section.table.rows.push_back({of["node_count"], of["ranks"], Units(of), of["global_batch"],
                                  DurationText(of.Number("time_s")), fmt::format("{:.2f}", speedup),
                                  PercentText(speedup * Units(family.front()) / Units(of)),
                                  Units(of) * of.Number("time_s") / 3600});
  }
  return section;
}

}  // namespace trainbench::analysis
