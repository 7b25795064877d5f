#include "coordinator/client/analysis/explanation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "coordinator/client/analysis/roofline.h"
#include "coordinator/client/analysis/warnings.h"
#include "coordinator/client/analysis/wording.h"

namespace trainbench::analysis {
namespace {

using Value = std::optional<double>;

// Shares of a step from which a part is called its limit.
constexpr double kWaitingShare = 0.2;
constexpr double kBatchingShare = 1.0 / 3;
constexpr double kCommunicationShare = 0.25;
constexpr double kQueueingShare = 0.7;
// Below this share of both ceilings, a short step consists of fixed costs.
constexpr double kIdleShare = 0.15;
constexpr double kShortStepSeconds = 0.005;
// Caches and fused kernels save some of the counted bytes, so memory must lead by this factor.
constexpr double kMemoryLead = 1.25;

struct Verdict {
  std::string limit;
  std::string evidence;
  std::string next;
};

Value Over(Value value, Value base) { return value && base ? Value(*value / *base) : std::nullopt; }

// The good runs of one case, and what their ranks reported.
class Step {
 public:
  Step(const Records& runs, const Records& figures, const Records& ceilings)
      : runs_(runs), run_(runs.back()), figures_(figures) {
    seconds_ = *Mean(runs, "train_s") / *Mean(runs, "steps");
    peaks_ = PeaksFor(run_, ceilings, Figure("cudnn_share").value_or(0));
    if (const Value flops = run_.Find("flops_per_sample")) {
      flops_per_s_ =
          *flops * *Mean(runs, "samples") / *Mean(runs, "train_s") / run_.Number("ranks");
    }
    bytes_per_s_ = Over(Figure("traffic_per_step"), seconds_);
    SplitUp();
  }

  Row ToRow() const {
    Row row{run_["case_id"], std::ssize(runs_), seconds_};
    for (const std::string& part : kStepParts) row.push_back(CellOf(Share(part)));
    for (const Value value : {flops_per_s_, peaks_.flops_per_s, ComputeUse(),
                              Over(flops_per_s_, bytes_per_s_), peaks_.bytes_per_s, MemoryUse()}) {
      row.push_back(CellOf(value));
    }
    const Verdict verdict = Judge();
    row.insert(row.end(), {verdict.limit, verdict.evidence, verdict.next});
    return row;
  }

 private:
  // The mean over runs and ranks.
  Value Figure(const std::string& name) const {
    return Mean(Where(figures_, "name", name), "value");
  }

  // Phases are timed in steps of their own, so only their proportions carry over.
  void SplitUp() {
    double left = 1;
    if (const Value share = Figure("exposed_communication"))
      left -= shares_["communication"] = *share;
    for (const Records& rank : GroupBy(Where(figures_, "name", "input_wait"), {"rank"})) {
      waiting_ = std::max(waiting_, Mean(rank, "value"));
    }
    if (waiting_) left -= shares_["input"] = std::min(*waiting_, left);
    std::map<std::string, double> phases;
    double sum = 0;
    for (const std::string& part : kStepParts) {
      const Value seconds = Figure("phase_" + part + "_s");
      if (seconds && !shares_.contains(part)) sum += phases[part] = *seconds;
    }
    for (const auto& [part, seconds] : phases) shares_[part] = sum > 0 ? left * seconds / sum : 0;
  }

  Value Share(const std::string& part) const {
    return shares_.contains(part) ? Value(shares_.at(part)) : std::nullopt;
  }
  Value ComputeUse() const { return Over(flops_per_s_, peaks_.flops_per_s); }
  Value MemoryUse() const { return Over(bytes_per_s_, peaks_.bytes_per_s); }
  bool OnCpu() const { return run_.Text("device") == "cpu"; }
  bool IsStock() const { return run_.Text("tuning") == "stock"; }
  bool IsScript() const { return run_["param_count"] == Cell() && run_["tuning"] == Cell(); }
  bool HasGraph() const {
    return run_.Text("optimisations").find("CUDA graph") != std::string::npos;
  }

