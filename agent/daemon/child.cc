#include "agent/daemon/child.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace trainbench::agent {

Child::Child(EventLoop& loop, Command command, int event_descriptor, std::string input,
             Callbacks callbacks)
    : loop_(loop),
      callbacks_(std::move(callbacks)),
      exit_watch_(loop.OnSignal({SIGCHLD}, [this] { CheckExit(); })),
      input_(std::move(input)) {
  events_.deliver = [this](std::string_view line, bool cut) {
    callbacks_.event(cut ? line.substr(0, line.size() / 2) : line);
  };
  log_.deliver = [this](std::string_view line, bool cut) {
    if (!callbacks_.consume || !callbacks_.consume(line)) kept_.Add(line, cut);
  };
  Pipe in, events, log;
  command.descriptors[STDIN_FILENO] = in.read.Get();
  command.descriptors[STDOUT_FILENO] = command.descriptors[STDERR_FILENO] = log.write.Get();
  command.descriptors[event_descriptor] = events.write.Get();
  command.parent_death_signal = SIGKILL;
  pid_ = Spawn(command);

  events_.pipe = std::move(events.read);
  log_.pipe = std::move(log.read);
  for (Stream* stream : {&events_, &log_}) {
    stream->reader = loop.OnReadable(stream->pipe.Get(), [this, stream] { Read(*stream); });
  }
  input_pipe_ = std::move(in.write);
  fcntl(input_pipe_.Get(), F_SETFL, O_NONBLOCK);
  WriteInput();
}

Child::~Child() {
  Kill();
  if (PeekExit(pid_)) Reap(pid_);  // Waiting could hang on a process stuck in a driver.
}

void Child::Kill() const { kill(-pid_, SIGKILL); }

void Child::Terminate() {
  if (grace_) return;
  kill(-pid_, SIGTERM);
  grace_ = loop_.After(1, [this] { Kill(); });
}

bool Child::Stopped() const {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT);
  return info.si_pid != 0;
}

bool Child::WasContinued() const {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WCONTINUED | WNOHANG);
  return info.si_pid != 0;
}

void Child::WriteInput() {
  const ssize_t count = write(input_pipe_.Get(), input_.data(), input_.size());
  if (count < 0 && errno != EAGAIN) return;  // The process has gone; CheckExit will say so.
  input_.erase(0, std::max<ssize_t>(count, 0));
  if (!input_.empty()) input_retry_ = loop_.After(0.02, [this] { WriteInput(); });
}

bool Child::Read(Stream& stream) {
  std::array<char, 16384> buffer;
  const ssize_t count = read(stream.pipe.Get(), buffer.data(), buffer.size());
  if (count == 0) stream.reader.reset();
  for (std::string_view rest(buffer.data(), std::max<ssize_t>(count, 0)); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('\n'));
    stream.line += part;
    if (stream.line.size() > stream.most_bytes) {
      stream.line.erase(stream.most_bytes / 2, stream.line.size() - stream.most_bytes);
      stream.cut = true;
    }
    if (part.size() == rest.size()) break;
    rest.remove_prefix(part.size() + 1);
    stream.deliver(std::exchange(stream.line, {}), std::exchange(stream.cut, false));
  }
  return count > 0;
}

// The reads are limited, since a process may go on writing.
void Child::Drain(Stream& stream) {
  for (int reads = 0; reads < 200 && Read(stream);) ++reads;
}

void Child::CheckExit() {
  if (callbacks_.changed) callbacks_.changed();
  const auto exit = PeekExit(pid_);
  if (!exit) return;
  exit_watch_.reset();
  input_retry_.reset();
  Kill();
  for (Stream* stream : {&events_, &log_}) {
    Drain(*stream);
    // A process that is killed in the middle of an event has not written a bad one.
    const bool cut_short = stream == &events_ && exit->signal != 0;
    if (!stream->line.empty() && !cut_short) stream->deliver(stream->line, stream->cut);
    stream->reader.reset();
  }
  kept_.Close();
  callbacks_.exit(*exit);
}

}  // namespace trainbench::agent
