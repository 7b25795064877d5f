#include "coordinator/client/analysis/recommendation_text.h"

#include <cmath>
#include <iomanip>

#include "coordinator/client/analysis/utilisation.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

// These leave room for what a short benchmark does not see, such as a busier file system.
constexpr double kTimeMargin = 1.2;
constexpr double kMemoryMargin = 1.25;

std::string UnitText(const Candidate& candidate, const TrainingJob& job) {
  if (job.goal == Goal::kEnergy) return candidate.with_cpu_energy ? "kWh" : "kWh of GPUs alone";
  return analysis::UnitText(job);
}

std::optional<Estimate> ValueOf(const Candidate& candidate) {
  return candidate.value && candidate.has_time ? std::optional(Level(*candidate.value))
                                               : std::nullopt;
}

std::optional<Estimate> TimeOf(const Candidate& candidate) {
  return candidate.has_time ? std::optional(Level(candidate.time_s)) : std::nullopt;
}

// Returns how many times the first candidate's value it needs.
std::optional<double> RelativeValue(const Candidate& candidate, const Ranking& ranking) {
  if (!candidate.IsRanked()) return std::nullopt;
  return Ratio(*candidate.ranked_value, *ranking[0].ranked_value).value;
}

bool Wins(const Candidate& candidate, const Ranking& ranking) {
  return &candidate == ranking.data() && candidate.IsRanked();
}

Cell PlaceOf(const Candidate& candidate, const Ranking& ranking) {
  return candidate.IsRanked() ? Cell(&candidate - ranking.data() + 1) : Cell();
}

const char* OverheadText(Overhead overhead) {
  constexpr std::array kTexts = {"start-up", "validation", "checkpoints", "time between epochs"};
  return kTexts.at(static_cast<size_t>(overhead));
}

std::string PartsText(const JobTime& time) {
  Words parts = {DurationText(Level(time.Training()).value) + " of training"};
  for (const Overhead overhead : AllValues<Overhead>()) {
    const std::optional<double> seconds = time.Seconds(overhead);
    if (seconds > 0) parts.push_back(DurationText(*seconds) + " of " + OverheadText(overhead));
  }
  return Listed(parts);
}

// Returns what the time leaves out, such as "validation and checkpoints".
std::string LeftOut(const Candidate& candidate) {
  const JobTime& time = candidate.job_time;
  Words parts;
  for (const Overhead overhead : {Overhead::kValidation, Overhead::kCheckpoint}) {
    if (time.Seconds(overhead)) continue;
    const std::optional<double> one = time.SecondsOfOne(overhead);
    parts.push_back(
        Concat(OverheadText(overhead),
               one ? " (" + DurationText(*one) + " each time, but how often is unknown)" : ""));
  }
  const std::optional<double> one = time.SecondsOfOne(Overhead::kBetweenEpochs);
  if (candidate.row->work == Work::kScript && !time.Seconds(Overhead::kBetweenEpochs) &&
      (one || time.KnowsEpochs()))
    parts.emplace_back(OverheadText(Overhead::kBetweenEpochs));
  return Listed(parts);
}

// Returns nothing if all candidates have the same global batch.
std::string AssumptionText(const Ranking& ranking) {
  std::set<int64_t> batches;
  for (const Candidate& it : ranking) {
    if (it.row->global_batch) batches.insert(*it.row->global_batch);
  }
  if (batches.size() < 2 || ranking[0].row->task == run::Task::kInfer) return "";
  return Concat("The ranking assumes that global batches from ", *batches.begin(), " to ",
                *batches.rbegin(),
                " learn as much from a sample, though a larger one may need more. If yours is "
                "fixed, give it as --global-batch.");
}

Words WhyNoTime(const TrainingJob& job) {
  return {
      "This ranking is for trainbench's own tuned loop. Your code may be several times slower, "
      "and rank the cases differently.",
      Concat("So these runs give no time", job.goal == Goal::kTime ? "" : " and no ",
             job.goal == Goal::kTime ? "" : Name(job.goal),
             job.deadline_s ? ", and cannot judge the deadline" : "",
             ": that takes stock runs, a framework's engine or your script.")};
}

