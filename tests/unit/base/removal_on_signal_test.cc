#include "common/base/removal_on_signal.h"

#include <gtest/gtest.h>

#include <csignal>

#include "common/base/files.h"

namespace trainbench {
namespace {

namespace fs = std::filesystem;

TEST(RemovalOnSignalDeathTest, RemovesThePathsOfEveryLiveObjectAndNoOthers) {
  const fs::path folder = fs::temp_directory_path() / ("removal-" + RandomHex(8));
  fs::create_directories(folder / "tree/inner");
  for (const char* name : {"tree/inner/file", "file", "kept"})
    WriteFileAtomically(folder / name, "");
  const auto die = [&] {
    std::signal(SIGTERM, SIG_DFL);
    std::signal(SIGHUP, SIG_IGN);
    const RemovalOnSignal tree({(folder / "tree").string()});
    for (int i = 0; i < 20; ++i) const RemovalOnSignal ended({(folder / "kept").string()});
    const RemovalOnSignal file({(folder / "file").string()});
    std::raise(SIGHUP);
    std::raise(SIGTERM);
  };
  EXPECT_EXIT(die(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_FALSE(fs::exists(folder / "tree"));
  EXPECT_FALSE(fs::exists(folder / "file"));
  EXPECT_TRUE(fs::exists(folder / "kept"));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace trainbench
