#include "coordinator/cli/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <map>
#include <set>

#include "common/core/files.h"
#include "common/core/process.h"
#include "common/core/text.h"
#include "coordinator/analysis/wording.h"
#include "coordinator/cli/slurm_watch.h"
#include "coordinator/store/queries.h"

namespace trainbench::cli {
namespace {

using analysis::RateText;
using analysis::Record;

volatile std::sig_atomic_t interrupted = 0;

// The first Ctrl-C asks to stop; a second one ends the program.
void CatchInterrupt() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

std::string EndedLine(const Record& run) {
  std::string line = run.Text("workload");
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

std::string BarLine(const v1::WatchResponse& progress) {
  constexpr int kWidth = 20;
  double done = progress.ended_runs();
  for (const v1::RunProgress& run : progress.runs()) done += run.fraction();
  const int filled =
      std::min<double>(kWidth, kWidth * done / std::max<double>(1, progress.planned_runs()));
  std::string line = fmt::format("[{:#<{}}{:.<{}}] {}/{}", "", filled, "", kWidth - filled,
                                 progress.ended_runs(), progress.planned_runs());
  if (progress.runs().empty()) return line + " waiting for agents";
  const v1::RunProgress& run = progress.runs(0);
  line += " " + run.workload() + (run.node().empty() ? "" : " on " + run.node());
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

  void Show(const v1::WatchResponse& progress) {
    if (has_bar_) {
      winsize size{};
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
      const size_t width = size.ws_col > 1 ? size.ws_col - 1 : 79;
      const std::string line = EscapeForTerminal(BarLine(progress)).substr(0, width);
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
};

}  // namespace

bool Follow(Client& client, const std::string& campaign_id) {
  CatchInterrupt();
  Display display;
  JobWatcher jobs(client, campaign_id);
  size_t shown = 0;
  bool ended = false;
  client.Watch(campaign_id, [&](const v1::WatchResponse& progress) {
    if (progress.ended_runs() > shown) {
      const Table runs = client.Query(store::EndedRuns(campaign_id, shown));
      for (const Record& run : analysis::RecordsOf(runs)) {
        ++shown;
        if (run.Text("state") == "cancelled") continue;
        display.Line(fmt::format("[{}/{}] {}", shown,
                                 std::max<size_t>(shown, progress.planned_runs()), EndedLine(run)));
      }
    }
    ended = progress.state() != "open";
    for (const std::string& line : ended ? std::vector<std::string>() : jobs.News())
      display.Line(line);
    display.Show(progress);
    if (!ended && interrupted == 0) jobs.Doze();
    return interrupted == 0;
  });
  return ended;
}

}  // namespace trainbench::cli
