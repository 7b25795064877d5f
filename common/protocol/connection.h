#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace trainbench {

// The name in the coordinator's certificate, whatever host it runs on.
inline constexpr const char* kCertificateName = "trainbench";

// How to reach a coordinator: the content of connection.json.
struct Connection {
  std::string address;
  std::string certificate;
  std::string token;
  // These are tried where the host's name does not resolve.
  std::map<std::string, std::vector<std::string>> hosts;

  bool operator==(const Connection&) const = default;
};

inline std::filesystem::path ConnectionFile(const std::filesystem::path& home) {
  return home / "connection.json";
}

// Returns nothing if the file is missing. Throws InputError if it is unreadable or malformed.
std::optional<Connection> ReadConnection(const std::filesystem::path& file);

// Only its owner can read the file.
void WriteConnection(const std::filesystem::path& file, const Connection& connection);

}  // namespace trainbench
