#include "coordinator/server/inbox.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/program.h"
#include "common/protocol/json.h"
#include "coordinator/server/dispatcher.h"

namespace trainbench::server {

namespace fs = std::filesystem;

void PostNotice(const fs::path& home, const v1::Notice& notice) {
  std::error_code ignored;  // Writing reports it.
  fs::create_directories(home / "inbox", ignored);
  const std::string kind = notice.has_submit() ? "campaign-" : "job-";
  WriteFileAtomically(home / "inbox" / (kind + RandomHex(12) + ".json"), MessageToJson(notice),
                      notice.submit().secrets().empty() ? 0666 : 0600);
}

std::vector<fs::path> ApplyInbox(const fs::path& home, Dispatcher& dispatcher, double now) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(home / "inbox", ignored)) {
    if (entry.path().extension() == ".json") files.push_back(entry.path());
  }
  std::ranges::sort(files);
  std::vector<fs::path> applied;
  for (const fs::path& file : files) {
    const auto text = ReadFile(file);
    if (!text) continue;
    v1::Notice notice;
    try {
      if (!JsonToMessage(*text, notice)) throw InputError("it is no notice", "");
      if (notice.has_submit()) dispatcher.Submit(notice.submit());
      if (notice.has_job_ended()) dispatcher.EndJob(notice.job_ended(), now);
      applied.push_back(file);
    } catch (const InputError& error) {
      Log("refused " + file.string() + ": " + error.what());
      if (!notice.submit().secrets().empty()) fs::remove(file, ignored);
      fs::rename(file, file.string() + ".refused", ignored);
    }
  }
  return applied;
}

}  // namespace trainbench::server