  std::string Again(const std::string& options) const { return analysis::Again(run_, options); }
  std::string WithLargerBatch() const {
    const auto batch = static_cast<int64_t>(run_.Number("batch_per_rank"));
    return Again(batch > 0 ? fmt::format("--batch {},{},{}", batch, 2 * batch, 4 * batch)
                           : "--repeat 3");
  }
  std::string TunedOr(const std::string& other) const {
    return IsStock() ? Again("--tuning stock,tuned") : other;
  }
  std::string CheckOfNodes() const {
    Words nodes;
    for (const Records& of : GroupBy(figures_, {"node"})) nodes.push_back(of.front().Text("node"));
    return "trainbench check --nodelist " + ShellWord(Join(nodes, ","));
  }

  Verdict Judge() const {
    if (const auto cause = Throttling(runs_)) {
      return {"throttling", *cause, CheckOfNodes() + " --duration 5m"};
    }
    for (const auto find : {&Step::Input, &Step::Ranks, &Step::Queueing}) {
      if (const std::optional<Verdict> verdict = (this->*find)()) return *verdict;
    }
    return OnRoofline();
  }

  std::optional<Verdict> Input() const {
    const double share = Share("input").value_or(0);
    if (waiting_ && share > kWaitingShare) {
      const std::string cause = "it waits for input during " + PercentText(share) + " of a step";
      if (!IsScript()) {
        return Verdict{"input",
                       cause + "; keep the cache on a local disk. Synthetic data shows the gain",
                       Again("--data synthetic")};
      }
      return Verdict{"input", cause + "; give the loader more workers or decode ahead, and repeat",
                     Again("--repeat 3")};
    }
    if (waiting_ || HasGraph() || share <= kBatchingShare) return std::nullopt;
    return Verdict{"input", "putting a batch together takes " + PercentText(share) + " of a step",
                   TunedOr(Again("--threads 1,all"))};
  }

  std::optional<Verdict> Ranks() const {
    const std::vector<Records> ranks = GroupBy(Where(figures_, "name", "compute_step_s"), {"rank"});
    std::vector<double> seconds(ranks.size());
    std::ranges::transform(ranks, seconds.begin(),
                           [](const Records& of) { return *Mean(of, "value"); });
    if (const auto slow = FindStraggler(seconds)) {
      const Record& rank = ranks[slow->rank].back();
      return Verdict{"straggler",
                     fmt::format("rank {} on {} computes a step in {:.2f} times the others' time, "
                                 "and they wait for it",
                                 rank.Text("rank"), rank.Text("node"), slow->slowdown),
                     CheckOfNodes()};
    }
    const double share = Share("communication").value_or(0);
    if (share <= kCommunicationShare) return std::nullopt;
    return Verdict{
        "communication",
        fmt::format("exchanging {} of gradients adds {} of a step that the backward pass "
                    "does not hide; a larger batch exchanges less often",
                    FormatBytes(4 * run_.Number("param_count")), PercentText(share)),
        WithLargerBatch()};
  }

  std::optional<Verdict> Queueing() const {
    const Value host_s = Figure("host_step_s");
    if (!host_s || *host_s < kQueueingShare * seconds_) return std::nullopt;
    return Verdict{"launch overhead",
                   fmt::format("the host takes {} to launch the kernels of a {} step, so the GPU "
                               "waits for them, and a faster one would not help",
                               DurationText(*host_s), DurationText(seconds_)),
                   TunedOr(WithLargerBatch())};
  }

  Verdict OnRoofline() const {
    if (!flops_per_s_ || !bytes_per_s_) {
      return {"unknown",
              Concat(waiting_ ? "it hardly waits for input, and " : "",
                     "its operations and bytes are not counted"),
              WithLargerBatch()};
    }
    const Value compute = ComputeUse(), memory = MemoryUse();
    if (!compute || !memory) return WithoutCeilings();
    const std::string use = fmt::format(
        "it reaches {} of the peak FLOP/s, and its tensors would take {} of the memory "
        "bandwidth if no cache held them",
        PercentText(*compute), PercentText(*memory));
    if (std::max(*compute, *memory) < kIdleShare && seconds_ < kShortStepSeconds) {
      return {"launch overhead",
              use + "; the fixed costs of operators fill its " + DurationText(seconds_) + " step",
              TunedOr(WithLargerBatch())};
    }
    const std::string precision = run_.Text("precision");
    const bool could_narrow = !OnCpu() && !precision.starts_with("bf16") && precision != "fp16";
    const std::string narrower = Again("--precision " + precision + ",bf16");
    if (*memory > kMemoryLead * *compute)
      return {"memory", use, TunedOr(could_narrow ? narrower : WithLargerBatch())};
    return {"compute", use,
            TunedOr(could_narrow ? narrower
                    : OnCpu()    ? Again("--device cuda")
                                 : Again("--ranks-per-node 1,all"))};
  }

