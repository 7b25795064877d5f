#include "common/protocol/channel.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <mutex>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/protocol/interfaces.h"

namespace trainbench {
namespace {

// gRPC tries these in turn. Its own resolver knows only DNS and /etc/hosts.
std::string TargetOf(const Connection& connection) {
  const std::string host = HostOf(connection.address);
  const std::string port = connection.address.substr(connection.address.rfind(':') + 1);
  Words addresses = AddressesOf(host);
  if (const auto listed = connection.hosts.find(host); listed != connection.hosts.end()) {
    addresses.insert(addresses.end(), listed->second.begin(), listed->second.end());
  }
  if (addresses.empty()) return connection.address;  // Its failure then names the host.
  for (std::string& address : addresses) {
    // One list holds one family. gRPC dials a mapped address also on a host without IPv6.
    const bool is_ipv4 = address.find(':') == std::string::npos;
    address = JoinHostPort(is_ipv4 ? Concat("::ffff:", address) : address, port);
  }
  return "ipv6:" + Join(addresses, ",");
}

}  // namespace

// gRPC reports a wrong certificate as UNAVAILABLE, like a dead server.
bool IsWrongCertificate(const grpc::Status& status) {
  return status.error_message().find("certificate verify failed") != std::string::npos ||
         status.error_message().find("CERTIFICATE_VERIFY_FAILED") != std::string::npos ||
         status.error_message().find("Failed to create secure client channel") != std::string::npos;
}

void QuietGrpcLogging() {
  static std::once_flag once;
  std::call_once(once, [] {
    absl::InitializeLog();
    absl::SetStderrThreshold(Environment("GRPC_VERBOSITY") ? absl::LogSeverityAtLeast::kInfo
                                                           : absl::LogSeverityAtLeast::kFatal);
  });
}

std::shared_ptr<grpc::Channel> OpenChannel(const Connection& connection) {
  QuietGrpcLogging();
  // Never shut down: that runs in the background, and races with the next connection.
  [[maybe_unused]] static const bool kHeld = (grpc_init(), true);
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kKeepalive) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // Clusters set http_proxy.
  // A shared subchannel would still be backing off from an earlier failure.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetSslTargetNameOverride(kCertificateName);
  return grpc::CreateCustomChannel(TargetOf(connection),
                                   grpc::SslCredentials({.pem_root_certs = connection.certificate}),
                                   arguments);
}

void Authorise(grpc::ClientContext& context, const Connection& connection) {
  context.AddMetadata(kTokenKey, TokenValue(connection.token));
}

std::string DescribeFailure(const grpc::Status& status, const Connection& connection) {
  const std::string coordinator = "the coordinator at " + connection.address;
  if (IsWrongCertificate(status)) {
    return coordinator +
           " does not have the certificate in the connection file; copy its connection.json again";
  }
  if (IsRefusal(status)) return coordinator + " refused: " + status.error_message();
  return "cannot reach " + coordinator + " (" + status.error_message() + ")";
}

bool IsRefusal(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::StatusCode::UNAVAILABLE:
      return IsWrongCertificate(status);
    case grpc::StatusCode::OK:
    case grpc::StatusCode::CANCELLED:
    case grpc::StatusCode::DEADLINE_EXCEEDED:
    case grpc::StatusCode::INTERNAL:
    case grpc::StatusCode::UNKNOWN:
      return false;
    default:
      return true;
  }
}

}  // namespace trainbench
