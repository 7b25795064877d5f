#include "agent/daemon/watchdog.h"

#include <gmock/gmock.h>

namespace trainbench::agent {
namespace {

const Config kConfig{.silence_s = 3, .stuck_s = 5};

v1::WorkerEvent Alive(uint64_t progress) {
  v1::WorkerEvent event;
  event.mutable_alive()->set_progress(progress);
  return event;
}

TEST(WatchdogTest, KillsOnlyAWorkerThatIsSilentOrStuck) {
  const struct {
    const char* name;
    // It sends heartbeats for so many seconds, and each reports so much more progress.
    int heartbeats;
    int progress;
    int killed_at;  // With 0, it survives.
    const char* advice = "";
    const char* phase = "warmup";
    bool in_python = false;
    bool held = false;
  } cases[] = {
      {"progress is its only sign of life", 100, 1, 0},
      {"heartbeats without progress", 100, 0, 6, "--stuck"},
      {"silence", 10, 1, 13, "--silence"},
      {"a slow start", 0, 0, 6, "--stuck"},
      {"frozen before its first event", 0, 0, 4, "--silence", "setup", false, true},
      {"Python that imports", 1, 1, 6, "trainbench.steps", "setup", true},
      {"Python that measures", 1, 1, 4, "--silence", "measure", true},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Watchdog watchdog(kConfig, c.in_python);
    std::optional<v1::Failure> failure;
    int second = 0;
    while (!failure && ++second <= 100) {
      if (second <= c.heartbeats) {
        EXPECT_FALSE(watchdog.Note(Alive(second * c.progress), 30));
      }
      failure = watchdog.Tick(c.phase, c.held);
    }
    EXPECT_EQ(failure ? second : 0, c.killed_at);
    EXPECT_THAT(failure.value_or(v1::Failure()).detail(), testing::HasSubstr(c.advice));
  }
}

TEST(WatchdogTest, AFloodIsAMatterOfRate) {
  Watchdog watchdog(kConfig, /*in_python=*/false);
  for (int second = 1; second <= 1000; ++second) {
    ASSERT_FALSE(watchdog.Note(Alive(second), 60'000));
    ASSERT_FALSE(watchdog.Tick("measure", /*held=*/false));
  }
  EXPECT_EQ(watchdog.Note(Alive(0), 5 << 20).value().reason(), "bad_message");
}

}  // namespace
}  // namespace trainbench::agent
