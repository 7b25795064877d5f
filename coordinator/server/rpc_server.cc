#include "coordinator/server/rpc_server.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <openssl/crypto.h>

#include <future>
#include <thread>

#include "common/base/version.h"
#include "common/protocol/channel.h"
#include "coordinator/server/streams.h"
#include "coordinator/store/reader.h"
#include "coordinator/store/transfer.h"
#include "trainbench/v1/services.grpc.pb.h"

namespace trainbench::server {
namespace {

constexpr size_t kPageBytes = 256 << 10;

// What every handler needs.
struct Backend {
  EventLoop& loop;
  Hub& hub;
  std::filesystem::path database;
  std::string token_value;
  bool local;

  grpc::Status Admit(const grpc::ServerContextBase& call) const {
    const auto given = call.client_metadata().find(kTokenKey);
    if (given != call.client_metadata().end() && given->second.size() == token_value.size() &&
        CRYPTO_memcmp(given->second.data(), token_value.data(), token_value.size()) == 0) {
      return grpc::Status::OK;
    }
    return {grpc::StatusCode::UNAUTHENTICATED,
            "the token is missing or wrong; copy the coordinator's connection.json again"};
  }
};

class AgentService final : public v1::AgentService::CallbackService {
 public:
  explicit AgentService(const Backend& backend) : backend_(backend) {}

 private:
  using Reactor = grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>;

  Reactor* Session(grpc::CallbackServerContext* call) override {
    if (const auto status = backend_.Admit(*call); !status.ok()) {
      return new RefusedStream<Reactor>(status);
    }
    return new SessionStream(backend_.loop, backend_.hub);
  }

  const Backend& backend_;
};

void AddRow(const Row& row, v1::QueryRow& out) {
  for (const Cell& cell : row) {
    v1::QueryValue& value = *out.add_values();
    if (cell.GetKind() == Cell::Kind::kInteger) value.set_integer(cell.Integer());
    if (cell.GetKind() == Cell::Kind::kReal) value.set_real(cell.Real());
    if (cell.GetKind() == Cell::Kind::kText) value.set_text(cell.Text());
  }
}

bool WritePages(const Table& table, grpc::ServerWriter<v1::QueryResponse>& writer) {
  v1::QueryResponse page;
  page.mutable_columns()->Add(table.columns.begin(), table.columns.end());
  size_t bytes = 0;
  for (const Row& row : table.rows) {
    AddRow(row, *page.add_rows());
    bytes += page.rows().rbegin()->ByteSizeLong();
    if (bytes < kPageBytes) continue;
    if (!writer.Write(page)) return false;
    page.Clear();
    bytes = 0;
  }
  return writer.Write(page);
}

// It lies beside the database, since a node's own temporary folder may be small.
std::filesystem::path ScratchFolder(const std::filesystem::path& database) {
  return database.parent_path() / "transfers";
}

// Query, Export and Import block, so they stay synchronous methods, on gRPC's own threads.
using Control = v1::ControlService;
using ControlBase = Control::WithCallbackMethod_Ping<Control::WithCallbackMethod_Submit<
    Control::WithCallbackMethod_Cancel<Control::WithCallbackMethod_Watch<Control::Service>>>>;

class ControlService final : public ControlBase {
 public:
  explicit ControlService(const Backend& backend) : backend_(backend) {}

