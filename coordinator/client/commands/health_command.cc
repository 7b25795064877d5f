#include <memory>

#include "common/base/quantities.h"
#include "coordinator/client/check/records.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/commands/verdict_formats.h"
#include "coordinator/client/terminal/output.h"

namespace trainbench::cli {
namespace {

using namespace analysis;

NamedCells CellsOf(const NodeHistory& it) {
  return {{"site", it.latest.site},
          {"node", it.latest.node},
          {"state", it.latest.state},
          {"since", it.since},
          {"checked_at", it.latest.checked_at},
          {"previous_state", it.previous},
          {"reason", it.latest.reason},
          {"new", TextOrNull(Join(it.news, "; "))},
          {"declining", TextOrNull(Join(it.declines, "; "))},
          {"hardware", it.latest.hardware},
          {"serial", it.latest.serial},
          {"campaign_id", it.latest.campaign_id}};
}

// A node's links can all change at once.
std::string Few(Words sentences) {
  constexpr size_t kMost = 4;
  const size_t count = sentences.size();
  sentences.resize(std::min(count, kMost));
  if (count > kMost) sentences.push_back(Concat("and ", count - kMost, " more"));
  return Join(sentences, "; ");
}

void PrintChanges(std::ostream& out, const std::vector<NodeHistory>& histories) {
  Words lines;
  for (const NodeHistory& it : histories) {
    const std::string node = NodeLabel(it.latest.site, it.latest.node);
    Words news = it.news;
    if (it.previous && it.previous != it.latest.state)
      news.insert(news.begin(),
                  Concat("was ", Name(*it.previous), ", now ", Name(it.latest.state)));
    if (!news.empty()) lines.push_back("new: " + node + ": " + Few(news));
    if (!it.declines.empty()) lines.push_back("declining: " + node + ": " + Few(it.declines));
  }
  std::ranges::stable_partition(lines, [](const auto& line) { return line.starts_with("new"); });
  Say(out, lines.empty() ? "Nothing is new, and no decline shows." : Join(lines, "\n"));
}

int RunHealth(const Invocation& invocation, const std::string& since) {
  const store::CheckScope scope{.age_s = ParseSeconds("--since", since)};
  Client client(invocation.place);
  const Verdicts stored = check::LoadVerdicts(client, scope);
  if (stored.nodes.empty()) {
    throw Error("no check of the last " + since + " is stored",
                "run `trainbench check`, or give a longer --since");
  }
  const std::vector<NodeHistory> histories = HistoriesOf(stored);
  const Verdicts latest = LatestVerdicts(stored);
  if (invocation.ForMonitoring()) {
    PrintForMonitoring(invocation, latest, histories);
    return 0;
  }
  invocation.Print(TableOf(histories, CellsOf),
                   {"site", "node", "state", "since", "checked_at", "reason"});
  for (const std::string& text : latest.UnmetTexts()) Say(invocation.BelowTable(), text);
  if (!invocation.ForMachines()) PrintChanges(invocation.BelowTable(), histories);
  return 0;
}

}  // namespace

void DeclareHealth(Options app, Invocation& invocation) {
  const auto since = std::make_shared<std::string>("30d");
  Options health = invocation.VerdictCommand(
      app, "health", "Show each node's latest verdict, what is new, and slow decline",
      [&invocation, since] { return RunHealth(invocation, *since); });
  health.Text("--since", "TIME", *since, "Read the checks of this much time (default: 30d)");
  health.Examples({"trainbench health --since 90d", "trainbench health --format prometheus"});
}

}  // namespace trainbench::cli