  Verdict WithoutCeilings() const {
    const std::string precision = run_.Text("requested_precision");
    const bool mixed = !OnCpu() && precision == "fp32";
    return {
        "unknown",
        "only this device's ceilings can tell compute from memory and launch overhead, and they "
        "are not measured yet",
        fmt::format(
            "trainbench run matmul memory --device {} --threads {}{} --precision {}{}{}",
            run_.Text("device"), run_.Text("threads"), run_.Number("smt") > 0 ? " --smt on" : "",
            precision, mixed ? ",tf32" : "",
            run_["partition"] == Cell() ? "" : " --slurm " + ShellWord(run_.Text("partition")))};
  }

  const Records& runs_;
  const Record& run_;
  const Records& figures_;
  double seconds_;
  Peaks peaks_;
  Value flops_per_s_;
  Value bytes_per_s_;
  Value waiting_;
  std::map<std::string, double> shares_;
};

}  // namespace

Table Explain(const Table& runs, const Table& figures, const Table& ceilings) {
  Table explained{{"case_id", "runs", "step_s", "input", "forward", "backward", "update",
                   "communication", "flops_per_s", "peak_flops_per_s", "flops_utilisation",
                   "flops_per_byte", "peak_bytes_per_s", "memory_utilisation", "limit", "evidence",
                   "next"}};
  std::map<Cell, Records> by_run = IndexBy(RecordsOf(figures), "run_id");
  const Records peaks = RecordsOf(ceilings);
  const auto trains = [](const Record& run) {
    return run.Number("samples") > 0 && run.Number("steps") > 0 &&
           UnitOf(run.Text("workload")).scale == 1;
  };
  for (const Records& of_case : GroupBy(Where(RecordsOf(runs), trains), {"case_id"})) {
    Records reported;
    for (const Record& run : of_case)
      std::ranges::copy(by_run[run["run_id"]], std::back_inserter(reported));
    explained.rows.push_back(Step(of_case, reported, peaks).ToRow());
  }
  return explained;
}

std::vector<Section> PresentExplanations(const Table& explained, const Table& cases) {
  const std::map<Cell, Records> by_case = IndexBy(RecordsOf(explained), "case_id");
  const auto has_one = [&](const Record& of) { return by_case.contains(of["case_id"]); };
  std::vector<Section> sections;
  for (const Records& family : GroupBy(Where(RecordsOf(cases), has_one), {"workload"})) {
    Table& table = sections.emplace_back(SettingsOf(family)).table;
    table.columns.emplace_back("step");
    table.columns.insert(table.columns.end(), kStepParts.begin(), kStepParts.end());
    table.columns.insert(table.columns.end(), {"GFLOP/s", "of peak", "limit"});
    for (size_t i = 0; i < family.size(); ++i) {
      const Record& step = by_case.at(family[i]["case_id"]).front();
      const auto percent = [&](const std::string& column) {
        return step.Find(column) ? Cell(PercentText(step.Number(column))) : Cell();
      };
      Row& row = table.rows[i];
      row.emplace_back(DurationText(step.Number("step_s")));
      for (const std::string& part : kStepParts) row.push_back(percent(part));
      row.insert(row.end(), {CellOf(Over(step.Find("flops_per_s"), 1e9)),
                             percent("flops_utilisation"), step["limit"]});
    }
    table = table.WithoutEmptyColumns();
  }
  return sections;
}

}  // namespace trainbench::analysis