Words WhatTimeHolds(const Ranking& ranking, const TrainingJob& job, JobAdvice& advice) {
  const Candidate& first = ranking[0];
  CaseList cases;
  for (const Candidate& candidate : ranking) cases.push_back(candidate.row);
  Words lines = {
      Concat("The time of ", CaseIds(cases).Of(first.row), " is ", PartsText(first.job_time), ".")};
  const std::string about_checkpoints =
      first.job_time.TimedItsCheckpoints() ? "" : job.checkpoints.About(*first.row);
  if (const std::string left_out = LeftOut(first); first.row->work != Work::kScript) {
    lines.push_back(
        "It leaves out " + left_out +
        (about_checkpoints.empty() ? ", which only a run of your own script measures." : "."));
  } else if (!left_out.empty()) {
    lines.push_back("It leaves out " + left_out + ".");
    if (const Advice next = advice.ForOverheads(first)) {
      lines.back() += next.command.empty()
                          ? " If the script has any, " + next.words + "."
                          : " If the script has any, measure that with\n  " + next.command;
    }
  }
  lines.push_back(about_checkpoints);
  const std::vector<Overhead> shared = SharedOverheads(ranking);
  Words unshared;
  for (const Overhead overhead : AllValues<Overhead>()) {
    const auto knows = [&](const Candidate& it) {
      return it.job_time.Seconds(overhead).has_value();
    };
    if (std::ranges::count(shared, overhead) == 0 && std::ranges::any_of(ranking, knows))
      unshared.emplace_back(OverheadText(overhead));
  }
  if (job.goal == Goal::kEnergy) {
    lines.emplace_back("The energy is that of the training alone.");
  } else if (!unshared.empty()) {
    lines.push_back("The places leave out " + Listed(unshared) +
                    ", which only some of the times include.");
  }
  return lines;
}

}  // namespace

std::string AboutTime(const Ranking& ranking, const TrainingJob& job, JobAdvice& advice) {
  Words lines = ranking[0].has_time ? WhatTimeHolds(ranking, job, advice) : WhyNoTime(job);
  lines.push_back(AssumptionText(ranking));
  std::erase(lines, "");
  return Join(lines, "\n");
}

std::string UnitText(const TrainingJob& job) {
  if (job.goal == Goal::kCost) return job.currency.empty() ? "cost" : job.currency;
  return job.goal == Goal::kTime ? "s" : "GPU hours";
}

const char* RatingText(Rating rating) {
  constexpr std::array kTexts = {"best",
                                 "first, but another may be as good",
                                 "worse",
                                 "no clear difference",
                                 "one run, no interval",
                                 "its samples are less work; compare it with --until-accuracy",
                                 "it uses no GPU",
                                 "site.yaml gives no price for what it uses",
                                 "it shared its node, whose CPU energy includes other jobs",
                                 "its energy is unknown (the view metrics says why)",
                                 "it misses the deadline",
                                 "it may miss the deadline"};
  static_assert(kTexts.size() == static_cast<size_t>(Rating::kMayMissDeadline) + 1);
  return kTexts[static_cast<size_t>(rating)];
}

std::string SbatchLines(const CaseRow& row, const JobNeeds& needs) {
  const int64_t per_node = row.ranks / row.node_count;
  Words lines;
  if (row.partition) lines.push_back("partition=" + *row.partition);
  if (row.node_constraint) lines.push_back("constraint=" + *row.node_constraint);
  if (row.excluded_nodes) lines.push_back("exclude=" + *row.excluded_nodes);
  lines.push_back(Concat("nodes=", row.node_count));
  lines.push_back(Concat("ntasks-per-node=", per_node));
  if (row.threads) lines.push_back(Concat("cpus-per-task=", *row.threads));
  // With these, the count means the same whether the site's CPUs are cores or hardware threads.
  if (row.threads_per_core > 1)
    lines.emplace_back(row.smt ? "hint=multithread" : "hint=nomultithread");
  if (OnGpu(row))
    lines.push_back(Concat("gpus-per-node=", row.gpu_type, row.gpu_type ? ":" : "", per_node));
  if (needs.ram_bytes) {
    double gib = std::ceil(*needs.ram_bytes * per_node * kMemoryMargin / 0x1p30);
    if (needs.node_bytes > 0)
      gib = std::min(gib, std::max(1.0, std::floor(needs.node_bytes / 0x1p30)));
    lines.push_back("mem=" + FormatFixed(gib, 0) + "G");
  }
  if (needs.time_s) {
    const auto [seconds, interval] = *needs.time_s;
    const auto minutes = static_cast<int64_t>(
        std::min(std::ceil((interval ? interval->high : seconds) * kTimeMargin / 60), 0x1p62));
    lines.push_back(Concat("time=", minutes / 1440, '-', std::setfill('0'), std::setw(2),
                           minutes / 60 % 24, ':', std::setw(2), minutes % 60, ":00"));
  }
  return "#SBATCH --" + Join(lines, "\n#SBATCH --");
}

std::string SbatchLines(const Candidate& winner) {
  if (!winner.has_time) return SbatchLines(*winner.row, {});
  const auto peaks = Numbers(winner.runs, &RunRow::peak_ram_bytes);
  return SbatchLines(*winner.row,
                     {Level(winner.time_s),
                      peaks.empty() ? std::nullopt : std::optional(std::ranges::max(peaks))});
}

