// `doctor` says what this machine and home can do, and how to fix what they cannot.
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <memory>

#include "common/base/process.h"
#include "common/base/ranges.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/protocol/json.h"
#include "coordinator/client/analysis/tables.h"
#include "coordinator/client/commands/commands.h"
#include "coordinator/client/connection/remote.h"
#include "coordinator/client/connection/sharing.h"
#include "coordinator/client/slurm/slurm.h"
#include "coordinator/server/home_lock.h"
#include "coordinator/store/database.h"
#include "coordinator/store/queries.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestDriver = 525;  // Any CUDA 12 needs it.

constexpr const char* kBuildWorker = "`trainbench build-worker --python PATH`";

bool CanBuildWorker() { return fs::exists(SourceDirectory()); }

struct CheckResult {
  std::string check, status, finding, remedy;
};

class Doctor {
 public:
  Doctor(Place place, std::string worker) : place_(std::move(place)), worker_(std::move(worker)) {}

  std::vector<CheckResult> Examine() {
    Check("worker", [this] { CheckWorker(); });
    if (hello_.has_node()) {
      Check("devices", [this] { CheckDevices(); });
      Check("driver", [this] { CheckDriver(); });
    }
    Check("home", [this] { CheckHome(); });
    Check("cache", [this] { CheckFolder(CacheDirectory(place_.cache), "--cache", 1 << 30); });
    Check("connection", [this] { CheckConnection(); });
    Check("site", [this] {
      for (const auto& [status, finding, remedy] : slurm::Slurm(place_).ExamineSite())
        Add(status, finding, remedy);
    });
    Check("slurm", [this] {
      for (const auto& [status, finding, remedy] : slurm::Slurm(place_).Examine())
        Add(status, finding, remedy);
    });
    return findings_;
  }

 private:
  // An error's message is its cause and then its remedy.
  void Check(const char* name, const std::function<void()>& check) {
    current_ = name;
    try {
      check();
    } catch (const std::exception& error) {
      const std::string text = error.what();
      const size_t cut = text.find("; ");
      Add("problem", text.substr(0, cut), cut == std::string::npos ? "" : text.substr(cut + 2));
    }
  }

  void Add(const char* status, const std::string& finding, const std::string& remedy = "") {
    findings_.push_back({current_, status, finding, remedy});
  }

  void CheckWorker() {
    constexpr double kPatienceSeconds = 360;
    const char* install = "install all of trainbench again; with conda, the package trainbench";
    for (const char* name : {"trainbench-agent", "trainbench-coordinator", "trainbench-data"}) {
      const Captured version = Capture({{SiblingProgram(name), "--help"}}, kPatienceSeconds);
      if (!version.exit.Good())
        throw Error(Concat(name, " does not start: ", Trim(version.error)), install);
    }
    Command describe{{SiblingProgram("trainbench-agent"), "--describe"}};
    describe.environment = slurm::Slurm::VariablesOfThisJob();
    if (!worker_.empty()) describe.arguments.push_back("--worker=" + worker_);
    const Captured agent = Capture(describe, kPatienceSeconds);
    if (!agent.exit.Good() || !JsonToMessage(agent.out, hello_)) {
      throw Error(Concat("the agent ", agent.exit.Describe(), ": ", Trim(agent.error)), install);
    }
    const v1::WorkerInfo& worker = hello_.worker();
    if (CanBuildWorker() && worker_.empty() && !fs::exists(WorkerProgram())) {
      return Add("problem",
                 "there is no worker at " + WorkerProgram().string() +
                     ". Scripts and the Python engines run without it; the "
                     "engines libtorch, native and slide, the ceilings and `check` need it",
                 Concat("run ", kBuildWorker));
    }
    const std::string renew =
        CanBuildWorker() ? Concat("build it again with ", kBuildWorker) : install;
    if (!hello_.worker_problem().empty()) {
      return Add("problem", hello_.worker_problem(),
                 renew + ". If a library is named, try without LD_LIBRARY_PATH");
    }
    if (worker.version() != kVersion) {
      return Add("problem",
                 Concat("the worker is of release ", worker.version(), ", not ", kVersion), renew);
    }
    Add("ok", Concat(worker.framework_version(), "; engines: ", Join(worker.engines(), ", "),
                     "; backends: ", Join(worker.backends(), ", ")));
  }

  void CheckDevices() {
    const v1::Node& node = hello_.node();
    const Words gpus = Mapped(node.gpus(), &v1::Gpu::name);
    Add("ok", Concat(node.cpu_model(), ", ", Counted(node.cores(), "core"), " with ",
                     Counted(node.hardware_threads(), "hardware thread"), ", ",
                     FormatBytes(node.memory_bytes()),
                     "; GPUs: ", gpus.empty() ? "none" : Join(gpus, ", ")));
    if (!node.gpu_problem().empty()) {
      Add("problem", "a GPU cannot be used: " + node.gpu_problem(),
          "install NVIDIA's driver or restart after its update, until nvidia-smi lists the GPU, "
          "and check CUDA_VISIBLE_DEVICES");
    }
  }

