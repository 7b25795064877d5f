#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/error.h"
#include "common/protocol/connection.h"
#include "coordinator/store/reader.h"
#include "coordinator/store/transfer.h"
#include "trainbench/v1/control.pb.h"

namespace trainbench::cli {

// The call may or may not have arrived, and can be made again.
class Unreachable : public Error {
 public:
  using Error::Error;
};

// A running coordinator's control service. Calls throw Unreachable, InputError for a request that
// it refuses, or Error.
class Remote {
 public:
  // Checks that the coordinator answers and speaks our protocol.
  explicit Remote(const Connection& connection);
  ~Remote();

  const v1::PingResponse& Greeting() const { return greeting_; }

  // Returns false if the agent of its command has not joined yet, and nothing was queued.
  bool Submit(const v1::CampaignRequest& request);
  bool Cancel(const std::string& campaign_id);
  Table Query(const store::Query& query);
  void Export(store::ScratchFile& copy);
  // Returns how many runs were added, and how many were known.
  std::pair<uint64_t, uint64_t> Import(const store::ScratchFile& copy, const std::string& site);
  // Shows progress until the campaign ends or `show` returns false.
  void Watch(const std::string& campaign_id,
             const std::function<bool(const v1::WatchResponse&)>& show);

 private:
  struct Stub;
  std::unique_ptr<Stub> stub_;
  v1::PingResponse greeting_;
};

}  // namespace trainbench::cli
