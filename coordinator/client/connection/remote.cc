#include "coordinator/client/connection/remote.h"

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/protocol/channel.h"
#include "coordinator/scheduler/state.h"
#include "trainbench/v1/services.grpc.pb.h"

namespace trainbench::cli {
namespace {

// This is below gRPC's limit on a message, beyond which the refusal would be obscure.
constexpr size_t kMostRequestBytes = 4'000'000;

class Call : public grpc::ClientContext {
 public:
  // 0 seconds sets no deadline; keepalive pings still notice a coordinator that has gone.
  Call(const Connection& connection, int seconds) : connection_(connection) {
    Authorise(*this, connection);
    if (seconds > 0) set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(seconds));
  }

  void Check(const grpc::Status& status) const {
    if (status.ok()) return;
    if (status.error_code() == grpc::StatusCode::INVALID_ARGUMENT) {
      throw InputError(status.error_message(), "");
    }
    if (IsRefusal(status)) throw Error(DescribeFailure(status, connection_), "");
    throw Unreachable(DescribeFailure(status, connection_), "");
  }

 private:
  const Connection& connection_;
};

Cell CellOf(const v1::QueryValue& value, size_t column, TextPool& texts) {
  if (value.has_integer()) return value.integer();
  if (value.has_real()) return value.real();
  return value.has_text() ? texts.Of(column, value.text()) : Cell();
}

}  // namespace

struct Remote::Stub {
  Connection connection;
  std::unique_ptr<v1::ControlService::Stub> service;
};

Remote::Remote(const Connection& connection)
    : stub_(std::make_unique<Stub>(connection,
                                   v1::ControlService::NewStub(OpenChannel(connection)))) {
  Call call(connection, 10);
  call.Check(stub_->service->Ping(&call, {}, &greeting_));
  if (greeting_.protocol_version() != kProtocolVersion) {
    throw Error(Concat("the coordinator speaks protocol version ", greeting_.protocol_version(),
                       " and this client ", kProtocolVersion),
                "use trainbench " + greeting_.version());
  }
}

Remote::~Remote() = default;

bool Remote::Submit(const v1::CampaignRequest& request) {
  v1::SubmitRequest submit;
  *submit.mutable_campaign() = request;
  if (submit.ByteSizeLong() > kMostRequestBytes) {
    throw InputError("the request is larger than 4 MB", "split the campaign");
  }
  v1::SubmitResponse response;
  Call call(stub_->connection, 120);
  call.Check(stub_->service->Submit(&call, submit, &response));
  return !response.agent_missing();
}

bool Remote::Cancel(const std::string& campaign_id) {
  v1::CancelRequest request;
  request.set_campaign_id(campaign_id);
  v1::CancelResponse response;
  Call call(stub_->connection, 120);
  call.Check(stub_->service->Cancel(&call, request, &response));
  return response.cancelled();
}

Table Remote::Query(const store::Query& query) {
  v1::QueryRequest request;
  request.set_sql(ValidUtf8(query.sql));
  request.set_unbounded(!query.bounded);
  for (const std::string& value : query.parameters) request.add_parameters(ValidUtf8(value));
  Call call(stub_->connection, 0);
  const auto reader = stub_->service->Query(&call, request);
  Table table;
  TextPool texts;
  for (v1::QueryResponse page; reader->Read(&page);) {
    table.columns.insert(table.columns.end(), page.columns().begin(), page.columns().end());
    for (const v1::QueryRow& row : page.rows()) {
      Row& cells = table.rows.emplace_back();
      cells.reserve(row.values_size());
      for (const v1::QueryValue& value : row.values())
        cells.push_back(CellOf(value, cells.size(), texts));
    }
  }
  call.Check(reader->Finish());
  return table;
}

void Remote::Export(store::ScratchFile& copy) {
  copy.Clear();
  Call call(stub_->connection, 0);
  const auto reader = stub_->service->Export(&call, {});
  for (v1::ExportResponse piece; reader->Read(&piece);) copy.Append(piece.chunk());
  call.Check(reader->Finish());
}

std::pair<uint64_t, uint64_t> Remote::Import(const store::ScratchFile& copy,
                                             const std::string& site) {
  Call call(stub_->connection, 0);
  v1::ImportResponse response;
  const auto writer = stub_->service->Import(&call, &response);
  v1::ImportRequest piece;
  piece.set_site(site);
  copy.Read([&](std::string_view chunk) {
    piece.set_chunk(chunk);
    return writer->Write(piece);
  });
  writer->WritesDone();
  call.Check(writer->Finish());
  return {response.added(), response.known()};
}

void Remote::Watch(const std::string& campaign_id,
                   const std::function<bool(const v1::WatchResponse&)>& show) {
  v1::WatchRequest request;
  request.set_campaign_id(campaign_id);
  Call call(stub_->connection, 0);
  const auto reader = stub_->service->Watch(&call, request);
  for (v1::WatchResponse progress; reader->Read(&progress);) {
    if (!show(progress) || !scheduler::IsOpen(progress.state())) return call.TryCancel();
  }
  call.Check(reader->Finish());
  throw Unreachable("the coordinator ended the watch early", "");
}

}  // namespace trainbench::cli
