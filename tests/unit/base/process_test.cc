#include "common/base/process.h"

#include <gtest/gtest.h>

#include <csignal>

#include "common/base/error.h"

namespace trainbench {
namespace {

TEST(ProcessTest, CapturesOutputAndStatus) {
  const Captured captured = Capture({.arguments = {"sh", "-c", "echo $WORD; echo oops >&2; exit 3"},
                                     .environment = {{"WORD", "hello"}}},
                                    60);
  EXPECT_EQ(captured.out, "hello\n");
  EXPECT_EQ(captured.error, "oops\n");
  EXPECT_EQ(captured.exit.Describe(), "exited with status 3");
}

TEST(ProcessTest, KillsACommandThatTakesTooLong) {
  EXPECT_EQ(Capture({.arguments = {"sleep", "600"}}, 0.05).exit.signal, SIGKILL);
}

TEST(ProcessTest, AMissingProgramIsAnError) {
  EXPECT_THROW(Spawn({.arguments = {"/no/such/program"}}), Error);
}

}  // namespace
}  // namespace trainbench
