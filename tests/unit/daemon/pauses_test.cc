#include "agent/daemon/pauses.h"

#include <gtest/gtest.h>

namespace trainbench::agent {
namespace {

class PauseTest : public testing::Test {
 protected:
  PauseTest() { After(0.25, 1); }

  const std::string& After(double seconds, int heartbeats = 0, PauseWatch::Observation look = {},
                           std::optional<PauseWatch::Lifetime> lifetime = std::nullopt) {
    look.now = now_ += seconds;
    for (int i = 0; i < heartbeats; ++i) watch_.NoteHeartbeat(now_);
    watch_.Note(look, lifetime);
    return watch_.Pause();
  }

  double now_ = 100;
  PauseWatch watch_{{.now = now_}};
};

TEST_F(PauseTest, ALongSilentStepIsNone) {
  for (int look = 0; look < 400; ++look) EXPECT_EQ(After(0.25), "");
}

TEST_F(PauseTest, AThrottlesShortStopsAreNone) {
  After(0.1, 0, {.held = true});
  EXPECT_EQ(After(0.02, 0, {.continued = true}), "");
  EXPECT_EQ(After(0.24, 0, {.continued = true}), "");
}

TEST_F(PauseTest, AFreezeOfTheWorkerAloneIsOneOnceItEnds) {
  for (int look = 0; look < 40; ++look) EXPECT_EQ(After(0.25, 0, {.held = true}), "");
  EXPECT_EQ(After(0.25), "paused for 10 s");
}

TEST_F(PauseTest, AShortStopOfBothIsOne) { EXPECT_NE(After(1, 1, {.continued = true}), ""); }

TEST_F(PauseTest, AFreezeOfBothIsOne) { EXPECT_EQ(After(10, 1), "paused for 10 s"); }

TEST_F(PauseTest, SoIsOneAfterWhichTheWorkerFinishesAtOnce) {
  EXPECT_EQ(After(10, 1, {}, {{0.25, 10}}), "paused for 10 s");
}

TEST_F(PauseTest, AlsoIfItsOwnClockMissedASlowStart) {
  for (int look = 0; look < 20; ++look) After(0.25);
  watch_.NoteMeasuring();
  EXPECT_EQ(After(4, 2, {}, {{0.1, 4}}), "paused for 4 s");
}

TEST_F(PauseTest, AlsoIfItBeganToMeasureAgain) {
  watch_.NoteMeasuring();
  for (int look = 0; look < 20; ++look) After(0.25);
  watch_.NoteWarmingUp();
  watch_.NoteMeasuring();
  EXPECT_EQ(After(4, 2, {}, {{0.1, 4}}), "paused for 4 s");
}

TEST(EarlyPauseTest, IsOneOnlyIfTheWorkerHadShownThatItRuns) {
  for (const double first_heartbeat : {100.05, 104.0}) {
    PauseWatch watch({.now = 100});
    watch.NoteHeartbeat(first_heartbeat);
    watch.Note({.now = 104});
    EXPECT_EQ(watch.Pause(), first_heartbeat < 101 ? "paused for 4 s" : "");
  }
}

TEST_F(PauseTest, AGapOfTheAgentAloneIsNone) {
  EXPECT_EQ(After(10, 9), "");
  EXPECT_EQ(After(60, 2, {}, {{0.5, 12}}), "");
}

TEST_F(PauseTest, ASleepOfTheMachineIsOneThoughTheClockStoodStill) {
  EXPECT_EQ(After(0.25, 0, {.slept_s = 10}), "asleep with its machine for 10 s");
}

}  // namespace
}  // namespace trainbench::agent
