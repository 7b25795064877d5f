#include "coordinator/client/commands/progress.h"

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
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using run::State;
using scheduler::Axis;

// Knows what sets a campaign's cases apart, beyond what each line says anyway, and their units.
class CaseLabels {
 public:
  CaseLabels(Client& client, std::string campaign_id)
      : client_(client), campaign_id_(std::move(campaign_id)) {}

  // Returns " with bf16, batch 32", or nothing.
  std::string Suffix(const store::Text& case_id) {
    // Cases are added as agents join.
    if (!labels_.contains(case_id)) {
      const auto asked = Fetch(client_, store::AskedSettings({campaign_id_}));
      labels_ = analysis::VaryingSettings(asked, {Axis::kWorkload, Axis::kDevice, Axis::kThreads,
                                                  Axis::kSmt, Axis::kRanks, Axis::kTuning});
      for (const store::AskedRow& row : asked) works_[row.case_id] = row.work;
    }
    return labels_[case_id].empty() ? "" : " with " + labels_[case_id];
  }

  // Suffix must have been asked about the case.
  std::string Rate(const store::Text& case_id, double samples_per_s) {
    std::string rate = analysis::RateText(works_[case_id], samples_per_s);
    const auto tokens = tokens_in_sample_.find(case_id);
    if (tokens == tokens_in_sample_.end()) return rate;
    return Concat(FormatNumber(tokens->second * samples_per_s), " tokens/s (", rate, ")");
  }

  // Only a run that has ended tells how many tokens a sample has.
  void TakeTokens(const store::Text& case_id, const Cell& sequence_length) {
    if (const auto tokens = NumberOf(sequence_length); tokens > 0)
      tokens_in_sample_[case_id] = *tokens;
  }

 private:
  Client& client_;
  std::string campaign_id_;
  std::map<store::Text, std::string> labels_;
  std::map<store::Text, store::Work> works_;
  std::map<store::Text, double> tokens_in_sample_;
};

// Counts the ended runs, and the measured share of those that are running.
double Done(const v1::WatchResponse& progress) {
  double done = progress.ended_runs();
  for (const v1::RunProgress& run : progress.runs()) done += run.fraction();
  return done;
}

std::string EndedLine(const store::ResultRow& run, CaseLabels& labels) {
  std::string line = *run.workload + labels.Suffix(run.case_id);
  if (run.node) {
    line += Concat(" on ", run.node, " (", TextOf(store::CellOf(run.device)), ", ",
                   run.smt ? "hardware " : "", "threads ", TextOf(store::CellOf(run.threads)));
    if (run.ranks != 1) line += Concat(", ", run.ranks, " ranks");
    if (run.tuning) line += Concat(", ", Name(*run.tuning));
    line += ")";
  }
  if (run.samples_per_s) {
    return Concat(line, ": ", labels.Rate(run.case_id, *run.samples_per_s),
                  run.reason == run::Reason::kUnsteady ? " on average, but unsteady" : "");
  }
  line += Concat(": ", Name(run.state));
  return run.state == State::kFailed ? Concat(line, " (", run.reason, ")") : line;
}

std::string BarLine(const v1::WatchResponse& progress, const std::string& left,
                    CaseLabels& labels) {
  constexpr int kWidth = 20;
  const double done = Done(progress);
  const int filled =
      std::clamp<double>(kWidth * done / std::max<double>(1, progress.planned_runs()), 0, kWidth);
  std::string line = Concat('[', std::string(filled, '#'), std::string(kWidth - filled, '.'), "] ",
                            progress.ended_runs(), '/', progress.planned_runs(), left);
  if (progress.runs().empty()) return line + " waiting for agents";
  const v1::RunProgress& run = progress.runs(0);
  line += ": " + run.workload() + labels.Suffix(run.case_id()) +
          (run.node().empty() ? "" : " on " + run.node());
  line += ": " + (run.activity().empty() ? "starting" : run.activity());
  if (run.has_samples_per_s()) line += ", " + labels.Rate(run.case_id(), run.samples_per_s());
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
          EscapeForTerminal(BarLine(progress, TimeLeft(progress), labels)).substr(0, width);
      std::cerr << "\r\x1b[K" + ValidUtf8(line);
      return;
    }
    if (progress.state() == "open" && progress.planned_runs() == 0) Once("waiting for agents");
    for (const v1::RunProgress& run : progress.runs()) {
      if (run.state() == Name(State::kQueued) && !run.activity().empty()) Once(run.activity());
    }
  }

 private:
  // Estimates from the pace since a run first ran, so that a wait in the queue does not count.
  std::string TimeLeft(const v1::WatchResponse& progress) {
    const double now = MonotonicSeconds(), done = Done(progress);
    if (!start_ &&
        std::ranges::count(progress.runs(), Name(State::kRunning), &v1::RunProgress::state) > 0)
      start_ = {now, done};
    if (!start_ || done - start_->second < 0.05) return "";
    const double pace = (now - start_->first) / (done - start_->second);
    const double seconds = std::ceil(std::max(0.01, pace * (progress.planned_runs() - done)));
    return ", " + analysis::DurationText(seconds) + " left";
  }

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
  std::optional<std::pair<double, double>> start_;  // It has the time, and what was done by then.
};

}  // namespace

bool Follow(Client& client, const std::string& campaign_id,
            const std::function<bool(const v1::WatchResponse&)>& stop) {
  CatchInterruptions();
  SayOnHangUp("campaign " + campaign_id +
              " goes on; see `trainbench watch` and `trainbench cancel`");
  Display display;
  CaseLabels labels(client, campaign_id);
  std::set<std::string> notes, noted_runs;
  const auto say_how_data_was_read = [&](const std::string& run_id) {
    if (!noted_runs.insert(run_id).second) return;
    for (const std::string& note : store::FirstColumn(client.Query(store::DataNotes(run_id)))) {
      if (notes.insert(note).second) display.Line(note);
    }
  };
  slurm::Slurm::Watcher jobs(client, campaign_id);
  size_t shown = 0;
  bool ended = false;
  client.Watch(campaign_id, [&](const v1::WatchResponse& progress) {
    if (progress.ended_runs() > shown) {
      const Table runs = client.Query(store::EndedRuns(campaign_id, shown));
      auto row = runs.rows.begin();
      for (const store::ResultRow& run : store::LoadRows<store::ResultRow>(runs)) {
        labels.TakeTokens(run.case_id, runs.At(*row++, "sequence_length"));
        ++shown;
        if (run.state == State::kCancelled) continue;
        if (run.data && run.started_at) say_how_data_was_read(*run.run_id);
        display.Line(Concat('[', shown, '/', std::max<size_t>(shown, progress.planned_runs()), "] ",
                            EndedLine(run, labels)));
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
    const auto goes_on = [&] { return !Interrupted() && !(stop && stop(progress)); };
    if (!ended && goes_on()) jobs.SleepWhilePending();
    return goes_on();
  });
  return ended;
}

}  // namespace trainbench::cli
