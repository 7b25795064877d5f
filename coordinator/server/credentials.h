#pragma once

#include <filesystem>
#include <string>

namespace trainbench::server {

struct Credentials {
  std::string private_key;
  std::string certificate;
  std::string token;
};

// Reads or creates the home's credentials.json. It outlasts a coordinator, so that copies of
// connection.json stay valid; deleting it revokes them. The caller must hold the home's lock.
Credentials LoadCredentials(const std::filesystem::path& home);

}  // namespace trainbench::server
