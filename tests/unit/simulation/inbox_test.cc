#include "coordinator/server/inbox.h"

#include <gtest/gtest.h>

#include "common/base/files.h"
#include "coordinator/server/dispatcher.h"
#include "coordinator/store/database.h"

namespace trainbench::server {
namespace {

namespace fs = std::filesystem;

TEST(Inbox, ANoticeWithSecretsIsPrivateAndGoesIfItIsRefused) {
  const fs::path home = fs::temp_directory_path() / ("inbox-" + RandomHex(8));
  v1::Notice notice;
  (*notice.mutable_submit()->mutable_secrets())["token ***"] = "a";
  PostNotice(home, notice);
  EXPECT_EQ(fs::directory_iterator(home / "inbox")->status().permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  {
    store::Store store(store::ResultsFile(home), /*serving=*/false);
    Dispatcher dispatcher(store, home, {}, 0);
    EXPECT_TRUE(ApplyInbox(home, dispatcher, 0).empty());
  }
  EXPECT_TRUE(fs::is_empty(home / "inbox"));
  fs::remove_all(home);
}

}  // namespace
}  // namespace trainbench::server