  void CheckDriver() {
    const v1::Node& node = hello_.node();
    const v1::WorkerInfo& worker = hello_.worker();
    if (node.gpus().empty() || !hello_.worker_problem().empty()) {
      return Add("skipped", node.gpus().empty() ? "there is no GPU here" : "there is no worker");
    }
    const std::string driver = "driver " + node.driver_version();
    if (std::ranges::count(worker.devices(), Name(run::Device::kCuda)) > 0)
      return Add("ok", driver + " runs this build");
    if (std::ranges::count(worker.backends(), "nccl") == 0) {  // Every build with CUDA has it.
      return Add("problem",
                 "there is a GPU with " + driver + ", but the worker was built without CUDA",
                 CanBuildWorker()
                     ? Concat("run ", kBuildWorker, " for a PyTorch that has CUDA")
                     : "install the CUDA variant: `./tasks --cuda install DIR`, or the package "
                       "trainbench=*=cuda*");
    }
    const bool old =
        ParseNumber<int>(Split(node.driver_version(), '.')[0]).value_or(0) < kOldestDriver;
    Add("problem", "the worker cannot use " + driver + ": " + worker.cuda_problem(),
        old ? Concat("CUDA 12 needs driver ", kOldestDriver,
                     " or later: update it, or build the worker against a LibTorch for this driver")
            : "restart after a driver's update, and take any stub of libcuda off LD_LIBRARY_PATH");
  }

  void CheckFolder(const fs::path& folder, const std::string& option, uint64_t least_bytes) {
    std::error_code ignored;  // Writing reports it.
    fs::create_directories(folder, ignored);
    const fs::path probe = folder / ("doctor-" + RandomHex(8));
    WriteFileAtomically(probe, "probe");
    fs::remove(probe);
    const uint64_t free = fs::space(folder).available;
    const std::string finding =
        Concat(folder.string(), ": ", FormatBytes(free), " free, on a ",
               store::IsOnNetwork(folder) ? "network" : "local", " filesystem");
    if (free >= least_bytes) return Add("ok", finding);
    Add("warning", finding, "free some space, or choose another " + option);
  }

  void CheckHome() {
    const fs::path home = HomeDirectory(place_.home);
    if (const auto refusal = WriteRefusal(home)) throw Error(*refusal);
    CheckFolder(home, "--home", 100 << 20);
    const auto lock = server::HomeLock::TryAcquire(home, "client");
    home_is_free_ = lock.has_value();
    if (!lock || !fs::exists(store::ResultsFile(home))) return;
    store::RunQuery(store::ResultsFile(home), store::FindCampaigns(""));  // Throws for a bad file.
  }

  void CheckConnection() {
    const bool copied = !place_.connect.empty();
    const fs::path file =
        copied ? fs::path(place_.connect) : ConnectionFile(HomeDirectory(place_.home));
    if (!copied && (home_is_free_ || !fs::exists(file))) {
      return Add("ok", "no coordinator is running; `run` starts one when it needs it");
    }
    if (const auto user = copied ? std::nullopt : OtherServer(file.parent_path())) {
      return Add("warning", "a coordinator of the user " + *user + " serves this home",
                 "you can read results now, and start runs once it has ended");
    }
    const auto connection = ReadConnection(file);
    if (!connection) {
      throw Error("there is no file " + file.string(),
                  "copy connection.json from the coordinator's home");
    }
    try {
      Add("ok", "the coordinator at " + connection->address + " answers, in release " +
                    Remote(*connection).Greeting().version());
    } catch (const Unreachable& error) {
      Add("problem", error.what(),
          "check that it runs and that no firewall closes its port. It must --advertise a name "
          "that resolves here; after any change, copy connection.json again");
    }
    if ((fs::status(file).permissions() & (fs::perms::group_read | fs::perms::others_read)) !=
        fs::perms::none) {
      Add("warning", "others can read the token in " + file.string(), "chmod 600 it");
    }
  }

  Place place_;
  std::string worker_;
  v1::Hello hello_;
  bool home_is_free_ = false;
  std::string current_;
  std::vector<CheckResult> findings_;
};

int Examine(const Invocation& invocation, const std::string& worker) {
  const std::vector<CheckResult> results = Doctor(invocation.place, worker).Examine();
  if (invocation.Format() == TableFormat::kTable) {
    for (const auto& [check, status, finding, remedy] : results) {
      std::cout << Concat(std::left, std::setw(9), status, std::setw(12), check,
                          EscapeForTerminal(finding), '\n');
      if (!remedy.empty())
        std::cout << Concat(std::setw(24), "-> ", EscapeForTerminal(remedy), '\n');
    }
  } else {
    invocation.Print(analysis::TableOf(results, [](const CheckResult& it) {
      return analysis::NamedCells{{"check", it.check},
                                  {"status", it.status},
                                  {"finding", it.finding},
                                  {"remedy", analysis::TextOrNull(it.remedy)}};
    }));
  }
  return std::ranges::count(results, "problem", &CheckResult::status) > 0 ? 1 : 0;
}

}  // namespace

void DeclareDoctor(Options app, Invocation& invocation) {
  const auto worker = std::make_shared<std::string>();
  Options doctor = invocation.TableCommand(
      app, "doctor", "Test this installation, and say how to fix any problem",
      [&invocation, worker] { return Examine(invocation, *worker); });
  invocation.TakeCache(doctor);
  doctor.Text("--worker", "FILE", *worker, "Another build of trainbench-worker");
  doctor.Examples({"trainbench doctor", "srun --partition gpu --gres gpu:1 trainbench doctor",
                   "trainbench doctor --connect connection.json"});
}

}  // namespace trainbench::cli
