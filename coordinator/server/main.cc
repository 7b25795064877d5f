#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "common/base/exit.h"
#include "common/base/process.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "common/protocol/connection.h"
#include "common/protocol/interfaces.h"
#include "coordinator/server/hub.h"
#include "coordinator/server/rpc_server.h"
#include "coordinator/store/database.h"

namespace trainbench::server {
namespace {

namespace fs = std::filesystem;

struct Flags {
  std::string home;
  std::string listen;
  std::string advertise;
  bool local = false;
  bool standby = false;
  Timeouts timeouts;
  double linger_s = 3;
};

void Declare(Options options, Flags& flags) {
  options.Text("--home", "DIR", flags.home, "The folder with results.db and connection.json");
  options.Text("--listen", "HOST:PORT", flags.listen,
               "The address to listen on (default: a free port on every interface)");
  options.Text("--advertise", "HOST", flags.advertise,
               "The address that agents and clients connect to; by default the listening host, or "
               "this host's name and addresses");
  options.Flag("--standby", flags.standby, "Wait to take over from the home's coordinator");
  options.Seconds("--lease", flags.timeouts.lease_s, "Silence after which an agent is lost");
  options.Flag("--local", flags.local,
               "Serve this machine's commands and their agents on loopback, and exit when idle");
  options.Seconds("--linger", flags.linger_s, "With --local: idle time before exiting");
  options.Examples({"trainbench-coordinator --home /srv/trainbench --listen 0.0.0.0:7420"});
}

HomeLock TakeHome(const fs::path& home, bool standby, double lease_s) {
  const double stale_s = std::min(lease_s, HomeLock::kStaleSeconds);
  double heard_at = MonotonicSeconds();
  for (int refusals = 0;; SleepSeconds(standby ? 0.25 : 0.05)) {
    // After the machine has slept, a live holder's record looks old until it is next renewed.
    const auto silent = HomeLock::SilentOwner(home);
    if (!silent) heard_at = MonotonicSeconds();
    const bool displace = standby && silent && MonotonicSeconds() - heard_at > silent->stale_s / 3;
    if (auto lock = HomeLock::TryAcquire(home, "coordinator", stale_s, displace)) {
      return std::move(*lock);
    }
    // A client holds it only for a moment, and the record lags the lock a little.
    const auto owner = HomeLock::LastOwner(home);
    refusals = owner && owner->role == "coordinator" ? refusals + 1 : 0;
    if (standby || refusals < 4) continue;
    throw Error(Concat("another coordinator is using ", home.string(), " (process ", owner->pid,
                       " on ", owner->host, ")"),
                "use that one, choose another --home, or pass --standby");
  }
}

Connection Advertise(const Flags& flags, int port, const Credentials& credentials) {
  Connection connection{.certificate = credentials.certificate, .token = credentials.token};
  std::string host = flags.advertise.empty() ? HostOf(flags.listen) : flags.advertise;
  if (flags.advertise.empty() && (host == "0.0.0.0" || host == "::")) {
    host = HostName();
    // On many clusters a node's own name resolves nowhere else.
    for (const Interface& interface : OuterInterfaces()) {
      connection.hosts[host].push_back(interface.address);
    }
  }
  connection.address = JoinHostPort(host, std::to_string(port));
  return connection;
}

// Each agent takes a descriptor, and the usual soft limit is 1,024.
void AllowManyConnections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &files);
}

int Serve(Flags flags) {
  if (flags.listen.empty()) flags.listen = flags.local ? "127.0.0.1:0" : "0.0.0.0:0";
  const size_t colon = flags.listen.rfind(':');
  if (colon == std::string::npos || !ParseNumber<uint16_t>(flags.listen.substr(colon + 1))) {
    throw InputError("--listen cannot be '" + flags.listen + "'", "give HOST:PORT");
  }
  signal(SIGPIPE, SIG_IGN);
  AllowManyConnections();
  const fs::path home = HomeDirectory(flags.home);
  HomeLock lock = TakeHome(home, flags.standby, flags.timeouts.lease_s);
  const Credentials credentials = LoadCredentials(home);

  EventLoop loop;
  const Subscription stopper = loop.OnSignal({SIGTERM, SIGINT}, [&] { loop.Stop(); });
  Hub hub(loop, lock, home, flags.timeouts);
  RpcServer server(loop, hub, store::ResultsFile(home), credentials, flags.listen, flags.local);
  const Connection connection = Advertise(flags, server.Port(), credentials);
  WriteConnection(ConnectionFile(home), connection);
  Log("serving " + home.string() + " at " + connection.address);

  Subscription idler = loop.Every(0.5, [&] {
    if (flags.local && hub.IdleSeconds() >= flags.linger_s) loop.Stop();
  });
  loop.Run();
  idler.reset();
  lock.RenewOrExit();  // The file may be a successor's.
  unlink(ConnectionFile(home).c_str());
  hub.Close();
  server.Shutdown();
  if (!hub.Failure().empty()) throw Error(hub.Failure(), "");
  Log("stopped");
  return 0;
}

}  // namespace
}  // namespace trainbench::server

int main(int argc, char** argv) {
  trainbench::server::Flags flags;
  trainbench::ExitAtOnce(trainbench::RunProgram(
      "trainbench-coordinator", "Plans benchmarks, hands them to agents and stores the results.",
      argc, argv, [&](auto options) { Declare(options, flags); }, [&] { return Serve(flags); }));
}
