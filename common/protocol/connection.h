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
  // Further addresses of a host by its name, for where that does not resolve.
  std::map<std::string, std::vector<std::string>> hosts;

  bool operator==(const Connection&) const = default;
};

inline std::filesystem::path ConnectionFile(const std::filesystem::path& home) {
  return home / "connection.json";
}

// Nothing if the file is not there. Throws InputError if it is unreadable or no connection file.
std::optional<Connection> ReadConnection(const std::filesystem::path& file);

// Only its owner can read the file.
void WriteConnection(const std::filesystem::path& file, const Connection& connection);

}  // namespace trainbench
