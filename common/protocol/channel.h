#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "common/protocol/connection.h"

namespace trainbench {

inline constexpr const char* kTokenKey = "authorization";
inline std::string TokenValue(const std::string& token) { return "Bearer " + token; }

// Both ends use these. Without the ping timeout, a frozen peer goes unnoticed for a minute.
inline constexpr std::array<std::pair<const char*, int>, 7> kKeepalive = {{
    {GRPC_ARG_KEEPALIVE_TIME_MS, 10000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10000},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {"grpc.http2.ping_timeout_ms", 10000},
    // A fixed window: probing for one wakes both ends again after every message.
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20},
}};

// gRPC's own log lines only repeat, obscurely, what its statuses say. GRPC_VERBOSITY keeps them.
void QuietGrpcLogging();

// Opens a new connection that trusts only the pinned certificate.
std::shared_ptr<grpc::Channel> OpenChannel(const Connection& connection);

void Authorise(grpc::ClientContext& context, const Connection& connection);

// Returns why a call failed, and what to do.
std::string DescribeFailure(const grpc::Status& status, const Connection& connection);

bool IsWrongCertificate(const grpc::Status& status);

// Returns whether trying again with the same connection file is pointless.
bool IsRefusal(const grpc::Status& status);

}  // namespace trainbench
