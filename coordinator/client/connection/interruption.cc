#include "coordinator/client/connection/interruption.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "common/base/error.h"

namespace trainbench::cli {
namespace {

std::atomic<int64_t> interrupted_at_ms = 0;
std::array<char, 256> last_words{};

void Die(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

// `timeout` sends its signal twice at once, which is no second Ctrl-C.
void OnInterruption(int number) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now_ms = 1000 * time.tv_sec + time.tv_nsec / 1'000'000 + 1;
  int64_t first_ms = 0;
  if (interrupted_at_ms.compare_exchange_strong(first_ms, now_ms)) return;
  if (number == SIGINT && now_ms - first_ms > 500) Die(number);
}

void OnHangUp(int number) {
  [[maybe_unused]] const ssize_t said =
      write(STDERR_FILENO, last_words.data(), strlen(last_words.data()));
  Die(number);
}

}  // namespace

void CatchInterruptions() {
  struct sigaction action{};
  action.sa_handler = OnInterruption;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

bool Interrupted() { return interrupted_at_ms != 0; }

void RefuseIfInterrupted() {
  if (Interrupted()) throw Error("interrupted; nothing was queued", "");
}

void SayOnHangUp(const std::string& line) {
  std::snprintf(last_words.data(), last_words.size(), "%s\n", line.c_str());
  if (signal(SIGHUP, OnHangUp) == SIG_IGN) signal(SIGHUP, SIG_IGN);  // As under nohup.
}

}  // namespace trainbench::cli
