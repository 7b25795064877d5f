#include "common/protocol/connection.h"

#include <cerrno>
#include <nlohmann/json.hpp>

#include "common/base/error.h"
#include "common/base/files.h"

namespace trainbench {

std::optional<Connection> ReadConnection(const std::filesystem::path& file) {
  const auto text = ReadFile(file);
  if (!text && (errno == ENOENT || errno == ESTALE)) return std::nullopt;
  if (!text) throw InputError(SystemError("read " + file.string()).what(), "check its permissions");
  try {
    const auto json = nlohmann::json::parse(*text);
    return Connection{json.at("address"), json.at("certificate"), json.at("token"),
                      json.value("hosts", decltype(Connection::hosts)())};
  } catch (const nlohmann::json::exception&) {
    // The parser's own words would quote the file, and with it the token.
    throw InputError(file.string() + " is not a connection file",
                     "copy connection.json from the coordinator's home again");
  }
}

void WriteConnection(const std::filesystem::path& file, const Connection& connection) {
  nlohmann::json json = {{"address", connection.address},
                         {"certificate", connection.certificate},
                         {"token", connection.token}};
  if (!connection.hosts.empty()) json["hosts"] = connection.hosts;
  WriteFileAtomically(file, json.dump(2) + "\n", 0600);
}

}  // namespace trainbench
