#include "common/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "common/base/error.h"
#include "common/base/text.h"

namespace trainbench {
namespace {

// This lies above all of a child's descriptors, so that placing one never overwrites another.
constexpr int kSpareDescriptors = 16;
// One cpu_set_t ends at 1,024 CPUs.
using CpuMask = std::array<cpu_set_t, 16>;

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Libraries and our own parent may have left descriptors open across exec.
std::vector<int> OpenDescriptors() {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    open.push_back(ParseNumber<int>(entry.path().filename().string()).value_or(-1));
  }
  return open;
}

Exit ExitOf(const siginfo_t& info) {
  return info.si_code == CLD_EXITED ? Exit{.code = info.si_status} : Exit{.signal = info.si_status};
}

}  // namespace

std::vector<std::string> EnvironmentOf(const Command& command) {
  const std::map<std::string, std::string>& changes = command.environment;
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : changes) entries.push_back(name + "=" + value);
  return entries;
}

pid_t Spawn(const Command& command) {
  // After fork only async-signal-safe calls are allowed, so everything is prepared first.
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = EnvironmentOf(command);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(environment);
  CpuMask cpus{};
  for (const uint32_t cpu : command.cpus) CPU_SET_S(cpu, sizeof(cpus), cpus.data());

  const auto spare = [](int descriptor) {
    return Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, kSpareDescriptors));
  };
  const Descriptor null(open("/dev/null", O_RDWR | O_CLOEXEC));
  std::map<int, Descriptor> given;
  for (const int standard : {0, 1, 2}) given[standard] = spare(null.Get());
  for (const auto& [theirs, ours] : command.descriptors) given[theirs] = spare(ours);
  Pipe failure;
  failure.write = spare(failure.write.Get());
  const std::vector<int> inherited = OpenDescriptors();

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw SystemError("start " + arguments[0]);
  if (pid == 0) {
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    setsid();
    prctl(PR_SET_PDEATHSIG, command.parent_death_signal);
    if (command.parent_death_signal != 0 && getppid() != parent) _exit(1);
    for (const int descriptor : inherited) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    for (const auto& [theirs, ours] : given) dup2(ours.Get(), theirs);
    if (command.cpus.empty() || sched_setaffinity(0, sizeof(cpus), cpus.data()) == 0) {
      execvpe(argv[0], argv.data(), envp.data());
    }
    const int cause = errno;
    _exit(write(failure.write.Get(), &cause, sizeof(cause)) > 0 ? 127 : 126);
  }
  failure.write = Descriptor();
  int cause = 0;
  if (TEMP_FAILURE_RETRY(read(failure.read.Get(), &cause, sizeof(cause))) <= 0) return pid;
  Reap(pid);
  errno = cause;
  throw SystemError("start " + arguments[0], "check that it is installed and may be run");
}

std::string Exit::Describe() const {
  if (signal == 0) return Concat("exited with status ", code);
  return Concat("was killed by signal ", signal, " (", strsignal(signal), ")");
}

std::optional<Exit> PeekExit(pid_t pid) {
  siginfo_t info{};
  waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT);
  return info.si_pid == 0 ? std::nullopt : std::optional(ExitOf(info));
}

Exit Reap(pid_t pid) {
  siginfo_t info{};
  TEMP_FAILURE_RETRY(waitid(P_PID, pid, &info, WEXITED));
  return ExitOf(info);
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw SystemError("make a pipe");
  read = Descriptor(ends[0]);
  write = Descriptor(ends[1]);
}

Captured Capture(Command command, double timeout_s) {
  std::array<Pipe, 2> pipes;
  command.descriptors[1] = pipes[0].write.Get();
  command.descriptors[2] = pipes[1].write.Get();
  command.parent_death_signal = SIGKILL;
  const pid_t pid = Spawn(command);
  std::array<pollfd, 2> watched{};
  for (size_t i = 0; i < 2; ++i) {
    pipes[i].write = Descriptor();
    watched[i] = {.fd = pipes[i].read.Get(), .events = POLLIN};
  }
  Captured captured;
  const double deadline = MonotonicSeconds() + timeout_s;
  while (watched[0].fd >= 0 || watched[1].fd >= 0) {
    const double left = deadline - MonotonicSeconds();
    if (left <= 0) {
      kill(-pid, SIGKILL);
      captured.error += Concat("no answer within ", timeout_s, " s");
      break;
    }
    if (poll(watched.data(), watched.size(), static_cast<int>(left * 1000) + 1) <= 0) continue;
    for (size_t i = 0; i < 2; ++i) {
      if (watched[i].revents == 0) continue;
      std::array<char, 4096> buffer;
      const ssize_t count = TEMP_FAILURE_RETRY(read(watched[i].fd, buffer.data(), buffer.size()));
      if (count <= 0) watched[i].fd = -1;
      (i == 0 ? captured.out : captured.error).append(buffer.data(), std::max<ssize_t>(count, 0));
    }
  }
  captured.exit = Reap(pid);
  return captured;
}

std::vector<uint32_t> AllowedCpus() {
  CpuMask mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) throw SystemError("read the CPU mask");
  std::vector<uint32_t> cpus;
  for (uint32_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

double MonotonicSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void SleepSeconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace trainbench
