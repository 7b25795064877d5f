#include "coordinator/store/secret_files.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "common/base/files.h"

namespace trainbench::store {

namespace fs = std::filesystem;

void KeepSecrets(const fs::path& home, const std::string& campaign_id, const Secrets& secrets) {
  if (secrets.All().empty()) return;
  // The files are private, and the folder serves all who share the home. Writing reports a failure.
  mkdir((home / "secrets").c_str(), 0777);
  WriteFileAtomically(home / "secrets" / campaign_id, nlohmann::json(secrets.All()).dump(), 0600);
}

Secrets ReadSecrets(const fs::path& home, const std::string& campaign_id) {
  const auto text = ReadFile(home / "secrets" / campaign_id);
  const auto json = nlohmann::json::parse(text.value_or(""), nullptr, /*allow_exceptions=*/false);
  return json.is_object() ? Secrets(json.get<Secrets::Values>()) : Secrets();
}

void RemoveSecrets(const fs::path& home, const std::function<bool(const std::string&)>& is_open) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(home / "secrets", ignored)) {
    if (!is_open(entry.path().filename())) fs::remove(entry.path(), ignored);
  }
}

}  // namespace trainbench::store
