#include "coordinator/client/analysis/checkpoints.h"

#include <cmath>

#include "common/base/quantities.h"
#include "common/catalog/catalog.h"
#include "common/model/memory.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using store::StorageRow;

// A suggested test writes no more for each node, which keeps it short.
constexpr double kMostTestBytes = 16 * 0x1p30;

// A job's kind of hardware has only the cores and GPUs that it asked for, so its partition counts.
bool IsAtPlaceOf(const StorageRow& storage, const CaseRow& row) {
  if (storage.site != row.site) return false;
  if (!row.partition) return storage.hardware == row.hardware;
  return storage.partition == row.partition && (!row.cluster || storage.cluster == row.cluster);
}

// Fewer writers get at least their share of the measured rate. More are given no more than it.
double ShareOfRate(const StorageRow& storage, const CaseRow& row) {
  return std::min(
      {1.0, 1.0 * row.ranks / storage.ranks, 1.0 * row.node_count / storage.node_count});
}

// Takes the result whose writers are nearest to the case's, and of those the latest.
const StorageRow* ResultFor(const Checkpoints& checkpoints, const CaseRow& row) {
  Refs<StorageRow> results = Where(RefsTo(checkpoints.measured),
                                   [&](const StorageRow& it) { return IsAtPlaceOf(it, row); });
  if (results.empty()) return nullptr;
  results = Where(results, &StorageRow::path,
                  checkpoints.folder.empty() ? results.back()->path : Text(checkpoints.folder));
  if (results.empty()) return nullptr;
  return std::ranges::max(results, {}, [&](const StorageRow* it) {
    return std::tuple(ShareOfRate(*it, row), it->node_count, it->ranks, it);
  });
}

std::string CommandToMeasure(const Checkpoints& checkpoints, const CaseRow& row, int64_t nodes) {
  const int64_t per_node = row.ranks / row.node_count;
  const double bytes = std::min(checkpoints.bytes_of(row), kMostTestBytes * nodes);
  Words words = {
      "trainbench run storage --set",
      ShellWord("path=" + (checkpoints.folder.empty() ? "." : checkpoints.folder)),
      Concat("--set bytes=", std::max<int64_t>(std::ceil(bytes / 1e6), nodes * per_node), "MB")};
  if (nodes > 1) words.push_back(Concat("--nodes ", nodes));
  if (per_node > 1) words.push_back(Concat("--ranks-per-node ", per_node));
  if (row.in_job) {
    words.push_back("--slurm " + ShellWord(*row.partition));
  } else if (!row.by_command && !row.site) {
    std::string kind = *row.hardware;
    std::erase(kind, ',');
    words.push_back("--on " + ShellWord("hardware=" + kind));
  }
  return Join(words, " ");
}

}  // namespace

void Checkpoints::ParseEvery(const std::string& text) {
  const std::string option = "--checkpoint-every", lower = Lowercase(Trim(text));
  const InputError refusal(option + " cannot be '" + text + "'",
                           "give a time or steps with the unit, such as 30m or 1000steps");
  if (ParseNumber<double>(lower)) throw InputError(refusal);
  try {
    if (lower.ends_with("steps") || lower.ends_with("step")) {
      every_steps = ParseAmount(option, lower.substr(0, lower.rfind("step")));
    } else {
      every_s = ParseSeconds(option, lower);
    }
  } catch (const InputError&) {
    throw InputError(refusal);
  }
}

double Checkpoints::Count(double training_s, double steps) const {
  return every_s > 0 ? training_s / every_s : steps / every_steps;
}

std::string Checkpoints::JobText() const {
  if (!AreAsked()) return "";
  return kWithCheckpoints + (every_s > 0        ? DurationText(every_s)
                             : every_steps == 1 ? "step"
                                                : FormatNumber(every_steps) + " steps");
}

std::optional<LogSample> Checkpoints::SecondsOfOne(const CaseRow& row) const {
  const StorageRow* storage = ResultFor(*this, row);
  const double bytes = storage ? bytes_of(row) : 0;
  if (bytes == 0) return std::nullopt;
  const double rate = 1e6 * storage->samples_per_s * ShareOfRate(*storage, row);
  return LogSample{storage->runs, std::log(bytes / rate), storage->log_deviation.value_or(0)};
}

std::string Checkpoints::About(const CaseRow& row, int64_t most_nodes) const {
  const std::optional<LogSample> seconds = SecondsOfOne(row);
  if (!seconds && !AreAsked() && folder.empty()) return "";
  if (bytes_of(row) == 0)
    return "No time has checkpoints, since this case trains no model whose size is known.";
  if (!seconds) {
    return Concat("The cost of checkpoints is unknown, and neither the time nor a deadline allows ",
                  "for it: no disk", folder.empty() ? "" : " at " + EscapeForTerminal(folder),
                  " has been measured from this hardware. Measure ",
                  folder.empty() ? "their folder" : "it", row.site ? " at " + *row.site : "",
                  " with\n  ", CommandToMeasure(*this, row, std::min(row.node_count, most_nodes)));
  }
  const StorageRow& storage = *ResultFor(*this, row);
  return Concat("A checkpoint of ", FormatBytes(bytes_of(row)),
                row.work == Work::kScript ? " (with Adam's state)" : "", " takes ",
                DurationText(Level(*seconds).value), " in ", EscapeForTerminal(*storage.path),
                ", where ", Counted(storage.ranks, "rank"), " wrote ", FormatBytes(storage.bytes),
                " at ", RateText(Work::kStorage, storage.samples_per_s), " (", storage.case_id,
                ").", AreAsked() ? "" : " To count them, say how often with --checkpoint-every.");
}

double CheckpointBytes(const model::Model& model) {
  const model::MemoryEstimate memory = model::EstimateMemory(model, 1, {});
  return memory.weights + memory.optimizer;
}

double CheckpointBytes(const CaseRow& row, const std::vector<store::DescriptionRow>& descriptions) {
  if (row.task == run::Task::kInfer || !row.param_count) return 0;
  if (row.work == Work::kScript) return 3.0 * sizeof(float) * *row.param_count;
  for (const store::DescriptionRow& it : descriptions) {
    if (it.campaign_id != row.campaign_id || it.workload != row.workload) continue;
    const model::Model model = catalog::Lower({*row.workload, *it.yaml}, ParametersOf(row));
    // Its data may have given the model another size.
    return CheckpointBytes(model) * *row.param_count / model::ParameterCount(model);
  }
  return 0;
}

}  // namespace trainbench::analysis
