#include "coordinator/client/slurm/queue.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "coordinator/client/slurm/cluster.h"

namespace trainbench::slurm {
namespace {

std::string Meaning(const std::string& reason) {
  const std::pair<const char*, const char*> meanings[] = {
      {"Resources", "the nodes are busy"},
      {"Priority", "other jobs come first"},
      {"BeginTime", "its time to start has not come"},
      {"JobHeld", "it is held until `scontrol release`"},
      {"Dependency", "it waits for another job"},
      {"ReqNodeNotAvail", "a node that it needs is down or reserved"},
      {"PartitionTimeLimit", "it will not start unless --time is lower"},
      {"PartitionNodeLimit", "it will not start with this number of nodes"},
      {"PartitionConfig", "it will not start, since it asks for more than the partition allows"},
      {"PartitionDown", "the partition is closed for now"},
      {"QOS", "a limit of your QOS holds it back"},
      {"Assoc", "a limit of your account holds it back"}};
  for (const auto& [start, meaning] : meanings) {
    if (reason.starts_with(start)) return reason + ": " + meaning;
  }
  return reason;
}

Captured Sbatch(const std::string& mode, const Words& arguments) {
  Captured call = Call(Chain({"sbatch", mode}, arguments));
  if (!call.exit.Good()) throw InputError(FailureText(call), "");
  return call;
}

Queue ListQueue() {
  Queue queue;
  const std::string listed = Output({"squeue", "--all", "--states=all", Concat("--user=", getuid()),
                                     "--noheader", "--format=%i|%P|%T|%r|%D|%N|%b|%L|%S|%o"});
  for (const Words& field : SplitListing(listed, 10, 10)) {
    // A federation may list a job twice, as revoked where it does not run.
    if (field[2] == "REVOKED" && queue.contains(field[0])) continue;
    queue[field[0]] = {.id = field[0],
                       .partition = field[1],
                       .state = field[2],
                       .reason = field[3] == "None" ? "" : field[3],
                       .nodes = ParseNumber<uint32_t>(field[4]).value_or(1),
                       .node_list = field[5],
                       .gpus = ParseGpus(field[6]),
                       .time_left = field[7],
                       .start = field[8] == "N/A" ? "" : field[8],
                       .script = field[9]};
  }
  return queue;
}

bool IsForgotten(const std::string& id) {
  const Captured call = Call({"scontrol", "show", "job", id});
  if (call.exit.Good()) return call.out.find("JobId=") == std::string::npos;
  return call.error.find("Invalid job id") != std::string::npos;
}

}  // namespace

bool QueuedJob::HasEnded() const {
  static const std::set<std::string> kEnded = {"BOOT_FAIL",     "CANCELLED", "COMPLETED",
                                               "DEADLINE",      "FAILED",    "NODE_FAIL",
                                               "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
  return kEnded.contains(state);
}

std::string QueuedJob::Describe() const {
  if (state == "RUNNING") return "running on " + node_list;
  if (state == "REVOKED") return "moved to another cluster of the federation";
  return Lowercase(state) + (reason.empty() ? "" : " (" + Meaning(reason) + ")");
}

Queue ReadQueue(const Words& expected) {
  constexpr double kPauseSeconds = 0.5;
  try {
    Queue queue = ListQueue();
    const auto is_listed = [&](const std::string& id) { return queue.contains(id); };
    if (!queue.empty() && std::ranges::all_of(expected, is_listed)) return queue;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The second answer counts.
  }
  SleepSeconds(kPauseSeconds);
  Queue queue = ListQueue();
  for (const std::string& id : expected) {
    if (!queue.contains(id) && !IsForgotten(id)) queue[id] = {.id = id, .state = "UNLISTED"};
  }
  return queue;
}

std::string SubmitScript(const std::filesystem::path& script, const Words& arguments) {
  const Captured call = Sbatch("--parsable", Chain(arguments, {script}));
  // A site's wrapper may print more before it.
  std::string id = Split(Split(Trim(call.out), '\n').back(), ';').front();
  if (!ParseNumber<uint64_t>(id)) {
    throw Error("sbatch printed '" + ValidUtf8(Trim(call.out)) + "' instead of a job's id",
                "see `trainbench slurm status` for a job that it may have queued");
  }
  return id;
}

void TryArguments(const Words& arguments) {
  Sbatch("--test-only", Chain(arguments, {"--wrap=true"}));
}

bool Requeue(const std::string& id) {
  const Captured call = Call({"scontrol", "requeue", id});
  // Another command may have been first, and a controller that is silent can be asked again.
  const auto says = [&](const char* words) { return call.error.find(words) != std::string::npos; };
  return call.exit.code == 0 || says("pending") || says("timed out") || says("Unable to contact");
}

void Cancel(const Words& ids) {
  if (!ids.empty()) Output(Chain({"scancel", "--quiet"}, ids));
}

void Signal(const Words& ids, const std::string& signal) {
  constexpr double kSeconds = 10;  // It would retry for minutes on a job that was just requeued.
  if (!ids.empty()) Call(Chain({"scancel", "--quiet", "--signal=" + signal}, ids), kSeconds);
}

}  // namespace trainbench::slurm
