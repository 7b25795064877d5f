#pragma once

#include <deque>
#include <filesystem>

#include "common/protocol/spool.h"
#include "trainbench/v1/agent.pb.h"

namespace trainbench::agent {

// Numbers the agent's events, and keeps them until the coordinator has stored them. When a rank
// or a run ends, the waiting events also go to the spool, so that a result outlives this process.
class Outbox {
 public:
  explicit Outbox(std::filesystem::path spool) : spool_(std::move(spool)) {}

  // Returns true if the event should be sent at once, rather than with the next heartbeat.
  bool Add(v1::RunEvent event);

  // Moves events that were not sent on this link into the request, up to a safe message size.
  void Fill(v1::SessionRequest& request);
  bool HasUnsent() const { return sent_ < events_.size(); }
  // Counts all events as unsent, for a new link.
  void Rewind() { sent_ = 0; }

  // Forgets events up to and including `sequence`. Safe to repeat.
  void Acknowledge(uint64_t sequence);
  bool Empty() const { return events_.empty(); }
  uint64_t Acknowledged() const { return last_sequence_ - events_.size(); }

 private:
  void Spool();

  SpoolWriter spool_;
  std::deque<v1::RunEvent> events_;
  size_t sent_ = 0;
  uint64_t last_sequence_ = 0;
  uint64_t last_spooled_ = 0;
};

}  // namespace trainbench::agent