Table Tabulate(const std::vector<Ranking>& rankings, const TrainingJob& job,
               const std::vector<CaseRow>& cases, Table answer, JobAdvice& advice) {
  answer = ColumnsBefore(std::move(answer), "work");
  Table settings{answer.columns};
  std::vector<std::pair<const Ranking*, const Candidate*>> entries;
  for (const Ranking& ranking : rankings) {
    for (const Candidate& candidate : ranking) {
      entries.emplace_back(&ranking, &candidate);
      settings.rows.push_back(std::move(answer.rows[candidate.row - cases.data()]));
    }
  }
  const auto describe = [&](const std::pair<const Ranking*, const Candidate*>& entry) {
    const Candidate& it = *entry.second;
    const auto timed = [&](const auto& value) { return it.has_time ? CellOf(value) : Cell(); };
    NamedCells cells = {{"contest", entry.first - rankings.data() + 1},
                        {"place", PlaceOf(it, *entry.first)},
                        {"why_not", it.IsRanked() ? Cell() : RatingText(it.verdict)},
                        {"job_samples", it.samples}};
    AddEstimate(cells, "time_s", TimeOf(it));
    AddEstimate(cells, "value", ValueOf(it));
    cells.insert(cells.end(), {{"unit", UnitText(it, job)},
                               {"verdict", it.IsRanked() ? RatingText(it.verdict) : Cell()},
                               {"sbatch", Wins(it, *entry.first) ? SbatchLines(it) : Cell()},
                               {"next", TextOrNull(advice.For(*entry.first, it).command)},
                               {"training_s", timed(Level(it.job_time.Training()).value)}});
    for (const Overhead overhead : AllValues<Overhead>())
      cells.emplace_back(Concat(Name(overhead), "_s"), timed(it.job_time.Seconds(overhead)));
    cells.insert(cells.end(), {{"left_out", timed(TextOrNull(LeftOut(it)))},
                               {"relative_value", RelativeValue(it, *entry.first)}});
    return cells;
  };
  return TableOf(entries, describe, std::move(settings));
}

Section Present(const Ranking& ranking, const TrainingJob& job) {
  CaseList cases;
  for (const Candidate& candidate : ranking) cases.push_back(candidate.row);
  auto [heading, table] = SettingsOf(cases);
  heading += job.tokens > 0 ? "\nfor " + FormatNumber(job.tokens) + " tokens"
                            : "\nfor " + FormatNumber(ranking[0].samples) + " samples";
  heading += job.checkpoints.JobText();
  if (job.epochs > 0 && SettingOf(*cases[0], Axis::kData) == "synthetic")
    heading += ", in epochs of the synthetic data; give --samples for your own";
  table.columns.insert(table.columns.begin(), "place");
  for (size_t i = 0; i < ranking.size(); ++i)
    table.rows[i].insert(table.rows[i].begin(), PlaceOf(ranking[i], ranking));
  const auto two_decimals = [](double value) { return FormatFixed(value, 2); };
  const bool per_device = job.tokens > 0 && HasSeveralRanks(cases);
  const auto describe = [&](const Candidate& it) {
    return NamedCells{{"time (95 %)", WithInterval(TimeOf(it), DurationText)},
                      {"samples/s (95 %)",
                       it.has_time ? Cell() : WithInterval(Throughput(*it.row), FormatNumber)},
                      {Concat("relative ", Name(job.goal)),
                       it.has_time ? Cell() : Shown(RelativeValue(it, ranking), two_decimals)},
                      {"tokens/s", job.tokens > 0 ? it.row->tokens_per_s : std::nullopt},
                      {"per device", per_device ? TokensPerDevice(*it.row) : std::nullopt},
                      {UnitText(it, job) + " (95 %)",
                       job.goal == Goal::kTime ? Cell() : WithInterval(ValueOf(it), FormatNumber)},
                      {"node shared", it.row->shared ? "yes" : Cell()},
                      {"verdict", RatingText(it.verdict)}};
  };
  return {heading, TableOf(ranking, describe, std::move(table)).WithoutEmptyColumns()};
}

std::optional<Section> PresentScaling(const CaseRow& winner, const Refs<Candidate>& family) {
  const double least_units = Units(*family[0]->row),
               base_s = Level(family[0]->job_time.Training()).value;
  if (least_units == Units(*family.back()->row)) return std::nullopt;
  const std::string noun = OnGpu(winner)    ? "GPU"
                           : !OnCpu(winner) ? "device"
                           : winner.smt     ? "hardware thread"
                                            : "core";
  const auto describe = [&](const Candidate* it) {
    const double units = Units(*it->row), time_s = Level(it->job_time.Training()).value;
    return NamedCells{{"nodes", it->row->node_count},
                      {"ranks", it->row->ranks},
                      {noun + "s", units},
                      {"global batch", it->row->global_batch},
                      {"training", it->has_time ? DurationText(time_s) : Cell()},
                      {"samples/s", it->has_time ? std::nullopt : it->row->samples_per_s},
                      {"speed-up", FormatFixed(base_s / time_s, 2)},
                      {"scaling", PercentText(base_s / time_s * least_units / units)},
                      {noun + " hours", it->has_time ? units * time_s / 3600 : Cell()}};
  };
  return Section{"Scaling on " + EscapeForTerminal(*winner.hardware),
                 TableOf(family, describe).WithoutEmptyColumns()};
}

}  // namespace trainbench::analysis
