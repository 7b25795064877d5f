#include "agent/daemon/worker_info.h"

#include <algorithm>

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "common/protocol/json.h"

namespace trainbench::agent {
namespace {

namespace fs = std::filesystem;

v1::WorkerInfo Ask(const fs::path& worker) {
  constexpr double kTimeoutSeconds = 300;
  if (!fs::exists(worker) && fs::exists(SourceDirectory())) {
    throw Error(worker.string() + " has not been built",
                "run `trainbench build-worker --python PATH`");
  }
  const Captured run = Capture({{worker, "--describe"}}, kTimeoutSeconds);
  v1::WorkerInfo info;
  if (run.exit.Good() && JsonToMessage(run.out, info)) return info;
  throw Error(
      Concat(worker.string(), " ", run.exit.Describe(), ": ", Trim(run.error.substr(0, 500))), "");
}

// All on which the answer depends, as one line.
std::string KeyOf(const fs::path& worker, const v1::Node& node) {
  std::error_code absent;
  const auto built = fs::last_write_time(worker, absent).time_since_epoch().count();
  const std::string variables = Join(EnvironmentOf({}), "\n");
  return Sha256().Add(Concat(worker.string(), built, MessageToJson(node), variables)).Hex() + '\n';
}

// Asking loads LibTorch. A loop of `submit` would do so again and again, beside the runs of the
// campaigns before.
v1::WorkerInfo AskOrRecall(const Settings& settings, const v1::Node& node) {
  const fs::path file = settings.home / "worker-info";
  const std::string key = KeyOf(settings.worker, node), kept = ReadFile(file).value_or("");
  v1::WorkerInfo info;
  if (kept.starts_with(key) && JsonToMessage(kept.substr(key.size()), info)) return info;
  info = Ask(settings.worker);
  // A GPU that failed may work the next time.
  if (!node.gpus().empty() && std::ranges::count(info.devices(), "cuda") == 0) return info;
  try {
    WriteFileAtomically(file, key + MessageToJson(info), 0600);
  } catch (const Error& error) {
    Log(error.what());
  }
  return info;
}

}  // namespace

void DescribeWorker(const Settings& settings, v1::Hello& hello) {
  try {
    *hello.mutable_worker() =
        settings.command_pid ? AskOrRecall(settings, hello.node()) : Ask(settings.worker);
  } catch (const Error& error) {
    hello.set_worker_problem(ValidUtf8(error.what()));
    Log(hello.worker_problem());
  }
}

}  // namespace trainbench::agent