 private:
  // Runs `handle` on the loop's thread, and ends the call when it replies.
  grpc::ServerUnaryReactor* OnLoop(grpc::CallbackServerContext* call,
                                   std::function<void(const Hub::Reply&)> handle) {
    grpc::ServerUnaryReactor* reactor = call->DefaultReactor();
    if (const auto status = backend_.Admit(*call); !status.ok()) {
      reactor->Finish(status);
      return reactor;
    }
    backend_.loop.Post([reactor, handle = std::move(handle)] {
      handle([reactor](const CallStatus& end) { reactor->Finish(ToGrpc(end)); });
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Change(grpc::CallbackServerContext* call,
                                   const std::function<void(Dispatcher&)>& change) {
    return OnLoop(call,
                  [this, change](const auto& reply) { backend_.hub.ClientChange(change, reply); });
  }

  grpc::ServerUnaryReactor* Ping(grpc::CallbackServerContext* call, const v1::PingRequest*,
                                 v1::PingResponse* response) override {
    response->set_version(kVersion);
    response->set_protocol_version(kProtocolVersion);
    response->set_local(backend_.local);
    return OnLoop(call, [](const auto& reply) { reply(CallStatus{}); });
  }

  grpc::ServerUnaryReactor* Submit(grpc::CallbackServerContext* call,
                                   const v1::SubmitRequest* request,
                                   v1::SubmitResponse* response) override {
    return Change(call, [=](Dispatcher& to) {
      response->set_agent_missing(to.LacksAgentOf(request->campaign()));
      if (!response->agent_missing()) to.Submit(request->campaign());
    });
  }

  grpc::ServerUnaryReactor* Cancel(grpc::CallbackServerContext* call,
                                   const v1::CancelRequest* request,
                                   v1::CancelResponse* response) override {
    return Change(
        call, [=](Dispatcher& to) { response->set_cancelled(to.Cancel(request->campaign_id())); });
  }

  grpc::ServerWriteReactor<v1::WatchResponse>* Watch(grpc::CallbackServerContext* call,
                                                     const v1::WatchRequest* request) override {
    if (const auto status = backend_.Admit(*call); !status.ok()) {
      return new RefusedStream<grpc::ServerWriteReactor<v1::WatchResponse>>(status);
    }
    return new WatchStream(backend_.loop, backend_.hub, request->campaign_id());
  }

  grpc::Status Blocking(const grpc::ServerContext& call,
                        const std::function<CallStatus()>& handle) {
    if (auto status = backend_.Admit(call); !status.ok()) return status;
    backend_.loop.Post([this] { backend_.hub.NoteClient(); });
    try {
      return ToGrpc(handle());
    } catch (const InputError& error) {
      return ToGrpc({CallStatus::kRefused, error.what()});
    } catch (const std::exception& error) {
      return ToGrpc({CallStatus::kStorageFailed, error.what()});
    }
  }

  grpc::Status Query(grpc::ServerContext* call, const v1::QueryRequest* request,
                     grpc::ServerWriter<v1::QueryResponse>* writer) override {
    return Blocking(*call, [&] {
      // The answer is read whole, so that no transaction stays open across the network.
      const Table table =
          store::RunQuery(backend_.database,
                          {request->sql(),
                           {request->parameters().begin(), request->parameters().end()},
                           !request->unbounded()},
                          {.abandoned = [call] { return call->IsCancelled(); },
                           .folder_for_copy = ScratchFolder(backend_.database)});
      return WritePages(table, *writer) ? CallStatus{} : CallStatus{CallStatus::kTryAgain};
    });
  }

  grpc::Status Export(grpc::ServerContext* call, const v1::ExportRequest*,
                      grpc::ServerWriter<v1::ExportResponse>* writer) override {
    return Blocking(*call, [&] {
      const store::ScratchFile copy(ScratchFolder(backend_.database));
      store::Snapshot(backend_.database, copy);
      bool sent = true;
      copy.Read([&](std::string_view chunk) {
        v1::ExportResponse piece;
        piece.set_chunk(chunk);
        return sent = writer->Write(piece);
      });
      return sent ? CallStatus{} : CallStatus{CallStatus::kTryAgain};
    });
  }

  grpc::Status Import(grpc::ServerContext* call, grpc::ServerReader<v1::ImportRequest>* reader,
                      v1::ImportResponse* response) override {
    return Blocking(*call, [&] {
      store::ScratchFile copy(ScratchFolder(backend_.database));
      std::string site;
      for (v1::ImportRequest piece; reader->Read(&piece);) {
        if (site.empty()) site = piece.site();
        copy.Append(piece.chunk());
      }
      if (call->IsCancelled()) return CallStatus{CallStatus::kTryAgain};
      store::CheckSiteLabel(site);
      store::MigrateImport(copy);
      store::Merger merger(copy.Path(), site);
      merger.Check(backend_.database, ScratchFolder(backend_.database));
      // The merge goes in parts, so that the loop can hear its agents between them.
      while (!merger.Done()) {
        const auto end = std::make_shared<std::promise<CallStatus>>();
        std::future<CallStatus> ended = end->get_future();
        backend_.loop.Post([this, &merger, end] {
          backend_.hub.ClientChange([&](Dispatcher& to) { to.Merge(merger); },
                                    [end](const CallStatus& how) { end->set_value(how); });
        });
        if (CallStatus status = ended.get(); status.code != CallStatus::kOk) return status;
      }
      response->set_added(merger.Added());
      response->set_known(merger.Known());
      return CallStatus{};
    });
  }

  const Backend& backend_;
};

}  // namespace

struct RpcServer::Parts {
  explicit Parts(Backend shared) : backend(std::move(shared)) {}

  Backend backend;
  AgentService agents{backend};
  ControlService control{backend};
  int port = 0;
  std::unique_ptr<grpc::Server> server;
};

RpcServer::RpcServer(EventLoop& loop, Hub& hub, const std::filesystem::path& database,
                     const Credentials& credentials, const std::string& listen, bool local)
    : parts_(std::make_unique<Parts>(
          Backend{loop, hub, database, TokenValue(credentials.token), local})) {
  QuietGrpcLogging();
  std::error_code ignored;                                        // The first transfer reports it.
  std::filesystem::remove_all(ScratchFolder(database), ignored);  // A crash may have left files.
  std::filesystem::create_directory(ScratchFolder(database), ignored);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({credentials.private_key, credentials.certificate});
  grpc::ServerBuilder builder;
  for (const auto& [name, value] : kKeepalive) builder.AddChannelArgument(name, value);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(listen, grpc::SslServerCredentials(tls), &parts_->port);
  builder.RegisterService(&parts_->agents).RegisterService(&parts_->control);
  parts_->server = builder.BuildAndStart();
  if (!parts_->server || parts_->port == 0) {
    throw Error("cannot listen on " + listen,
                "the port is taken or the address is not this host's; choose another --listen");
  }
}

RpcServer::~RpcServer() { Shutdown(); }

int RpcServer::Port() const { return parts_->port; }

void RpcServer::Shutdown() {
  if (!parts_->server) return;
  EventLoop& loop = parts_->backend.loop;
  bool done = false;
  const std::jthread waiter([&] {
    parts_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    parts_->server.reset();
    loop.Post([&] {
      done = true;
      loop.Stop();
    });
  });
  while (!done) loop.Run();
}

}  // namespace trainbench::server
