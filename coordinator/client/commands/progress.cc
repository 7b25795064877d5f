#include "coordinator/client/commands/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <map>
#include <set>

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "coordinator/client/analysis/wording.h"
#include "coordinator/client/connection/interruption.h"
#include "coordinator/client/slurm/watch.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using analysis::RateText;
using analysis::Record;

// What sets a campaign's cases apart, beyond what each line says anyway.
class CaseLabels {
 public:
  CaseLabels(Client& client, std::string campaign_id)
      : client_(client), campaign_id_(std::move(campaign_id)) {}

  std::string Of(const std::string& case_id) {
    // Cases are added as agents join.
    if (!labels_.contains(case_id)) {
      labels_ = analysis::VaryingSettings(client_.Query(store::AskedSettings({campaign_id_})),
                                          {"device", "threads", "smt", "ranks", "tuning"});
    }
    return TextOf(labels_[case_id]);
  }

 private:
  Client& client_;
  std::string campaign_id_;
  std::map<Cell, Cell> labels_;
};

// In runs, with the measured share of those that are running.
double Done(const v1::WatchResponse& progress) {
  double done = progress.ended_runs();
  for (const v1::RunProgress& run : progress.runs()) done += run.fraction();
  return done;
}

// From the pace since a run was first seen to run, so that a wait in the queue does not count.
class TimeLeft {
 public:
  std::string Text(const v1::WatchResponse& progress) {
    const double now = MonotonicSeconds(), done = Done(progress);
    if (!start_ && std::ranges::count(progress.runs(), "running", &v1::RunProgress::state) > 0)
      start_ = {now, done};
    if (!start_ || done - start_->second < 0.05) return "";
    const double pace = (now - start_->first) / (done - start_->second);
    return ", " +
           analysis::DurationText(
               std::ceil(std::max(0.01, pace * (progress.planned_runs() - done)))) +
           " left";
  }

 private:
  std::optional<std::pair<double, double>> start_;
};

std::string EndedLine(const Record& run, const std::string& label) {
  std::string line = run.Text("workload") + (label.empty() ? "" : " with " + label);
  if (!run.Text("node").empty()) {
    line += fmt::format(" on {} ({}, {}threads {}", run.Text("node"), run.Text("device"),
                        run.Number("smt") != 0 ? "hardware " : "", run.Text("threads"));
    if (run.Text("ranks") != "1") line += ", " + run.Text("ranks") + " ranks";
    if (!run.Text("tuning").empty()) line += ", " + run.Text("tuning");
    line += ")";
  }
  if (const auto rate = run.Find("samples_per_s")) {
    return line + ": " + RateText(run.Text("workload"), *rate);
  }
  line += ": " + run.Text("state");
  return run.Text("state") == "failed" ? line + " (" + run.Text("reason") + ")" : line;
}

std::string BarLine(const v1::WatchResponse& progress, const std::string& left,
                    CaseLabels& labels) {
  constexpr int kWidth = 20;
  const double done = Done(progress);
  const int filled =
      std::min<double>(kWidth, kWidth * done / std::max<double>(1, progress.planned_runs()));
  std::string line = fmt::format("[{:#<{}}{:.<{}}] {}/{}", "", filled, "", kWidth - filled,
                                 progress.ended_runs(), progress.planned_runs()) +
                     left;
  if (progress.runs().empty()) return line + " waiting for agents";
  const v1::RunProgress& run = progress.runs(0);
  const std::string label = labels.Of(run.case_id());
  line += ": " + run.workload() + (label.empty() ? "" : " with " + label) +
          (run.node().empty() ? "" : " on " + run.node());
  line += ": " + (run.activity().empty() ? "starting" : run.activity());
  if (run.has_samples_per_s()) line += ", " + RateText(run.workload(), run.samples_per_s());
  return line;
}

class Display {
 public:
  ~Display() { EraseBar(); }

  void Line(const std::string& line) {
    EraseBar();
    waiting_since_.clear();
    std::cerr << EscapeForTerminal(line) + '\n';
  }

  void Show(const v1::WatchResponse& progress, CaseLabels& labels) {
    if (has_bar_) {
      winsize size{};
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
      const size_t width = size.ws_col > 1 ? size.ws_col - 1 : 79;
      const std::string line =
          EscapeForTerminal(BarLine(progress, left_.Text(progress), labels)).substr(0, width);
      std::cerr << "\r\x1b[K" + ValidUtf8(line);
      return;
    }
    if (progress.state() == "open" && progress.planned_runs() == 0) Once("waiting for agents");
    for (const v1::RunProgress& run : progress.runs()) {
      if (run.state() == "queued" && !run.activity().empty()) Once(run.activity());
    }
  }

 private:
  // A wait between two runs is over before it is worth a line.
  void Once(const std::string& line) {
    const double since = waiting_since_.try_emplace(line, MonotonicSeconds()).first->second;
    if (MonotonicSeconds() - since > 1.5 && said_.insert(line).second) Line(line);
  }

  void EraseBar() const {
    if (has_bar_) std::cerr << "\r\x1b[K";
  }

  const bool has_bar_ =
      isatty(STDERR_FILENO) != 0 && !Environment("NO_COLOR") && Environment("TERM") != "dumb";
  std::map<std::string, double> waiting_since_;
  std::set<std::string> said_;
  TimeLeft left_;
};

}  // namespace

bool Follow(Client& client, const std::string& campaign_id) {
  CatchInterruptions();
  SayOnHangUp("campaign " + campaign_id +
              " goes on; see `trainbench watch` and `trainbench cancel`");
  Display display;
  CaseLabels labels(client, campaign_id);
  std::set<std::string> notes, noted_runs;
  const auto say_how_data_was_read = [&](const std::string& run_id) {
    if (!noted_runs.insert(run_id).second) return;
    for (const Row& note : client.Query(store::DataNotes(run_id)).rows) {
      if (notes.insert(TextOf(note[0])).second) display.Line(TextOf(note[0]));
    }
  };
  JobWatcher jobs(client, campaign_id);
  size_t shown = 0;
  bool ended = false;
  client.Watch(campaign_id, [&](const v1::WatchResponse& progress) {
    if (progress.ended_runs() > shown) {
      const Table runs = client.Query(store::EndedRuns(campaign_id, shown));
      for (const Record& run : analysis::RecordsOf(runs)) {
        ++shown;
        if (run.Text("state") == "cancelled") continue;
        if (run["data"] != Cell() && run["started_at"] != Cell())
          say_how_data_was_read(run.Text("run_id"));
        display.Line(fmt::format("[{}/{}] {}", shown,
                                 std::max<size_t>(shown, progress.planned_runs()),
                                 EndedLine(run, labels.Of(run.Text("case_id")))));
      }
    }
    for (const v1::RunProgress& run : progress.runs()) {
      if (run.activity() == "warmup" || run.activity() == "measure")
        say_how_data_was_read(run.run_id());
    }
    ended = progress.state() != "open";
    for (const std::string& line : ended ? std::vector<std::string>() : jobs.News())
      display.Line(line);
    display.Show(progress, labels);
    if (!ended && !Interrupted()) jobs.Doze();
    return !Interrupted();
  });
  return ended;
}

}  // namespace trainbench::cli
