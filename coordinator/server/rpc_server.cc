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
struct Context {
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
  explicit AgentService(const Context& context) : context_(context) {}

 private:
  using Reactor = grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>;

  Reactor* Session(grpc::CallbackServerContext* call) override {
    if (const auto status = context_.Admit(*call); !status.ok()) {
      return new RefusedStream<Reactor>(status);
    }
    return new SessionStream(context_.loop, context_.hub);
  }

  const Context& context_;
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

// Beside the database, since a node's own temporary folder may be small.
std::filesystem::path ScratchFolder(const std::filesystem::path& database) {
  return database.parent_path() / "transfers";
}

// Query, Export and Import block, so they stay synchronous methods, on gRPC's own threads.
using Control = v1::ControlService;
using ControlBase = Control::WithCallbackMethod_Ping<Control::WithCallbackMethod_Submit<
    Control::WithCallbackMethod_Cancel<Control::WithCallbackMethod_Watch<Control::Service>>>>;

class ControlService final : public ControlBase {
 public:
  explicit ControlService(const Context& context) : context_(context) {}

 private:
  // Runs `handle` on the loop's thread, and ends the call when it replies.
  grpc::ServerUnaryReactor* OnLoop(grpc::CallbackServerContext* call,
                                   std::function<void(const Hub::Reply&)> handle) {
    grpc::ServerUnaryReactor* reactor = call->DefaultReactor();
    if (const auto status = context_.Admit(*call); !status.ok()) {
      reactor->Finish(status);
      return reactor;
    }
    context_.loop.Post([reactor, handle = std::move(handle)] {
      handle([reactor](const Outcome& end) { reactor->Finish(StatusOf(end)); });
    });
    return reactor;
  }

  grpc::ServerUnaryReactor* Change(grpc::CallbackServerContext* call,
                                   const std::function<void(Dispatcher&)>& change) {
    return OnLoop(call,
                  [this, change](const auto& reply) { context_.hub.ClientChange(change, reply); });
  }

  grpc::ServerUnaryReactor* Ping(grpc::CallbackServerContext* call, const v1::PingRequest*,
                                 v1::PingResponse* response) override {
    response->set_version(kVersion);
    response->set_protocol_version(kProtocolVersion);
    response->set_local(context_.local);
    return OnLoop(call, [](const auto& reply) { reply(Outcome{}); });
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
    if (const auto status = context_.Admit(*call); !status.ok()) {
      return new RefusedStream<grpc::ServerWriteReactor<v1::WatchResponse>>(status);
    }
    return new WatchStream(context_.loop, context_.hub, request->campaign_id());
  }

  grpc::Status Blocking(const grpc::ServerContext& call, const std::function<Outcome()>& handle) {
    if (auto status = context_.Admit(call); !status.ok()) return status;
    context_.loop.Post([this] { context_.hub.NoteClient(); });
    try {
      return StatusOf(handle());
    } catch (const InputError& error) {
      return StatusOf({Outcome::kRefused, error.what()});
    } catch (const std::exception& error) {
      return StatusOf({Outcome::kStorageFailed, error.what()});
    }
  }

  grpc::Status Query(grpc::ServerContext* call, const v1::QueryRequest* request,
                     grpc::ServerWriter<v1::QueryResponse>* writer) override {
    return Blocking(*call, [&] {
      // Read whole, so that no transaction stays open across the network.
      const Table table =
          store::RunQuery(context_.database,
                          {request->sql(),
                           {request->parameters().begin(), request->parameters().end()},
                           !request->unbounded()},
                          {.abandoned = [call] { return call->IsCancelled(); },
                           .folder_for_copy = ScratchFolder(context_.database)});
      return WritePages(table, *writer) ? Outcome{} : Outcome{Outcome::kTryAgain};
    });
  }

  grpc::Status Export(grpc::ServerContext* call, const v1::ExportRequest*,
                      grpc::ServerWriter<v1::ExportResponse>* writer) override {
    return Blocking(*call, [&] {
      const store::ScratchFile copy(ScratchFolder(context_.database));
      store::Snapshot(context_.database, copy);
      bool sent = true;
      copy.Read([&](std::string_view chunk) {
        v1::ExportResponse piece;
        piece.set_chunk(chunk);
        return sent = writer->Write(piece);
      });
      return sent ? Outcome{} : Outcome{Outcome::kTryAgain};
    });
  }

  grpc::Status Import(grpc::ServerContext* call, grpc::ServerReader<v1::ImportRequest>* reader,
                      v1::ImportResponse* response) override {
    return Blocking(*call, [&] {
      store::ScratchFile copy(ScratchFolder(context_.database));
      std::string site;
      for (v1::ImportRequest piece; reader->Read(&piece);) {
        if (site.empty()) site = piece.site();
        copy.Append(piece.chunk());
      }
      if (call->IsCancelled()) return Outcome{Outcome::kTryAgain};
      store::PrepareImport(copy, site);
      store::Merger merger(copy.Path(), site);
      merger.Check(context_.database, ScratchFolder(context_.database));
      // In parts, between which the loop hears its agents.
      while (!merger.Done()) {
        const auto end = std::make_shared<std::promise<Outcome>>();
        std::future<Outcome> ended = end->get_future();
        context_.loop.Post([this, &merger, end] {
          context_.hub.ClientChange([&](Dispatcher& to) { to.Merge(merger); },
                                    [end](const Outcome& how) { end->set_value(how); });
        });
        if (Outcome outcome = ended.get(); outcome.code != Outcome::kOk) return outcome;
      }
      response->set_added(merger.Added());
      response->set_known(merger.Known());
      return Outcome{};
    });
  }

  const Context& context_;
};

}  // namespace

struct RpcServer::Parts {
  explicit Parts(Context shared) : context(std::move(shared)) {}

  Context context;
  AgentService agents{context};
  ControlService control{context};
  int port = 0;
  std::unique_ptr<grpc::Server> server;
};

RpcServer::RpcServer(EventLoop& loop, Hub& hub, const std::filesystem::path& database,
                     const Credentials& credentials, const std::string& listen, bool local)
    : parts_(std::make_unique<Parts>(
          Context{loop, hub, database, TokenValue(credentials.token), local})) {
  QuietGrpcLogging();
  std::error_code ignored;                                        // The first transfer reports it.
  std::filesystem::remove_all(ScratchFolder(database), ignored);  // Left by a crash.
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
  EventLoop& loop = parts_->context.loop;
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
